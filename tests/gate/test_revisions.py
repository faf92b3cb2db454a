"""Entries that revision 1 of the timing method saved, against runs of revision 2."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

from factories import benchmark, run, state
from pytest_gpuperf.gate.gate import Gate, parse_fail_on
from pytest_gpuperf.gate.run_checks import check_run
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.store import format

RECORDINGS = sorted((Path(__file__).parents[2] / "benchmarks/results/h200").glob("kernels-*.json.gz"))
NOW = Method("events", "cold", "rested", 2)
CAPPED = {"conditions": Conditions(during=state(throttle_reasons=("power cap",), sm_clock_mhz=1550))}


def judge(old, new, paired=False):
    return Gate([old], parse_fail_on("regressed,incomparable"), paired).judge(new)


@pytest.fixture(scope="module")
def recorded():
    """Each benchmark of the H200, with its four processes as one entry."""
    sides = [format.decode(gzip.decompress(path.read_bytes()), path.name).benchmarks for path in RECORDINGS]
    return [
        replace(found[0], runs=(found[0].runs[0], *(replace(each.runs[0], origin="extra") for each in found[1:])))
        for found in zip(*sides, strict=True)
    ]


def alone(entry, factor):
    """The first launch of each recorded run had a hold to itself and a rested GPU, as every launch has now."""
    runs = (run(factor * each.warmup_ns[0], origin=each.origin) for each in entry.runs)
    return replace(entry, method=NOW, runs=tuple(runs))


def test_no_recorded_entry_calls_the_new_method_a_change(recorded):
    gate = Gate(recorded, parse_fail_on("regressed"))
    assert len(recorded) == 42
    assert {gate.judge(alone(entry, 1)).verdict for entry in recorded} <= {"unchanged", "inconclusive"}


def test_every_recorded_entry_still_fails_a_doubling(recorded):
    gate = Gate(recorded, parse_fail_on("regressed"))
    assert all(gate.judge(alone(entry, 2)).fails for entry in recorded)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("old_ns", "new_ns", "verdict"),
    [
        (5410, 4800, "unchanged"),
        (4800, 5410, "inconclusive"),
        (5410, 8000, "regressed"),
        (5410, 3000, "improved"),
        (200_000, 210_000, "regressed"),
    ],
)
def test_only_a_change_beyond_a_microsecond_counts(old_ns, new_ns, verdict, paired):
    result = judge(benchmark(ns=old_ns), benchmark(ns=new_ns, method=NOW), paired)
    assert result.verdict == verdict
    assert "old method" in {note.code for note in result.notes}


def test_the_margin_holds_with_the_later_revision_as_the_baseline():
    result = judge(benchmark(ns=4800, method=NOW), benchmark(ns=5410))
    assert result.verdict == "inconclusive"
    assert "another release" in result.comparison.reason


def test_one_revision_on_both_sides_has_no_margin():
    assert judge(benchmark(ns=4800, method=NOW), benchmark(ns=5410, method=NOW)).verdict == "regressed"


@pytest.mark.parametrize(("old_ns", "new_ns"), [(2965, 4800), (21_078, 18_400)])
def test_a_cold_graph_gains_the_events_floor_and_loses_the_write_back(old_ns, new_ns):
    old, new = Method("graph", "cold"), Method("graph", "cold", "rested", 2)
    assert judge(benchmark(ns=old_ns, method=old), benchmark(ns=new_ns, method=new)).verdict in (
        "unchanged",
        "inconclusive",
    )


def test_leaving_the_power_cap_is_no_improvement():
    assert judge(benchmark(ns=1_250_000, each_run=CAPPED), benchmark(ns=1_135_000, method=NOW)).verdict == "unchanged"


@pytest.mark.parametrize("unheld", [None, "queue full"])
def test_a_call_that_was_wrongly_taken_to_synchronise_still_gates(unheld):
    old = benchmark(ns=5_000_000, each_run={"unheld": "synchronises"})
    faster, slower = (benchmark(ns=ns, method=NOW, each_run={"unheld": unheld}) for ns in (2_000_000, 6_000_000))
    assert (judge(old, faster).verdict, judge(old, slower).verdict) == ("unchanged", "regressed")


@pytest.mark.parametrize("old", [NOW, Method("events", "cold")])
def test_sustained_load_is_compared_with_nothing_else(old):
    result = judge(benchmark(method=old), benchmark(method=replace(NOW, load="sustained")))
    assert (result.verdict, result.judgements[0].reason) == ("incomparable", "load rested -> sustained")


def test_a_history_starts_a_new_series():
    _, later = trends([benchmark(ns=5410), benchmark(ns=4800, method=NOW)])
    assert later.break_reason == "timing method revision 1 -> 2"


def throttled(result):
    return "throttled" in {note.code for note in result.notes}


def test_of_the_recorded_runs_only_those_that_slowed_down_are_called_throttled(recorded):
    gate = Gate((), frozenset())
    marked = {entry.id.partition("::")[2] for entry in recorded if throttled(gate.judge(entry))}
    assert marked == {f"test_matmul_fp16[8192-{work}]" for work in (100, 101, 105)}


@pytest.mark.parametrize(("ns", "marked"), [(100_000, False), (125_000, True)])
def test_against_a_baseline_throttling_is_named_only_if_the_time_moved(ns, marked):
    assert throttled(judge(benchmark(), benchmark(ns=ns, each_run=CAPPED))) == marked


@pytest.mark.parametrize(("new_ns", "verdict"), [(29_000, "inconclusive"), (400_000, "regressed")])
def test_the_flush_hid_the_hosts_time_for_an_unheld_launch(new_ns, verdict):
    old, new = (replace(benchmark(), runs=(run(ns, unheld="declared"),)) for ns in (21_000, new_ns))
    assert judge(old, replace(new, method=NOW)).verdict == verdict


def test_a_suite_of_short_kernels_is_not_failed_by_the_change_of_method():
    old = benchmark(each_run={"summary": replace(run(2048, noise=0).summary, tie_s=1024e-9)})  # a coarse timer
    result = judge(old, replace(old, method=NOW))
    assert result.verdict == "inconclusive"
    assert "another release of gpuperf" in result.comparison.reason
    assert not list(check_run("baseline", [old], [result]))
