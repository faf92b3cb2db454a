"""Finds the GPUs that a run can divide its benchmarks among, in another process, since asking starts CUDA."""

import json
import subprocess
from dataclasses import replace

from pytest_gpuperf.measure.launcher import Launcher

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_LIST_MODELS = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from pytest_gpuperf.kernels.cuda.backend import visible_models; print(json.dumps(visible_models()))"
)


def launcher_for_each_gpu(launcher: Launcher) -> list[Launcher]:
    """One for each GPU of device 0's model, which chooses the baseline. Each makes its GPU the process's device 0."""
    command = [*launcher.python, "-c", _LIST_MODELS, json.dumps(launcher.import_path)]
    done = subprocess.run(command, env=launcher.environment, capture_output=True, check=False)
    models = [] if done.returncode else json.loads(done.stdout.splitlines()[-1])  # a measuring process says why
    names = launcher.environment.get(_VISIBLE, ",".join(map(str, range(len(models))))).split(",")[: len(models)]
    orders = [",".join(names[index:] + names[:index]) for index, model in enumerate(models) if model == models[0]]
    return [replace(launcher, environment={**launcher.environment, _VISIBLE: order}) for order in orders] or [launcher]
