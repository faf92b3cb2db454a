"""The tables of speed-ups, from records alone. Every figure is made up."""

import pytest
from msgspec.structs import replace

import reports
from pytest_gpuperf.gate.evaluate import document, recorded
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.store import format


def test_rows_are_in_the_order_of_the_test_and_a_missing_reference_keeps_its_reason_in_a_file():
    times = {(64, "fused"): 50, (64, "eager"): 100, (128, "fused"): 50, (128, "eager"): 400, (1024, "fused"): 70}
    new = [reports.rival(provider, rows, us * 1000) for (rows, provider), us in times.items()]
    absence = Absence(test="test_k.py::test_norm[eager-1024]", reason="it ran out of memory", out_of_memory=True)
    report = reports.report([], new, absences=[absence])
    [table] = tables(report)
    assert (table.parameters, table.columns) == (("rows",), ("eager", "fused"))
    assert [row.labels for row in table.rows] == [("64",), ("128",), ("1024",)]
    first = table.rows[0].cells[1].speedup
    assert first.value == pytest.approx(2, rel=1e-3)
    assert first.low < first.value < first.high
    assert (table.means[1].speedup, table.means[1].rows) == (pytest.approx(4, rel=1e-3), 2)
    assert table.rows[2].cells[1].time_s == pytest.approx(70e-6, rel=1e-3)
    assert table.notes[0] == "n/a: eager has no time: it ran out of memory"
    assert tables(recorded(format.decode(format.encode(document(report, False)), "file"))) == [table]


def test_times_from_different_timers_give_no_speedup():
    eager = replace(reports.rival("eager", 64), method=Method("wall", "cold"))
    [table] = tables(reports.report([], [eager, reports.rival("fused", 64)]))
    assert table.rows[0].cells[1].speedup is None
    assert "timer wall -> events" in table.notes[0]
