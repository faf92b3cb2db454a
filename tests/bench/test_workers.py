import json
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest

XDIST = ("-p", "xdist.plugin", "-n")
SUITE = """
    import json, os, time
    import cupy, pytest
    from pytest_gpuperf.kernels.cuda import driver

    at_import = cupy.empty(8, "f")
    kernel = cupy.RawKernel('extern "C" __global__ void work(float* x) {}', "work")

    @pytest.mark.parametrize("index", range(6))
    def test_work(gpu_bench, index):
        if str(index) == os.environ.get("CRASH"):
            os._exit(1)
        began = time.monotonic()
        gpu_bench.kernel(kernel, 1, 32, (at_import,))
        with open("spans.jsonl", "a") as file:
            print(json.dumps([driver.device_uuid(at_import.device.id), began, time.monotonic()]), file=file)
"""


def spans(project):
    return [json.loads(line) for line in (project.path / "spans.jsonl").read_text().splitlines()]


def overlapping(found):
    return [(a, b) for a, b in combinations(found, 2) if a[0] == b[0] and a[1] < b[2] and b[1] < a[2]]


@pytest.mark.slow
def test_workers_spread_over_the_cards_of_one_model_and_never_overlap_on_one(project):
    project.write("test_a.py", SUITE)
    project.use_standin(devices=[{"name": "Stand-in A"}, {"name": "Stand-in B"}, {"name": "Stand-in A"}])
    result = project.pytest(*XDIST, "3", "--gpuperf-save=baseline", "--gpuperf-runs=1")

    result.assert_outcomes(passed=6)
    stored = project.stored().values()
    assert {entry["target"]["model"] for entry in stored} == {"Stand-in A"}
    assert len({entry["environment"]["card"] for entry in stored}) == len({span[0] for span in spans(project)}) == 2
    assert overlapping(spans(project)) == []
    assert "shared" not in result.text
    rows = [line.split()[0] for line in result.outlines if line.startswith("test_work[")]
    assert rows[:6] == [f"test_work[{index}]" for index in range(6)]


@pytest.mark.slow
def test_a_worker_that_crashes_loses_only_its_own_test(project):
    project.write("test_a.py", SUITE)
    project.use_standin()
    result = project.pytest(*XDIST, "1", "--gpuperf-save=baseline", "--gpuperf-runs=1", env={"CRASH": "2"})

    result.assert_outcomes(passed=5, failed=1)
    assert sorted(project.stored()) == [f"test_a.py::test_work[{index}]" for index in (0, 1, 3, 4, 5)]


def test_unrelated_runs_take_turns_on_a_card(project):
    project.write("test_a.py", SUITE)
    project.use_standin()

    def job(name):
        (project.path / name).mkdir()
        container = {"TMPDIR": str(project.path / name), "GPUPERF_LOCK_DIR": str(project.path / "locks")}
        return project.python("-m", "pytest", "test_a.py", "--gpuperf", "-p", "no:cacheprovider", env=container)

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(job, "xy"))

    assert [run.status for run in runs] == [0, 0]
    assert len(spans(project)) == 12
    assert overlapping(spans(project)) == []
