import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from factories import benchmark, write
from pytest_gpuperf import GpuperfError
from pytest_gpuperf.store import format, importers

COLD = "nv/cold/time/gpu"
SAMPLES_S = 1e-4 * np.random.default_rng(0).lognormal(0, 0.003, 200)


@pytest.fixture
def put(tmp_path):
    def put(tree, name="r.json"):
        (tmp_path / name).write_bytes(tree if isinstance(tree, bytes) else json.dumps(tree).encode())
        return tmp_path / name

    return put


def pytest_benchmark(samples_s=SAMPLES_S, keep=False, stats=None, **fields):
    q1, median, q3 = np.percentile(samples_s, (25, 50, 75))
    figures = {"median": median, "iqr": q3 - q1, "rounds": len(samples_s)} | ({"data": list(samples_s)} if keep else {})
    entry = {"name": "test_a", "fullname": "t.py::test_a", "params": None, "stats": figures | (stats or {})}
    return {"machine_info": {"cpu": {"brand_raw": "Xeon"}}, "benchmarks": [entry | fields], "version": "5.1.0"}


def state(figures=None, device=0, more=(), **fields):
    usual = {"nv/cold/sample_size": 200, f"{COLD}/mean": 1e-4, f"{COLD}/stdev/relative": 0.003}
    summaries = [
        {"tag": tag, "data": [{"name": "value", "value": None if value is None else str(value)}]}
        for tag, value in (usual | (figures or {})).items()
    ]
    return {"name": f"Device={device} N=2^4", "device": device, "summaries": [*summaries, *more]} | fields


def nvbench(*states):
    devices = [{"id": number, "name": "V100", "global_memory_bus_bandwidth": 9e11} for number in (0, 1)]
    return {"devices": devices, "benchmarks": [{"name": "copy", "states": list(states)}]}


@pytest.mark.parametrize("keeps", [(False, False), (True, False), (False, True), (True, True)])
def test_a_slowdown_fails_and_the_output_says_what_is_unknown(gpuperf, put, keeps):
    old = put(pytest_benchmark(keep=keeps[0]), "old.json")
    assert gpuperf("compare", old, put(pytest_benchmark(SAMPLES_S * 1.005, keeps[1]))).status == 0
    done = gpuperf("compare", old, put(pytest_benchmark(SAMPLES_S * 1.1, keeps[1])))
    assert (done.status, "(+10.0%) in t.py::test_a" in done.text) == (1, True)
    assert "measures in one process" in done.text
    assert ("baseline |" in done.output) == all(keeps)
    assert ("only summary figures" in done.text) != all(keeps)


def test_true_fast_launches_are_not_compared_with_a_median(gpuperf, put):
    two_modes = SAMPLES_S * np.where(np.arange(200) % 5, 1, 0.3) * np.linspace(0.9, 1.1, 200)
    old, new = put(pytest_benchmark(two_modes, keep=True), "old.json"), put(pytest_benchmark(two_modes * 1.04))
    assert ": 1 inconclusive" in gpuperf("compare", old, new).text


@pytest.mark.parametrize("keeps", [(False, False), (True, False), (False, True), (True, True)])
def test_report_judges_as_compare_does(gpuperf, put, tmp_path, keeps):
    two_modes = SAMPLES_S * np.where(np.arange(200) % 5, 1, 0.3) * np.linspace(0.9, 1.1, 200)
    old, new = put(pytest_benchmark(two_modes, keeps[0]), "old.json"), put(pytest_benchmark(two_modes * 1.04, keeps[1]))
    gpuperf("compare", old, new, "--csv", "compare.csv")
    gpuperf("report", new, "--baseline", old, "--csv", "report.csv")
    assert (tmp_path / "report.csv").read_text() == (tmp_path / "compare.csv").read_text()


def test_show_gives_no_figure_that_the_file_lacks(gpuperf, put):
    path = put(gzip.compress(b"\xef\xbb\xbf" + json.dumps(pytest_benchmark()).encode()), "named.anything.json")
    assert "200 n/a imported" in gpuperf("show", path).text
    assert "n/a n/a 0.3% n/a 200 n/a n/a" in gpuperf("show", path, "test_a").text


def test_they_never_mix_with_ours(gpuperf, put, tmp_path):
    theirs, ours = put(pytest_benchmark(keep=True)), write(tmp_path / "ours.json", benchmark("t.py::test_a"))
    gpuperf("compare", theirs, theirs, "--json", "both.json")
    report = "report", theirs, "--baseline", ours, "--csv", "r.csv"
    for args in (("compare", ours, theirs), report, ("save", theirs, "b"), ("save", "both.json", "b", "--append")):
        done = gpuperf(*args)
        assert (done.status, "pytest-benchmark" in done.text) == (2, True)
    assert not (tmp_path / ".gpuperf").exists()


def test_parameters_may_be_nan_and_objects_do_not_count(put):
    parameters = {"n": 4, "x": float("nan"), "f": "UNSERIALIZABLE[<function f at 0x7f>]"}
    [entry] = importers.read(put(pytest_benchmark(params=parameters))).benchmarks
    assert entry.workload.parameters == {"n": "4", "x": "nan"}


def test_nvbench_states_devices_and_what_has_no_time(put):
    skipped = state(name="Device=0 N=0", summaries=None, is_skipped=True, skip_reason="too small")
    lost = state({f"{COLD}/mean": "nan"}, name="Device=0 N=1")
    document = importers.read(put(nvbench(state(), state(), state(device=1), skipped, lost)))
    assert [(each.id, each.target.tag) for each in document.benchmarks] == [
        ("copy[N=2^4]", "device 0"),
        ("copy[N=2^4] #2", "device 0"),
        ("copy[N=2^4]", "device 1"),
    ]
    reasons = [(each.judgements[0].kind, each.judgements[0].reason) for each in document.verdicts]
    assert reasons == [("skipped", "skipped: too small"), (None, "nvbench gives no time for it")]


@pytest.mark.parametrize(
    ("figures", "timer", "time_s", "spread"),
    [
        ({}, "mean GPU time", 1e-4, 0.003),
        ({f"{COLD}/stdev/relative": None}, "mean GPU time", 1e-4, 0.1),
        ({f"{COLD}/median": 9e-5, f"{COLD}/ir/absolute": 1.349 * 9e-7}, "median GPU time", 9e-5, 0.01),
        ({f"{COLD}/median": 9e-5, f"{COLD}/iqr/absolute": 0}, "median GPU time", 9e-5, 0),
        ({f"{COLD}/mean": None, "nv/cpu_only/time/cpu/mean": 2}, "mean CPU time", 2, 0.1),
        ({f"{COLD}/mean": None, "nv/batch/time/gpu/mean": 3}, "mean GPU time in a batch", 3, 0.1),
    ],
)
def test_nvbench_figures_of_each_age(put, figures, timer, time_s, spread):
    counts = {"nv/cpu_only/sample_size": 9, "nv/batch/sample_size": 9}
    [entry] = importers.read(put(nvbench(state(figures | counts)))).benchmarks
    assert (entry.method.timer, entry.median_s, entry.spread) == (timer, time_s, pytest.approx(spread))


def test_a_median_that_moves_by_one_timer_step_is_no_regression(gpuperf, put):
    old, new = (
        put(nvbench(state({f"{COLD}/median": steps * 1024e-9, f"{COLD}/iqr/absolute": 0})), f"{steps}.json")
        for steps in (5, 6)
    )
    assert ": 1 inconclusive" in gpuperf("compare", old, new).text


@pytest.mark.parametrize(
    ("folder", "samples_s", "used"),
    [
        ("out.json-bin", SAMPLES_S, True),
        ("r.json-bin", SAMPLES_S, True),
        ("elsewhere", SAMPLES_S, False),
        ("out.json-bin", SAMPLES_S * 1.01, False),
        ("out.json-bin", SAMPLES_S[:50], False),
    ],
)
def test_nvbench_samples_are_used_if_they_are_this_runs(put, tmp_path, folder, samples_s, used):
    (tmp_path / folder).mkdir()
    samples_s.astype("<f4").tofile(tmp_path / folder / "0.bin")
    pointer = {
        "tag": "nv/json/bin:nv/cold/sample_times",
        "hint": "file/sample_times",
        "data": [{"name": "filename", "value": "/ci/out.json-bin/0.bin"}],
    }
    [entry] = importers.read(put(nvbench(state({f"{COLD}/mean": SAMPLES_S.mean()}, more=[pointer])))).benchmarks
    assert (entry.runs[0].summarized, len(entry.runs[0].samples_ns)) == ((False, 200) if used else (True, 1))


BAD_FILES = {
    "truncated": json.dumps(pytest_benchmark()).encode()[:-20],
    "it is truncated": gzip.compress(b"{}")[:-6],
    "gzip stream is damaged": b"\x1f\x8b" + b"x" * 30,
    "not UTF-8": b'{"machine_info": "\xff"}',
    "not valid JSON at line 2": b'{"machine_info":\n ?}',
    "nesting": b'{"machine_info":' + b"[" * 200_000,
    "nor one of": {"benchmarks": [], "other": {}},
    r"benchmarks\[0\].stats.median": pytest_benchmark(stats={"median": float("nan")}),
    r"stats.data\[0\]": pytest_benchmark(stats={"data": [-1]}),
    r"copy\[N=2\^4\]: .* negative": nvbench(state({f"{COLD}/mean": -1})),
    "not a number": nvbench(state({f"{COLD}/mean": "1,5"})),
    "no nv/cold/sample_size": nvbench(state({"nv/cold/sample_size": None})),
    "nvbench writes it .*`tag`": nvbench(state(summaries=[{"label": "Time", "figure": 1}])),
    "device 7": nvbench(state(device=7)),
    "version 2 of nvbench": nvbench() | {"meta": {"version": {"json": {"major": 2}}}},
}


@pytest.mark.parametrize("phrase", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(put, phrase):
    with pytest.raises(GpuperfError, match=rf"cannot read .*r\.json: .*{phrase}"):
        importers.read(put(BAD_FILES[phrase]))


def test_the_limits_apply_to_the_unpacked_size(put, monkeypatch):
    with pytest.raises(GpuperfError, match="500 times its size"):
        importers.read(put(gzip.compress(b" " * 2**22) * 20))
    monkeypatch.setattr(format, "MAX_BYTES", 1000)
    with pytest.raises(GpuperfError, match="larger than the limit"):
        importers.read(put(gzip.compress(b" " * 1001)))


@pytest.fixture
def real():
    if not (folder := os.environ.get("GPUPERF_TEST_DATA")):
        pytest.skip("real results are not in the repository: set GPUPERF_TEST_DATA to the folder that holds them")
    return Path(folder, "results")


def test_a_real_pair_from_nvbench_has_no_regression(gpuperf, real):
    done = gpuperf("compare", *(real / f"nvbench_gv100_gp100_v1_{side}.json.gz" for side in ("ref", "cmp")))
    unchanged, inconclusive = map(int, re.search(r": (\d+) unchanged, (\d+) inconclusive$", done.text).groups())
    assert (done.status, unchanged + inconclusive) == (0, 88)
    assert unchanged >= 85


@pytest.mark.parametrize("name", ["cpu_2015_format", "qulacs_cuda_3.2.2"])
def test_real_files_of_pytest_benchmark(real, name):
    path = real / f"pytest-benchmark_{name}.json"
    medians = {entry["fullname"]: entry["stats"]["median"] for entry in json.loads(path.read_bytes())["benchmarks"]}
    assert {entry.id: entry.median_s for entry in importers.read(path).benchmarks} == medians
