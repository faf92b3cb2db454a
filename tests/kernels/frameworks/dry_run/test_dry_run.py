"""The real Triton and PyTorch, with no GPU."""

import re
import shutil
from importlib import util
from pathlib import Path

import msgspec
import pytest

from pytest_gpuperf.store.format import Document

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (util.find_spec("torch") and util.find_spec("triton")), reason="needs PyTorch and Triton"),
]
INSIDE = Path(__file__).parent / "inside"
COMPILE, SAVE = "--gpuperf-backend=compile", "--gpuperf-save=baseline"


@pytest.fixture(autouse=True)
def _files(project, pytestconfig):
    shutil.copytree(INSIDE, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    project.base["TRITON_CACHE_DIR"] = str(pytestconfig.rootpath / "build" / "cache" / "triton")
    project.base["COLUMNS"] = "200"


def endings(result):
    return dict(re.findall(r"::(test_\S+) (CHECKED|SKIPPED|FAILED|PASSED)", result.text))


def kernels(project, model):
    """Each benchmark's, by its id without the file."""
    document = msgspec.json.decode((project.path / ".gpuperf/baseline.json").read_bytes(), type=Document)
    found = (each for each in document.benchmarks if each.target.model == model)
    return {each.id.partition("::")[2]: each.footprint.work for each in found}


def edit(project, *pairs):
    text = (INSIDE / "wrappers.py").read_text()
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    project.write("wrappers.py", text)


def test_each_test_gets_as_far_as_it_can(project):
    project.write("no_cupy/cupy.py", "raise ImportError")
    arguments = ("check_calls.py", "-v", "-rs", COMPILE, SAVE, "--gpuperf-arch=sm_86,9.0")
    result = project.pytest(*arguments, env={"PYTHONPATH": str(project.path / "no_cupy")})

    ended = endings(result)
    assert len(ended) == 33
    assert ended == {name: name.split("_")[1].upper() for name in ended}
    for phrase in (
        "on the host does no work that a dry run can see, so it was not checked",
        "): `gpu_bench(lambda: torch.cuda.init())`",
        "wrappers.py:90 needs real values for index, but no kernel is launched without a GPU: `return scale(y[y > 0])`",
        "Triton refuses a kernel for sm_86: out of resource: shared memory",
        "the compile backend checks only CuPy's",
    ):
        assert phrase in result.text
    ampere, hopper = kernels(project, "sm_86"), kernels(project, "sm_90")
    assert [each.config[-13:] for each in hopper["test_checked_autotuned"]] == ["num_stages=16", " num_stages=2"]
    assert [each.num_stages for each in ampere["test_checked_autotuned"]] == [2]  # the other does not fit
    assert [each.grid for side in (ampere, hopper) for each in side["test_checked_backward"]] == [
        (82, 1, 1),
        (132, 1, 1),
    ]
    assert [each.num_stages for each in hopper["test_checked_under_a_tuner_of_its_own"]] == [2, 3]
    aligned_and_not = hopper["test_checked_after_an_import_and_a_call_of_its_own::second"]
    assert [each.name for each in aligned_and_not] == ["scale_block", "scale_block #2"]


def test_harmful_edits_fail_and_harmless_ones_are_silent(project):
    assert project.pytest("check_gate.py", COMPILE, SAVE).ret == 0

    edit(
        project,
        ("num_warps=8", "num_warps=1"),
        ('"tf32"', '"ieee"'),
        ("x[0:1024]", "x[3:1027]"),
        ("    return scale(y)\n", "    return scale(y) if y.any() else y\n"),
        ("return scale(x, block=512)", "return 2 * x"),
        ("scale_block", "scale_tile"),
        ("    value = tl.load", "    # one element for each lane\n    element = tl.load"),
        ("value * factor", "element * factor"),
    )
    result = project.pytest("check_gate.py", "-v", COMPILE, "--gpuperf")

    assert [name for name, ending in endings(result).items() if ending != "FAILED"] == ["test_scale"]
    assert re.search(r"test_scale [^|]*? unchanged test_fallback", result.text)
    assert "(test_scale)" not in result.text
    for phrase in (
        "softmax_rows: spills or keeps",
        "num_warps 8 -> 1",
        "it no longer launches a kernel of its own, and did launch scale_block",
        "matmul_tile: no longer uses tensor cores",
        "scale_tile: 128-bit loads became 32-bit, at wrappers.py:57",
        "a new `.item()` waits for the GPU, at wrappers.py:96",
    ):
        assert phrase in result.text


def test_auto_times_the_host_and_checks_triton(project):
    project.write(
        "test_auto.py",
        """
        import torch, wrappers

        def test_host(gpu_bench):
            x = torch.ones(8)
            assert gpu_bench(lambda: wrappers.scale(x) if x.is_cuda else 2 * x).sum() == 16

        def test_asserts_a_gpu(gpu_bench):
            assert gpu_bench(wrappers.softmax, torch.ones(4, 8192)).sum() == -1

        def test_both(gpu_bench):
            x = torch.ones(1024)
            y = gpu_bench.options(name="triton")(wrappers.scale, x)
            gpu_bench.options(name="eager")(torch.mul, x, 2)
            gpu_bench.options(name="unknown")(torch.mul, y, 2)
            assert gpu_bench.assert_faster(wrappers.scale, torch.neg, (x,)) is None
            assert y.sum() == -1

        def test_called_first_in_a_custom_operator(gpu_bench):
            library = torch.library.Library("auto", "DEF")
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", wrappers.scale, "CompositeExplicitAutograd")
            assert torch.ops.auto.scale(torch.ones(1024)).sum().item() == -1
        """,
    )
    result = project.pytest("test_auto.py", "-v", "--gpuperf-backend=auto", SAVE, "--gpuperf-runs=1")

    assert list(endings(result).values()) == ["PASSED", "CHECKED", "CHECKED", "SKIPPED"]
    assert {name.partition("::")[2]: bool(entry["runs"]) for name, entry in project.stored().items()} == {
        "test_host": True,
        "test_asserts_a_gpu": False,
        "test_both::triton": False,
        "test_both::eager": True,
    }


def test_a_module_of_kernels_finds_the_gpu_as_it_is_imported(project):
    project.write("conftest.py", "import hopper")
    project.write("machine.py", "import torch; GPUS = torch.cuda.device_count()")
    project.write(
        "hopper.py",
        """
        import machine, torch, triton, wrappers
        from torch.cuda import get_device_name

        DEVICE = triton.runtime.driver.active.get_active_torch_device()
        IS_HOPPER = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] >= 9

        def scale(x):
            assert x.device == DEVICE and machine.GPUS == 1 and "NVIDIA" in get_device_name()
            return wrappers.scale(x, block=512 if IS_HOPPER else 128)
        """,
    )
    project.write(
        "test_hopper.py",
        """
        import hopper, pytest, torch, triton

        @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        def test_needs_a_gpu():
            torch.ones(1).cuda()

        def test_scale(gpu_bench):
            gpu_bench(hopper.scale, torch.ones(1024))
        """,
    )
    result = project.pytest("test_hopper.py", "-v", COMPILE, SAVE, "--gpuperf-arch=sm_90,sm_80")

    assert list(endings(result).values()) == ["SKIPPED", "CHECKED"]
    assert kernels(project, "sm_90")["test_scale"][0].grid == (2, 1, 1)
    assert kernels(project, "sm_80")["test_scale"][0].grid == (8, 1, 1)


def test_what_a_call_does_is_gated(project):
    assert project.pytest("check_work.py", COMPILE, SAVE).ret == 0

    result = project.pytest("check_work.py", "-v", COMPILE, "--gpuperf", env={"EDITED": "1"})

    ended = endings(result)
    assert len(ended) == 19
    assert ended == {name: name.split("_")[1].upper() for name in ended}
    for phrase in (
        "a new `.contiguous()` copies 4 MiB, at check_work.py:",
        "a new `.item()` waits for the GPU",
        "a new `.tolist()` waits for the GPU",
        "a new `synchronize()` waits for the GPU",
        "a new `.to()` waits for the GPU",
        "a new `.to()` copies 4 KiB from the host",
        "a new `torch.tensor()` copies 8 B from the host",
        "`mul` is now launched 32 times",
        "`softmax` now moves 4 MiB",
        "fill compiles 3 times, was 1: it is now compiled for each value of the `tl.constexpr` `n`",
        "a second call compiles fill again",
        "`torch.compile` has a new graph break in step, at check_work.py:",
        "kernels 2, past max_kernels=1",
        "peak memory 8 MiB, past max_memory=4 MiB",
    ):
        assert phrase in result.text


def test_ligers_kernels(project):
    if not util.find_spec("liger_kernel"):
        pytest.skip("needs liger-kernel")
    for name in ("test_liger.py", "test_triton.py"):
        shutil.copy(Path(__file__).parents[4] / "examples/frameworks" / name, project.path)

    result = project.pytest("test_liger.py", "test_triton.py", "-v", COMPILE, SAVE)

    assert list(endings(result).values()) == ["CHECKED"] * 8
    found = kernels(project, "sm_90")
    assert len({each.name for work in found.values() for each in work} - {"softmax_rows"}) == 11
    assert found["test_rms_norm::backward"][0].grid[0] % 132 == 0
