"""Disturbances from NVML's readings to the verdict, on the stand-in."""

import pytest

from suites import CONFTEST

KERNELS = """
    import os
    import cupy, pytest
    from pytest_gpuperf.device import poller
    from standin import gpu

    poller.UTILIZATION_WINDOW_S = 0

    twice = cupy.RawKernel('extern "C" __global__ void twice() {}', "twice")
    CALM = {"throttle": 0, "sm_clock_mhz": 1980, "speed": 1, "other_processes": 0, "utilization": 80}
    HOT = {"throttle": 0x20, "sm_clock_mhz": 1650}

    def measure(gpu_bench, ns=20_000, noise=0, **device):
        if os.environ.get("DISTURBED") is None:
            ns, noise, device = 20_000, 0, {}
        gpu.configure(kernels={"twice": {"ns": ns, "noise": noise}}, devices=[CALM | device])
        gpu_bench.kernel(twice, 1, 32, max_time="100ms")

    def test_passing(gpu_bench):
        measure(gpu_bench, **HOT if os.environ["CHILD"] == "0" else {})

    def test_lasting(gpu_bench):
        measure(gpu_bench, 30_000, noise=0.1, other_processes=1)

    def test_idle_neighbour(gpu_bench):
        measure(gpu_bench, 36_000, other_processes=1)

    def test_far_beyond(gpu_bench):
        measure(gpu_bench, 60_000, **HOT)
"""


@pytest.mark.slow
def test_a_disturbance_excuses_only_what_it_could_have_done(project):
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", KERNELS)
    project.use_standin()
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1").assert_outcomes(passed=4)

    result = project.pytest("--gpuperf", "--gpuperf-json=run.json", env={"DISTURBED": "1"})

    result.assert_outcomes(passed=2, failed=2)
    assert "FAILED test_a.py::test_far_beyond" in result.text
    assert "2 regressed, 1 unchanged, 1 inconclusive; 1 of them may be slower" in result.text
    assert "1 more process at work on the GPU could account for it" in result.text
    runs = {name.partition("::")[2]: len(entry["runs"]) for name, entry in project.stored("run.json").items()}
    assert (runs["test_passing"], runs["test_lasting"]) == (2, 3)
    assert "FAILED test_a.py::test_idle_neighbour" in result.text
