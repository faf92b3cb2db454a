"""Registers the plugins that this process needs: it is a plain run, a main process, an xdist worker or a child."""

import shutil
import tempfile
from pathlib import Path

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.controller import Controller
from pytest_gpuperf.bench.items import Runner
from pytest_gpuperf.bench.session import Session
from pytest_gpuperf.bench.workers import Binder, sibling_workers
from pytest_gpuperf.kernels import compile_cache

_RUNNER = pytest.StashKey[Runner]()


def runner(config: pytest.Config) -> Runner:
    if _RUNNER not in config.stash:
        compile_cache.track_headers()
        child = config.pluginmanager.get_plugin(flags.CHILD_PLUGIN)
        made = config.stash[_RUNNER] = Runner(config, child.request.relatives if child else sibling_workers(config))
        config.pluginmanager.register(made, "gpuperf-runner")
        config.pluginmanager.register(made.backends, "gpuperf-backends")
    return config.stash[_RUNNER]


def start_measuring(config: pytest.Config) -> None:
    if config.getoption("gpuperf_profile"):
        raise pytest.UsageError("gpuperf: --gpuperf-profile times nothing, so it cannot go with measuring or saving")
    child = config.pluginmanager.get_plugin(flags.CHILD_PLUGIN)
    worker = getattr(config, "workerinput", None)
    if child:
        scratch = child.folder
    elif worker:
        scratch = Path(worker["gpuperf_scratch"])
    else:
        scratch = Path(tempfile.mkdtemp(prefix="gpuperf-"))
        config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    session = Session(config, runner(config), scratch, child)
    config.pluginmanager.register(session, "gpuperf-session")
    if not (child or worker):
        config.pluginmanager.register(Controller(config, scratch), "gpuperf-controller")
        config.pluginmanager.register(Binder(config, str(scratch)), "gpuperf-binder")
