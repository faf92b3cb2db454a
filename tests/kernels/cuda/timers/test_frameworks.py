"""Real frameworks over the stand-in. They are gigabytes, so the `dev` extra leaves them out."""

import shutil
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest

INSIDE = Path(__file__).parent / "inside"
EXAMPLES = Path(__file__).parents[4] / "examples" / "frameworks"
MEASURE = ("--gpuperf-json=results.json", "--gpuperf-max-time=20ms")


def needs(*modules):
    missing = [module for module in modules if find_spec(module) is None]
    if "torch" in modules and not missing and metadata.version("torch").endswith("+cpu"):
        missing = ["a CUDA build of torch"]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} not installed")


@needs("torch", "triton", "numba")
def test_torch_triton_and_numba(project):
    project.use_standin(frameworks=True, cupti=True)
    project.check_inside(INSIDE / "check_frameworks.py", *MEASURE)


@needs("jax")
def test_jax(project):
    project.use_standin()
    project.check_inside(INSIDE / "check_frameworks_jax.py", *MEASURE, env={"JAX_PLATFORMS": "cpu"})


@needs("torch", "triton")
def test_the_examples_are_measured(project):
    """The stand-in's kernels compute nothing, so the examples' checks of their results are turned off."""
    shutil.copytree(EXAMPLES, project.path / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    project.write("conftest.py", "import torch\ntorch.testing.assert_close = lambda *args, **kwargs: None")
    project.use_standin(frameworks=True)
    result = project.pytest(*MEASURE, "-k", "not cross_entropy")  # Liger itself checks its targets
    assert result.parseoutcomes().keys() - {"warnings", "deselected"} == {"passed"}
    runs = [entry["runs"][0] for entry in project.stored("results.json").values()]
    assert len(runs) >= result.parseoutcomes()["passed"]
    assert not any(run.get("unheld") or run.get("idle") for run in runs)


def test_the_examples_are_skipped_without_their_library_or_a_gpu(project):
    shutil.copytree(EXAMPLES, project.path / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    assert project.pytest().parseoutcomes().keys() - {"warnings"} == {"skipped"}


TUNED = """
    import os
    import cupy, torch, triton, triton.language as tl
    from standin import gpu

    def rigged(call, quantiles):
        call()
        return [float(gpu.launches()[-1].block[0] != 32 * int(os.environ["PICK"]))] * 3

    @triton.autotune([triton.Config({}, num_warps=warps) for warps in (4, 8)], key=[], do_bench=rigged)
    @triton.jit
    def increment(x):
        at = x + tl.arange(0, 1024)
        tl.store(at, tl.load(at) + 1)

    def step(x):
        increment[(2,)](x)
        gpu.configure(kernels={"increment": {4: 100_000, 8: 115_000}[increment.best_config.num_warps]})

    def test_tuned(gpu_bench):
        x = torch.ones(1024, device=gpu_bench.torch_device)
        torch.empty(1 << 28, device="cuda"), cupy.empty(1 << 28)
        gpu_bench(step, x)
        if gpu_bench.result.comparison:
            assert torch.cuda.memory_reserved() + cupy.get_default_memory_pool().total_bytes() < 1 << 30
"""


@needs("torch", "triton")
def test_a_confirmation_uses_the_baselines_choice_and_gets_the_cached_memory(project):
    project.write("test_a.py", TUNED)
    project.use_standin(frameworks=True)
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1", env={"PICK": "4"}).assert_outcomes(passed=1)
    result = project.pytest("--gpuperf", "--gpuperf-json=now.json", env={"PICK": "8"})
    result.assert_outcomes(passed=1)
    assert "autotuner picks differently from process to process" in result.text
    [now] = project.stored("now.json").values()
    assert [run["choices"][0]["config"] for run in now["runs"]] == [f"num_warps={n} num_stages=3" for n in (8, 4)]
    [work] = now["footprint"]["work"]
    assert (work["grid"], work["block"], work["num_warps"], work["spills"]) == ([2, 1, 1], [256, 1, 1], 8, 0)
    assert {"torch", "triton"} <= now["environment"]["versions"].keys()
