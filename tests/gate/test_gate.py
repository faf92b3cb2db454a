"""From a baseline's entry and a measured benchmark to a verdict."""

import pytest
from msgspec.structs import replace

from factories import A100, H100, benchmark, environment, fail_on
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Method, Policy, Workload

OLD = benchmark()


def judge(new, old=OLD, verdicts=None):
    return Gate([old], fail_on(verdicts)).judge(new)


def outcome(*args, **kwargs):
    result = judge(*args, **kwargs)
    return result.verdict, result.fails


def notes(result):
    return {note.code: note.text for note in result.notes}


@pytest.mark.parametrize(
    ("ns", "threshold", "expected"),
    [
        (100_000, 0.03, ("unchanged", False)),
        (101_000, 0.03, ("unchanged", False)),
        (105_000, 0.03, ("regressed", True)),
        (105_000, 0.10, ("unchanged", False)),
        (90_000, 0.03, ("improved", False)),
    ],
)
def test_the_threshold_is_the_smallest_slowdown_that_counts(ns, threshold, expected):
    assert outcome(benchmark(ns=ns, policy=Policy(threshold=threshold))) == expected


@pytest.mark.parametrize("target", [A100, replace(H100, tag="nightly"), replace(H100, backend="host")])
def test_another_model_tag_or_backend_is_never_compared(target):
    assert outcome(benchmark(ns=500_000, target=target)) == ("new", False)


@pytest.mark.parametrize(
    ("changed", "phrase"),
    [
        ({"method": Method("graph", "cold")}, "timer events -> graph"),
        ({"method": Method("events", "warm")}, "cache mode cold -> warm"),
        ({"workload": Workload(parameters={"n": "8"})}, "parameter n"),
        ({"workload": Workload(arguments=("float16[8]",))}, "float16[8]"),
        ({"each_run": {"unheld": "serialised"}}, "launches are serialised"),
    ],
)
def test_another_method_or_workload_is_incomparable_until_the_version_rises(changed, phrase):
    result = judge(benchmark(**changed))
    assert (result.verdict, result.fails, result.comparison) == ("incomparable", True, None)
    assert phrase in result.judgements[0].reason
    assert outcome(benchmark(**changed), verdicts="regressed") == ("incomparable", False)
    assert outcome(benchmark(**changed, version=2)) == ("new", False)


def test_a_lower_version_does_not_start_afresh():
    assert outcome(benchmark(), benchmark(version=2)) == ("incomparable", True)


def test_beginning_to_synchronise_fails_even_where_only_regressions_do():
    result = judge(benchmark(each_run={"unheld": "synchronises"}), verdicts="regressed")
    assert result.fails
    assert "has begun to wait for the GPU" in result.judgements[0].reason


@pytest.mark.parametrize("changed", [{"ns": 200_000}, {"method": Method("events", "warm")}])
def test_a_reference_never_fails(changed):
    assert judge(benchmark(**changed)).fails
    assert not judge(benchmark(**changed, policy=Policy(gate=False, budget_s=1e-6))).fails


def test_fail_on_chooses_the_verdicts():
    assert outcome(benchmark(ns=200_000), verdicts="none") == ("regressed", False)
    assert outcome(benchmark("test_b"), verdicts="new, improved") == ("new", True)


def test_a_budget_has_its_own_verdict():
    result = judge(benchmark(policy=Policy(budget_s=99e-6)))
    assert (result.verdict, result.fails) == ("unchanged", True)
    assert not judge(benchmark(policy=Policy(budget_s=101e-6))).fails


def test_a_driver_change_is_reported_and_excuses_nothing():
    old, new = (environment(versions={"driver": version}) for version in ("570.1", "580.2"))
    result = judge(benchmark(ns=110_000, environment=new), benchmark(environment=old))
    assert result.fails
    assert "driver 570.1 -> 580.2" in notes(result)["versions"]


def test_a_stale_baseline_and_an_impossible_bandwidth_are_flagged():
    assert "stale" in notes(judge(benchmark(ns=40_000)))
    assert "over peak" in notes(judge(benchmark(bytes=1e9, environment=environment(peak_bytes_per_s=3e12))))


def test_a_failed_tests_timing_is_no_baseline():
    assert outcome(benchmark(ns=200_000), benchmark(test_failed=True)) == ("new", False)
