from pathlib import Path

import pytest

INSIDE = Path(__file__).parent / "inside"


def machine(mig_siblings):
    return [{}, {}, {"mig": "3g.20gb", "mig_siblings": mig_siblings}, {}, {}, {}, {}, {}]


@pytest.mark.slow
def test_the_screen(project):
    project.use_standin(devices=machine(mig_siblings=2))
    project.check_inside(INSIDE / "check_screen.py", "-p", "screen")


@pytest.mark.slow
def test_benchmarks_and_stress_on_the_screen(project):
    project.use_standin(devices=machine(mig_siblings=0), kernels={"slow": 2_000_000}, default_ns=1_000_000)
    project.check_inside(INSIDE / "check_runs.py", "-p", "screen")
