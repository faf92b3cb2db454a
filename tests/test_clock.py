"""Tests that freeze time, as freezegun does, are still timed truly."""

FREEZE = """
    import sys, time

    REAL = {name: getattr(time, name) for name in ("perf_counter", "monotonic", "time", "sleep")}
    REAL |= {f"{name}_ns": getattr(time, f"{name}_ns") for name in ("perf_counter", "monotonic", "time")}
    for module in [time, *(module for name, module in sys.modules.items() if name.startswith("pytest_gpuperf"))]:
        for name, value in list(vars(module).items()):
            if any(value is real for real in REAL.values()):
                setattr(module, name, lambda *args: 1000)
"""
TESTS = """
    import cupy, numpy, pytest
    from conftest import REAL

    spin = cupy.RawKernel('extern "C" __global__ void spin(unsigned long long ns) {}', "spin")

    @pytest.mark.parametrize("timer", ["events", "wall"])
    def test_gpu(gpu_bench, timer):
        assert gpu_bench.kernel(spin, 1, 1, (numpy.uint64(100_000),), timer=timer).median_s > 99e-6

    @pytest.mark.gpuperf(backend="host")
    def test_host(gpu_bench):
        gpu_bench(REAL["sleep"], 0.002)
        assert gpu_bench.result.median_s >= 0.002
"""


def test_a_frozen_clock_changes_no_figure_and_no_date(project):
    project.use_standin()
    project.write("conftest.py", FREEZE)
    project.write("test_frozen.py", TESTS)
    project.pytest("--gpuperf-json=results.json", "--gpuperf-max-time=50ms").assert_outcomes(passed=3)
    assert all(entry["environment"]["measured_at"] > "2025" for entry in project.stored("results.json").values())
