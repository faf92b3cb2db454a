"""What the timing method and the GPU's clocks do to a comparison."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

from factories import benchmark, fail_on, state
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.store import format

RECORDINGS = sorted((Path(__file__).parents[2] / "benchmarks/results/h200").glob("kernels-*.json.gz"))
NOW = Method("events", "cold", "rested", 2)
CAPPED = {"conditions": Conditions(during=state(throttle_reasons=("power cap",), sm_clock_mhz=1550))}


def judge(old, new, paired=False):
    return Gate([old], fail_on(), paired).judge(new)


@pytest.fixture(scope="module")
def recorded():
    """Each benchmark of the H200, with its four processes as one entry."""
    sides = [format.decode(gzip.decompress(path.read_bytes()), path.name).benchmarks for path in RECORDINGS]
    return [
        replace(found[0], runs=(found[0].runs[0], *(replace(each.runs[0], origin="extra") for each in found[1:])))
        for found in zip(*sides, strict=True)
    ]


def test_sustained_load_is_compared_with_nothing_else():
    result = judge(benchmark(method=NOW), benchmark(method=replace(NOW, load="sustained")))
    assert (result.verdict, result.judgements[0].reason) == ("incomparable", "load rested -> sustained")


def test_another_revision_is_incomparable_and_says_what_to_do():
    result = judge(benchmark(), benchmark(method=NOW))
    assert (result.verdict, result.fails) == ("incomparable", True)
    assert "Save the baseline again, or run `gpuperf refresh`" in result.judgements[0].reason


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
