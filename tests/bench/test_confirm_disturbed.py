"""Disturbances from NVML's readings to the verdict, on the stand-in."""

from suites import CONFTEST

KERNELS = """
    import os, time
    import cupy, pytest
    from standin import gpu

    twice = cupy.RawKernel('extern "C" __global__ void twice() {}', "twice")
    CALM = {"throttle": 0, "sm_clock_mhz": 1980, "speed": 1, "other_processes": 0, "utilization": 80}
    HOT = {"throttle": 0x20, "sm_clock_mhz": 1650}

    def measure(gpu_bench, ns=20_000, **device):
        if os.environ.get("DISTURBED") is None:
            ns, device = 20_000, {}
        gpu.configure(kernels={"twice": ns}, devices=[CALM | device])
        gpu_bench.kernel(twice, 1, 32, max_time="100ms")

    def test_passing(gpu_bench, monkeypatch):
        if "CHILD" in os.environ:
            assert os.path.exists("paused")
            return measure(gpu_bench)
        from pytest_gpuperf import clock
        sleep = clock.sleep
        monkeypatch.setattr(clock, "sleep", lambda s: open("paused", "w").close() if s >= 1 else sleep(s))
        measure(gpu_bench, **HOT)

    def test_lasting(gpu_bench):
        measure(gpu_bench, 30_000, other_processes=1)

    def test_far_beyond(gpu_bench):
        measure(gpu_bench, 60_000, **HOT)
"""


def test_a_disturbance_excuses_only_what_it_could_have_done(project):
    project.write(
        "conftest.py", f"{CONFTEST}\n    from pytest_gpuperf.measure import repeats\n    repeats.MOST_PAUSES = 1"
    )
    project.write("test_a.py", KERNELS)
    project.use_standin()
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1").assert_outcomes(passed=3)

    result = project.pytest("--gpuperf", "--gpuperf-json=run.json", env={"DISTURBED": "1"})

    result.assert_outcomes(passed=2, failed=1)
    assert "FAILED test_a.py::test_far_beyond" in result.text
    assert "1 regressed, 1 unchanged, 1 inconclusive" in result.text
    assert "1 more process on the card could account for it" in result.text
    runs = {name.partition("::")[2]: len(entry["runs"]) for name, entry in project.stored("run.json").items()}
    assert runs == {"test_passing": 2, "test_lasting": 3, "test_far_beyond": 2}
