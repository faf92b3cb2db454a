"""The tables of speed-ups, from records alone. Every figure is made up."""

import re

import pytest
from msgspec.structs import replace

import reports
from factories import A100, environment, run
from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.confirm import suspects
from pytest_gpuperf.gate.evaluate import document, recorded
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Method, Policy
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.report.contents import overview
from pytest_gpuperf.report.speedup_text import speedup_table
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.summary import closing_lines, summary
from pytest_gpuperf.store import format


def test_rows_are_in_the_order_of_the_test_and_a_missing_reference_keeps_its_reason_in_a_file():
    times = {(64, "fused"): 50, (64, "eager"): 100, (128, "fused"): 50, (128, "eager"): 400, (1024, "fused"): 70}
    new = [reports.rival(provider, rows, us * 1000) for (rows, provider), us in times.items()]
    absence = Absence(test="test_k.py::test_norm[eager-1024]", reason="it ran out of memory", kind="out of memory")
    report = reports.report([], new, absences=[absence])
    [table] = tables(report)
    assert (table.parameters, table.columns) == (("rows",), ("eager", "fused"))
    assert [row.labels for row in table.rows] == [("64",), ("128",), ("1024",)]
    first = table.rows[0].cells[1].speedup
    assert first.value == pytest.approx(2, rel=1e-3)
    assert first.low < first.value < first.high
    assert table.mean(1) == "4.00x (2 of 3)"
    assert table.rows[2].cells[1].time_s == pytest.approx(70e-6, rel=1e-3)
    assert table.notes[0] == "n/a: eager has no time: it ran out of memory"
    assert tables(recorded(format.decode(format.encode(document(report, False)), "file"))) == [table]


def test_times_from_different_timers_give_no_speedup():
    eager = replace(reports.rival("eager", 64), method=Method("wall", "cold"))
    [table] = tables(reports.report([], [eager, reports.rival("fused", 64)]))
    assert table.rows[0].cells[1].speedup is None
    assert "timer wall -> events" in table.notes[0]


@pytest.mark.parametrize("rivals", [0, 1, 2, 5])
def test_the_terminal_has_memory_beside_time_within_100_columns(rivals):
    names = ["eager", *(f"implementation_number_{number}" for number in range(rivals))]
    footprint = Footprint(peak_bytes=123 << 20)
    new = [reports.rival(name, rows, 123_456, footprint=footprint) for name in names for rows in (64, 10**20)]
    [table] = tables(reports.report([], new))
    text = speedup_table(table)
    assert text.count("1.00x [") == 2 * rivals
    assert len(re.findall(r"123\.\d us,? +123 MiB", text)) >= len(new)
    for whole in (summary(reports.report([], new)), overview(new)):
        assert text in whole
        assert re.search(r"benchmark +time +memory +spread", whole)
        assert max(map(len, whole.splitlines())) <= 100


def test_a_failure_on_memory_reads_as_one():
    report = reports.report([reports.with_memory("a", 100)], [reports.with_memory("a", 200)])
    assert re.search(r"200 MiB .* MEMORY\n +REGRESSED\n", summary(report))
    assert closing_lines(report) == ["Against baseline: 1 memory regressed"]


def slower(factor):
    return {"controls": {"memory": 1000.0 * factor}}


@pytest.mark.parametrize(
    ("fused", "verdict", "fails"),
    [
        ({"ns": 45_000}, "unchanged", False),
        ({"ns": 50_000}, "inconclusive", False),
        ({"ns": 51_000}, "regressed", True),  # within a regression's threshold, which is no allowance here
        ({"ns": 51_000, "environment": environment(card="b"), "each_run": slower(1.03)}, "inconclusive", False),
        ({"ns": 1_000, "each_run": {"idle": True}}, "incomparable", True),
        ({"ns": 1_000, "method": Method("events", "warm")}, "incomparable", True),
        ({"ns": 1_000, "target": A100}, "missing", True),
    ],
)
def test_only_a_like_measurement_shows_a_required_speedup(fused, verdict, fails):
    eager = reports.rival("eager", 64, processes=5, environment=environment(card="a"), each_run=slower(1))
    new = reports.rival("fused", 64, processes=5, policy=Policy(min_speedup=2), **fused)
    results = reports.with_speedups(new, eager)
    found = speedups.judgement_of(results[0])
    assert (found.verdict, found.fails, results[1].fails) == (verdict, fails, False)


def test_a_speedup_over_a_throttled_reference_is_measured_again():
    eager = reports.rival("eager", 64, 200_000, each_run=slower(2))
    usual = {"each_run": slower(1), "policy": Policy(min_speedup=1.5)}
    pair, gate = [reports.rival("fused", 64, **usual), eager], Gate((), frozenset())
    while wanted := suspects(gate, pair):
        assert len(wanted) == 2
        more = run(100_000, seed=len(pair[0].runs), origin="confirmation")
        pair = [replace(each, runs=(*each.runs, more)) for each in pair]
    assert reports.with_speedups(*pair)[0].fails
