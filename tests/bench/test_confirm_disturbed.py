"""From the controls on the stand-in to the verdict: a machine excuses as much as it slowed them, and no more."""

import re

import pytest

from suites import CONFTEST

pytestmark = pytest.mark.slow

HEADER = """
    import os
    import cupy
    from standin import gpu

    work = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
    CHANGED = "CHANGED" in os.environ
"""
DISTURBED = """
    CALM = {"throttle": 0, "sm_clock_mhz": 1980, "speed": 1, "other_processes": 0, "utilization": 80}
    HOT = {"throttle": 0x20, "sm_clock_mhz": 1650}

    def measure(gpu_bench, code=1, **device):
        if not CHANGED:
            code, device = 1, {}
        gpu.configure(kernels={"work": 100_037 * code}, devices=[CALM | device])
        gpu_bench.kernel(work, 1, 32, max_time="50ms")

    def test_calm(gpu_bench): measure(gpu_bench)
    def test_slower_card(gpu_bench): measure(gpu_bench, speed=0.95)
    def test_faster_card_and_slower_code(gpu_bench): measure(gpu_bench, 1.1, speed=1.03)
    def test_passing_spell(gpu_bench): measure(gpu_bench, **HOT if os.environ["CHILD"] == "0" else {})
    def test_busy_neighbour(gpu_bench): measure(gpu_bench, speed=0.85, other_processes=1)
    def test_idle_neighbour(gpu_bench): measure(gpu_bench, 1.9, other_processes=1, utilization=6)
    def test_beyond_the_throttling(gpu_bench): measure(gpu_bench, 1.2, **HOT)
"""


def save(project, tests, runs):
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", HEADER + tests)
    assert project.pytest("--gpuperf-save=baseline", f"--gpuperf-runs={runs}").ret == 0


def gate(project):
    """The output, and the names of the tests that failed."""
    result = project.pytest("--gpuperf", "--gpuperf-json=run.json", env={"CHANGED": "1", "CI": "true"})
    return result, set(re.findall(r"^FAILED test_a.py::test_(\w+)", result.stdout.str(), re.MULTILINE))


def card(number):
    return [{"uuid": f"GPU-0000000{number}-0000-0000-0000-000000000000"}]


def test_a_machine_excuses_only_what_it_did_to_the_controls(project):
    project.use_standin(process_noise=0.003, seed=1, devices=card(1))
    save(project, DISTURBED, runs=3)
    saved = project.stored()["test_a.py::test_calm"]["runs"]
    assert len({run["summary"]["median_s"] for run in saved}) == 3
    assert set().union(*(run["controls"] for run in saved)) == {"memory", "arithmetic", "launch", "host"}

    project.use_standin(process_noise=0.003, seed=2, devices=card(2))
    result, failed = gate(project)

    assert failed == {"faster_card_and_slower_code", "idle_neighbour", "beyond_the_throttling"}
    result.stdout.re_match_lines([r"test_passing_spell .* unchanged"])
    result.stdout.re_match_lines([r"test_busy_neighbour .* inconclusive"])
    assert "1 other process on the GPU) could account for it" in result.text
    assert len(project.stored("run.json")["test_a.py::test_calm"]["runs"]) == 1


def test_the_codes_own_power_draw_excuses_nothing(project):
    tests = """
    def test_step(gpu_bench):
        gpu.configure(kernels={"work": {"ns": 5_000_037, "power_hungry": CHANGED}})
        gpu_bench.options(max_time="100ms", inspect=False)(lambda: [work((1,), (1,), ()) for _ in range(20)])
    """
    project.use_standin(devices=[{"power_cap_after_ns": 45_000_000, "power_cap_clock_mhz": 1400}])
    save(project, tests, runs=1)
    result, failed = gate(project)
    assert failed == {"step"}
    result.stdout.re_match_lines([r"test_step .* REGRESSED"])


def test_a_coarse_timer_hides_no_slowdown_of_less_than_its_step(project):
    tests = """
    def test_short(gpu_bench):
        gpu.configure(kernels={"work": 3375 if CHANGED else 2700})
        gpu_bench.kernel(work, 1, 1)
    """
    project.use_standin(timer_step_ns=1024, seed=1)
    save(project, tests, runs=2)
    result, failed = gate(project)
    assert failed == {"short"}
    result.stdout.re_match_lines([r"test_short .* REGRESSED"])
