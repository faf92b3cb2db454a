import numpy as np
import pytest
from msgspec.structs import replace

from factories import benchmark, confirmed, environment, run, state
from pytest_gpuperf.gate.confirm import suspects
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.timing import RETRIES, observations
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.device import Conditions, HostState
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.failure import failure_message

QUIET = 1.0
HOT = Conditions(during=state(throttle_reasons=("software thermal",), sm_clock_mhz=1650))


def controls(factor):
    return {"arithmetic": 1e6 * factor, "memory": 3e4, "host": 5e4} if factor else {}


def gate(factor=QUIET, **options):
    baseline = benchmark(each_run={"controls": controls(factor)}, environment=environment(card="first"))
    return Gate([baseline], frozenset({Verdict.REGRESSED}), **options)


def measured(*runs, card="first", **fields):
    """Each run is its microseconds, and by which factor the arithmetic control slowed."""
    made = tuple(
        run(us * 1000, controls=controls(factor), origin="confirmation" if index else "main", seed=10 + index, **fields)
        for index, (us, factor) in enumerate(runs)
    )
    return benchmark(runs=made, environment=environment(card=card))


def steadily(judge, us, factor, **fields):
    """The verdict after every confirmation, each of which reads the same."""
    first = measured((us, factor), **fields)
    return confirmed(judge, first, lambda *_: first.runs[0])


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize(("us", "stale"), [(95, False), (80, True)])
def test_a_large_improvement_says_that_the_baseline_is_stale(us, stale):
    result = gate().judge(measured((us, QUIET)))
    assert result.verdict is Verdict.IMPROVED
    assert ("stale" in codes(result)) == stale


@pytest.mark.parametrize(
    ("us", "factor", "verdict"),
    [
        (101, 1.2, "unchanged"),
        (104, 1.0, "regressed"),
        (104, 1.04, "inconclusive"),
        (118, 1.2, "inconclusive"),
        (114, 1.04, "regressed"),
        (105, 0.97, "regressed"),
        (100, 0.8, "unchanged"),
        (95, 0.95, "unchanged"),
        (85, 0.95, "improved"),
    ],
)
@pytest.mark.parametrize("card", ["first", "second"])
def test_a_slowdown_is_excused_as_far_as_the_controls_slowed(us, factor, verdict, card):
    assert steadily(gate(), us, factor, card=card).verdict == verdict


def test_a_regression_on_a_slower_machine_is_given_without_the_machines_part():
    comparison = steadily(gate(), 132, 1.1).comparison
    assert comparison.change == pytest.approx(0.2, abs=0.005)
    assert "arithmetic control changed by +10.0%" in comparison.reason


def test_nvml_names_the_cause_and_excuses_nothing():
    assert steadily(gate(), 118, QUIET, conditions=HOT).fails
    result = steadily(gate(), 118, 1.2, conditions=HOT)
    assert "throttling: software thermal" in result.comparison.reason
    assert (result.fails, len(result.benchmark.runs)) == (False, 1 + RETRIES)


def test_a_control_that_either_side_lacks_excuses_nothing():
    older = steadily(gate(None), 118, 1.2)
    assert (older.fails, "no controls" in codes(older)) == (True, True)
    assert steadily(gate(), 118, None).fails


def test_a_control_excuses_nothing_within_its_own_noise():
    old = benchmark()
    runs = (
        replace(each, controls=controls(factor)) for each, factor in zip(old.runs, (0.9, 1, 1, 1, 1.1), strict=True)
    )
    assert steadily(Gate([replace(old, runs=tuple(runs))], {Verdict.REGRESSED}), 106, 1.06).fails


def test_the_fixed_loop_is_the_control_of_the_host_backend():
    def loop(ns):
        return Conditions(host=HostState(reference_ns=ns, waiting=None))

    judge = Gate([benchmark(each_run={"conditions": loop(1000)})], {Verdict.REGRESSED})
    assert [steadily(judge, 120, None, conditions=loop(ns)).fails for ns in (1000, 1200)] == [True, False]


def test_a_slow_spell_that_passes_leaves_the_verdict_to_the_calm_runs():
    result = gate().judge(measured((118, 1.2), (100, QUIET)))
    assert (result.verdict, list(result.set_aside)) == ("unchanged", [0])
    assert not suspects(gate(), [result.benchmark])
    once = measured((118, 1.2), (110, QUIET))
    assert suspects(gate(), [once])
    assert confirmed(gate(), once, lambda *_: once.runs[1]).fails


def test_no_control_turns_a_pass_into_a_failure(monkeypatch):
    monkeypatch.setenv("CI", "true")
    rng, judge, excused = np.random.default_rng(0), gate(), 0
    for _ in range(150):
        count, scatter = rng.integers(1, 8), rng.choice([0.01, 0.1, 0.4])
        times = 100 * np.exp(rng.choice([0, 0.05, 0.3]) + scatter * rng.normal(size=count))
        factors = np.exp(scatter * rng.normal(size=count))
        bare = judge.decide(measured(*((us, None) for us in times))).fails
        controlled = judge.decide(measured(*zip(times, factors.tolist(), strict=True))).fails
        assert bare or not controlled
        excused += bare and not controlled
    assert excused


@pytest.mark.parametrize(
    ("ci", "us", "allow", "fails"),
    [("true", 190, (), True), ("true", 130, (), False), ("true", 190, ["inconclusive"], False), ("0", 190, (), False)],
)
def test_a_pass_in_ci_cannot_hide_a_gross_slowdown(monkeypatch, ci, us, allow, fails):
    monkeypatch.setenv("CI", ci)
    judge = gate(allow=allow)
    result = steadily(judge, us, 2.0)
    assert (result.verdict, result.fails) == ("inconclusive", fails)
    if fails:
        message = failure_message(result, judge.entry_for(result.benchmark), "baseline")
        assert message.startswith("not judged: 100 us -> 1")
        assert ("arithmetic control" in " ".join(message.split()), "accept" in message) == (True, False)


@pytest.mark.parametrize(
    ("gpu_us", "host_us", "processor", "fails_at_a_desk", "fails_in_ci"),
    [
        (50, 5000, 1, True, True),
        (100, 90, 1, False, False),
        (100, 150, 1, False, False),
        (100, 250, 1, True, True),
        (100, 250, 30, False, True),  # the slower processor could account for it, so it is not judged
    ],
)
def test_the_hosts_time_is_gated_once_it_far_exceeds_the_gpus(
    monkeypatch, gpu_us, host_us, processor, fails_at_a_desk, fails_in_ci
):
    def timed(gpu_us, host_us, processor):
        each = {"host": run(host_us * 1000).summary, "controls": {"host": 5e4 * processor}}
        return benchmark(ns=gpu_us * 1000, each_run=each)

    for ci, fails in (("false", fails_at_a_desk), ("true", fails_in_ci)):
        monkeypatch.setenv("CI", ci)
        assert Gate([timed(100, 10, 1)], {Verdict.REGRESSED}).judge(timed(gpu_us, host_us, processor)).fails == fails


def test_a_proved_regression_is_not_measured_again_for_a_noisy_host():
    def timed(gpu_us, *hosts_us):
        origins = ["main", "confirmation", "confirmation"]
        runs = (
            run(gpu_us * 1000, host=run(us * 1000).summary, origin=each)
            for us, each in zip(hosts_us, origins, strict=False)
        )
        return benchmark(runs=tuple(runs))

    judge = Gate([timed(50, 100)], {Verdict.REGRESSED})
    assert suspects(judge, [timed(50, 820, 2091, 150)])
    assert not suspects(judge, [timed(150, 820, 2091, 150)])


def test_runs_made_in_place_are_one_observation():
    runs = [run(300_000), run(100_000), run(200_000), run(origin="extra")]
    assert observations(runs) == [runs[2].summary, runs[3].summary]


@pytest.mark.parametrize(("tail_threshold", "fails"), [(None, False), (0.2, True), (3.0, False)])
def test_the_tail_has_a_verdict_of_its_own(tail_threshold, fails):
    samples_ns = np.array(run(launches=1000).samples_ns) * np.tile([1] * 19 + [2], 50)
    result = gate().judge(benchmark(runs=(run(samples_ns=samples_ns),), policy=Policy(tail_threshold=tail_threshold)))
    assert result.verdict is Verdict.UNCHANGED
    assert result.fails == fails
