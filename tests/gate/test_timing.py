import numpy as np
import pytest
from msgspec.structs import replace

from factories import benchmark, environment, run, state
from pytest_gpuperf.gate.confirm import INTERFERENCE_RETRIES, suspects
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.records.statistics import Verdict

SHARED = Conditions(during=state(other_processes=1), idle=state())
QUIET = Conditions(during=state())
HOT = Conditions(during=state(throttle_reasons=("software thermal",), sm_clock_mhz=1650))  # 20% slower
CAPPED = Conditions(during=state(throttle_reasons=("power cap",), sm_clock_mhz=1650))


def gate(conditions=QUIET):
    baseline = benchmark(each_run={"conditions": conditions}, environment=environment(card="first"))
    return Gate([baseline], frozenset({Verdict.REGRESSED}))


def measured(*runs, card="first", **fields):
    """Each run is its microseconds and its conditions."""
    made = tuple(
        run(us * 1000, conditions=conditions, origin="confirmation" if index else "main", seed=10 + index)
        for index, (us, conditions) in enumerate(runs)
    )
    return benchmark(runs=made, environment=environment(card=card), **fields)


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize(("us", "stale"), [(95, False), (80, True)])
def test_a_large_improvement_says_that_the_baseline_is_stale(us, stale):
    result = gate().judge(measured((us, QUIET)))
    assert result.verdict is Verdict.IMPROVED
    assert ("stale" in codes(result)) == stale


@pytest.mark.parametrize(
    ("us", "verdict"), [(101, "unchanged"), (104, "inconclusive"), (110, "regressed"), (85, "improved")]
)
def test_another_card_widens_the_margin(us, verdict):
    result = gate().judge(measured((us, QUIET), card="second"))
    assert result.verdict == verdict
    assert "other card" in codes(result)


def test_what_cards_alone_can_do_points_to_ab_and_costs_no_process():
    result = gate().judge(measured((104, QUIET), card="second"))
    assert "another physical GPU" in result.comparison.reason
    assert "gpuperf ab" in result.comparison.reason
    assert not suspects(gate(), [result.benchmark])
    assert gate().judge(measured((104, QUIET))).fails


@pytest.mark.parametrize(("conditions", "phrase"), [(HOT, "throttling")])
def test_a_lasting_disturbance_is_measured_again_and_ends_inconclusive(conditions, phrase):
    for done in range(INTERFERENCE_RETRIES + 1):
        result = gate().judge(measured(*[(118, conditions)] * (done + 1)))
        assert bool(suspects(gate(), [result.benchmark])) == (done < INTERFERENCE_RETRIES)
    assert result.verdict is Verdict.INCONCLUSIVE
    assert phrase in result.comparison.reason
    assert "measure again" in result.comparison.reason


def test_a_disturbance_that_passes_leaves_the_verdict_to_the_clean_runs():
    result = gate().judge(measured((118, HOT), (100, QUIET)))
    assert result.verdict is Verdict.UNCHANGED
    assert list(result.set_aside) == [0]


def test_the_first_clean_run_of_a_regression_is_itself_confirmed():
    once = gate().judge(measured((118, HOT), (110, QUIET)))
    assert suspects(gate(), [once.benchmark])
    twice = gate().judge(measured((118, HOT), (110, QUIET), (110, QUIET)))
    assert twice.fails
    assert not suspects(gate(), [twice.benchmark])


@pytest.mark.parametrize(("us", "conditions"), [(140, HOT), (250, SHARED)])
def test_a_slowdown_beyond_what_the_disturbance_could_do_fails(us, conditions):
    result = gate().judge(measured((us, conditions), (us, conditions)))
    assert result.fails
    assert not result.set_aside


def test_a_kernel_that_is_always_at_the_power_cap_is_still_gated():
    lower = replace(CAPPED, during=replace(CAPPED.during, sm_clock_mhz=1500))
    assert gate(CAPPED).judge(measured((106, lower))).fails


def test_a_disturbance_that_slowed_nothing_changes_nothing():
    result = gate().judge(measured((100, SHARED)))
    assert result.verdict is Verdict.UNCHANGED
    assert not suspects(gate(), [result.benchmark])


def test_runs_made_in_place_are_one_observation():
    runs = [run(300_000), run(100_000, origin="in place"), run(200_000, origin="in place"), run(origin="extra")]
    assert observations(runs) == [runs[2].summary, runs[3].summary]


@pytest.mark.parametrize(("tail_threshold", "fails"), [(None, False), (0.2, True), (3.0, False)])
def test_the_tail_has_a_verdict_of_its_own(tail_threshold, fails):
    samples_ns = np.array(run(launches=1000).samples_ns) * np.tile([1] * 19 + [2], 50)
    result = gate().judge(benchmark(runs=(run(samples_ns=samples_ns),), policy=Policy(tail_threshold=tail_threshold)))
    assert result.verdict is Verdict.UNCHANGED
    assert result.fails == fails
