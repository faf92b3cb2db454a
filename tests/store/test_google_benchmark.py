"""`results/google_benchmark.json` is abridged from the output of Google Benchmark 1.9.5, with three repetitions."""

import json
from pathlib import Path

import pytest

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.store import importers

OUTPUT = Path(__file__).parent / "results" / "google_benchmark.json"
MANUAL = "manual/iterations:20/manual_time"


@pytest.fixture
def edited(tmp_path):
    def write(edit=lambda row: row, name="edited.json", **context):
        tree = json.loads(OUTPUT.read_text())
        rows = [changed for row in tree["benchmarks"] if (changed := edit(row))]
        (tmp_path / name).write_text(json.dumps({"context": tree["context"] | context, "benchmarks": rows}))
        return tmp_path / name

    return write


def aggregates_only(row):
    return row if row["run_type"] == "aggregate" or "error_message" in row else None


@pytest.mark.parametrize(("edit", "samples"), [(dict, 3), (aggregates_only, 1)])
def test_the_time_is_the_tools_own_median_in_any_unit(edited, edit, samples):
    document = importers.read(edited(edit))
    assert [(each.id, each.method.timer, each.median_s) for each in document.benchmarks] == [
        ("total/64", "mean real time", pytest.approx(541.9158425e-9)),
        (MANUAL, "mean manual time", pytest.approx(2e-3)),
        ("sleeps/real_time", "mean real time", pytest.approx(170.3e-6, rel=1e-3)),
    ]
    assert {(each.runs[0].summary.count, len(each.runs[0].samples_ns)) for each in document.benchmarks} == {
        (3, samples)
    }
    assert [(each.id, each.judgements[0].reason) for each in document.verdicts] == [
        ("broken", "failed: no GPU was found")
    ]


def test_bytes_are_for_one_iteration():
    assert importers.read(OUTPUT).benchmarks[0].bytes == pytest.approx(8 * 64)


@pytest.mark.parametrize(("factor", "status"), [(1.002, 0), (1.3, 1)])
@pytest.mark.parametrize("keep", [dict, aggregates_only])
def test_a_slowdown_fails_whatever_the_unit_and_the_host(gpuperf, edited, factor, status, keep):
    def slower(row):
        return keep(
            row | {"real_time": row["real_time"] * factor * 1e3, "time_unit": "us"} if "manual" in row["name"] else row
        )

    done = gpuperf("compare", OUTPUT, edited(slower, host_name="another runner"))
    assert (done.status, "1 regressed" in done.text) == (status, bool(status))


def test_one_repetition_has_no_spread(gpuperf, edited):
    path = edited(lambda row: row if row.get("repetition_index") == 0 else None)
    assert "It has no spread either" in gpuperf("show", path).text


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"skipped": True, "skip_message": "too small"}, "skipped: too small"),
        ({"real_time": float("nan")}, "the file gives no time for it"),
    ],
)
def test_what_has_no_time(edited, change, reason):
    first, _ = importers.read(edited(lambda row: row | change if "manual" in row["name"] else row)).verdicts
    assert (first.id, first.judgements[0].reason) == (MANUAL, reason)


def test_the_invalid_json_of_old_versions(tmp_path):
    (tmp_path / "r").write_text(OUTPUT.read_text().replace("NaN", "-nan").replace('"b.py"', r'"C:\work\b.exe"'))
    assert importers.read(tmp_path / "r") == importers.read(OUTPUT)


def test_a_bad_file_is_refused_with_its_cause(edited, tmp_path):
    (tmp_path / "cut").write_text(OUTPUT.read_text().rpartition(",\n")[0])
    for path, cause in (
        (tmp_path / "cut", "truncated"),
        (edited(name="a", json_schema_version=2), "version 2 of Google Benchmark's JSON"),
        (edited(lambda row: row | {"time_unit": "min"}, "b"), "time_unit"),
        (edited(lambda row: {key: row[key] for key in row if key != "run_type"}, "d"), "run_type"),
        (edited(lambda row: row | {"real_time": -1}, "c"), "total/64: its real_time is -1"),
    ):
        with pytest.raises(GpuperfError, match=cause):
            importers.read(path)
