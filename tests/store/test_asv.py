"""`results/asv/` is from `asv run --record-samples` of asv 0.6.6. Its benchmarks.json is abridged."""

import json
from pathlib import Path

import pytest

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.store import importers

OUTPUT = Path(__file__).parent / "results" / "asv" / "box" / "result.json"
TREE = json.loads(OUTPUT.read_text())
NAN = float("nan")


@pytest.fixture
def put(tmp_path):
    def write(results=None, **top):
        (tmp_path / "r.json").write_text(json.dumps(TREE | {"results": TREE["results"] | (results or {})} | top))
        return tmp_path / "r.json"

    return write


def times(path):
    document = importers.read(path)
    return {each.id: each.median_s for each in document.benchmarks} | {
        each.id: each.judgements[0].reason for each in document.verdicts
    }


def test_each_combination_of_parameters_has_the_tools_own_result():
    found, (small, _, large, _) = times(OUTPUT), TREE["results"]["b.Sum.time_sum"][0]
    combinations = (f"b.Sum.time_sum({n}, '{kind}')" for n in (100, 1000) for kind in ("list", "range"))
    assert [found[name] for name in combinations] == [small, "skipped", large, "failed"]
    assert found["b.timeraw_import"] == TREE["results"]["b.timeraw_import"][0][0]
    assert found["b.time_fails"] == "failed"
    assert len(importers.read(OUTPUT).benchmarks[0].runs[0].samples_ns) == 8


def test_sizes_and_counts_are_not_times(put):
    assert {times(OUTPUT)[name] for name in ("b.mem_list", "b.peakmem_list", "b.track_count")} == {"not a time"}
    assert (times(OUTPUT)["b.track_gpu"], times(put())["b.track_gpu"]) == (0.001, "not a time")


@pytest.mark.parametrize(("factor", "status"), [(1.002, 0), (1.3, 1)])
def test_a_slowdown_fails_with_only_quartiles(gpuperf, put, factor, status):
    row = [
        [each[0] * factor] if at in (0, 7, 8) else each for at, each in enumerate(TREE["results"]["b.time_sleep"][:11])
    ]
    done = gpuperf("compare", OUTPUT, put({"b.time_sleep": row}))
    assert (done.status, "only summary figures" in done.text) == (status, True)


def test_a_benchmark_whose_code_changed_is_not_compared(gpuperf, put):
    assert "1 incomparable" in gpuperf("compare", OUTPUT, put({"b.time_sleep": [[0.5], [], "edited"]})).text


def test_version_1(tmp_path):
    stats = {"q_25": 0.9, "q_75": 0.9 + 0.1349, "repeat": 10}
    results = {
        "a.time_bare": 0.5,
        "a.time_failed": None,
        "a.time_skipped": NAN,
        "time_a.mem_size": 344,
        "a.time_each": {"params": [["<f at 0x7f01>", "2"]], "result": [1, None], "stats": [stats, None]},
        "a.time_mixed": {"result": 3, "stats": [stats]},
        "a.time_one": {"result": 2, "stats": stats, "samples": [1, 2, 3]},
    }
    (tmp_path / "r").write_text(json.dumps({"commit_hash": "abc", "results": results, "version": 1}))
    assert times(tmp_path / "r") == {
        "a.time_bare": 0.5,
        "a.time_failed": "failed",
        "a.time_skipped": "skipped",
        "time_a.mem_size": "not a time",
        "a.time_each(<f>)": 1,
        "a.time_each(2)": "failed",
        "a.time_mixed": 3,
        "a.time_one": 2,
    }
    assert importers.read(tmp_path / "r").benchmarks[1].spread == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("results", "top", "cause"),
    [
        ({}, {"version": 3}, "version 3 of asv's format"),
        ({}, {"result_columns": []}, "result_columns"),
        ({"time_a": [[1, 2], [["1", "2", "3"]]]}, {}, "time_a .* 3 combinations"),
        ({"time_a": [[-1], []]}, {}, "time_a is not laid out"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(put, results, top, cause):
    with pytest.raises(GpuperfError, match=cause):
        importers.read(put(results, **top))


def test_a_file_that_is_cut_short_or_holds_no_results(tmp_path):
    (tmp_path / "cut").write_text(OUTPUT.read_text()[:900])
    (tmp_path / "machine.json").write_text('{"machine": "box", "version": 1}')
    (tmp_path / "in a word").write_text('{"commit_hash": "a", "results": {"time_a": [[1.5e')
    for name, cause in (
        ("cut", "truncated"),
        ("in a word", "truncated"),
        ("machine.json", "only describes asv's results"),
    ):
        with pytest.raises(GpuperfError, match=cause):
            importers.read(tmp_path / name)


def test_a_benchmark_that_had_a_time_and_now_fails_fails_the_comparison(gpuperf, put):
    done = gpuperf("compare", OUTPUT, put({"b.time_sleep": [None], "b.time_new": [[0.5]]}), "--allow=nothing-compared")
    assert (done.status, "FAILED b.time_sleep: failed" in done.text) == (1, True)
