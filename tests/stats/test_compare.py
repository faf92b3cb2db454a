"""The rule, on simulated launch times."""

from collections import Counter

import numpy as np
import pytest

from pytest_gpuperf.stats import (
    PastNoise,
    SuiteNoise,
    compare,
    compare_paired,
    compare_suite,
    past_noise,
    resolution,
    speedup,
    suite_noise,
    summarize,
)


def judge(baseline, candidate, **options):
    return compare_suite({"test": baseline}, {"test": candidate}, **options)["test"]


def verdicts(baseline, candidate, **options):
    results = compare_suite(dict(enumerate(baseline)), dict(enumerate(candidate)), **options)
    return Counter(result.verdict for result in results.values())


def summaries(runs):
    return [summarize(run) for run in runs]


@pytest.mark.parametrize("runs", [(1, 1), (2, 2), (5, 1), (1, 5), (5, 5)])
@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "unchanged"), (1.015, "unchanged"), (1.05, "regressed"), (0.9, "improved")]
)
def test_quiet_machine(processes, runs, factor, verdict):
    result = judge(processes(runs[0]), processes(runs[1], 100e-6 * factor))
    assert (result.verdict, result.reason, result.statistic) == (verdict, None, "median")
    assert result.low < factor - 1 < result.high
    assert result.change == pytest.approx(factor - 1, abs=0.01)
    assert (result.baseline_runs, result.candidate_runs, result.detectable) == (*runs, 0.03)


def test_new_and_missing(processes):
    results = compare_suite({"old": processes(2)}, {"fresh": processes(3, 1e-3)})
    old, fresh = results["old"], results["fresh"]
    assert (old.verdict, old.baseline_runs, old.candidate_s, old.change) == ("missing", 2, None, None)
    assert (fresh.verdict, fresh.candidate_runs, fresh.baseline_s) == ("new", 3, None)
    assert (old.baseline_s, fresh.candidate_s) == pytest.approx((1e-4, 1e-3), rel=0.01)


def test_suite_is_the_rule_mapped_and_selection_changes_nothing(processes):
    baseline = {f"t{index}": processes(3, noise=0.003 * index, launches=50 + index % 3) for index in range(12)}
    candidate = {name: processes(2, 106e-6) for name in baseline}
    full = compare_suite(baseline, candidate)
    suite = suite_noise({name: summaries(runs) for name, runs in baseline.items()})
    for name, runs in candidate.items():
        assert full[name] == compare(summaries(baseline[name]), summaries(runs), suite)
        assert full[name] == compare_suite(baseline, {name: runs})[name]


def test_pooled_noise_is_unbiased_even_from_two_runs(processes):
    suite = suite_noise({str(index): summaries(processes(2, noise=0.02, launches=20)) for index in range(400)})
    assert (suite.size, suite.noise) == (400, pytest.approx(0.02, rel=0.15))
    assert suite_noise({"one": summaries(processes(1))}).noise is None


def test_steady_kernels_are_gated_at_one_percent_beside_jittery_ones(processes):
    noises = [0.002] * 150 + [0.04] * 50
    baseline = [processes(5, noise=noise) for noise in noises]
    candidate = [processes(5, 102e-6 if noise < 0.01 else 100e-6, noise) for noise in noises]
    results = list(compare_suite(dict(enumerate(baseline)), dict(enumerate(candidate)), threshold=0.01).values())
    assert np.mean([result.verdict == "regressed" for result in results[:150]]) >= 0.95
    assert not any(result.verdict == "regressed" for result in results[150:])


def test_noisy_unchanged_suites_pass(processes):
    def side():
        return [processes(5, noise=0.04, launches=20) for _ in range(200)]

    assert sum(verdicts(side(), side(), threshold=0.01)["regressed"] > 0 for _ in range(30)) <= 1


def test_every_benchmark_slowing_at_once(processes):
    found = verdicts([processes(1) for _ in range(100)], [processes(1, 106e-6) for _ in range(100)])
    assert found == {"regressed": 100}


def test_inconclusive_says_what_would_settle_it_and_more_runs_do(processes):
    def runs(time_s, repeats):
        return [processes(1, time_s * factor, noise=0)[0] for factor in [0.96, 0.98, 1, 1.02, 1.04] * repeats]

    unsure = judge(runs(100e-6, 1), runs(105e-6, 1))
    assert unsure.verdict == "inconclusive"
    assert unsure.detectable > 0.05
    assert "could explain the change; about 19 runs on each side" in unsure.reason
    assert judge(runs(100e-6, 3), runs(105e-6, 3)).verdict == "regressed"
    assert "could hide a slowdown of 3%" in judge(runs(100e-6, 1), runs(100e-6, 1)).reason
    assert judge(runs(100e-6, 3), runs(100e-6, 3)).verdict == "unchanged"


@pytest.mark.parametrize("runs", [1, 5])
def test_detectable_is_where_the_verdict_turns(processes, runs):
    baseline = processes(runs, noise=0.03, spread=0.05)
    detectable = judge(baseline, baseline).detectable
    assert judge(baseline, [run * (1 + 1.02 * detectable) for run in baseline]).verdict == "regressed"
    assert judge(baseline, [run * (1 + 0.98 * detectable) for run in baseline]).verdict == "inconclusive"


@pytest.mark.parametrize("baseline_runs", [1, 5])
def test_erratic_slowdown_cannot_hide_in_its_own_scatter(processes, baseline_runs):
    candidate = [processes(1, time_s, spread=0.3)[0] for time_s in (300e-6, 2e-3, 20e-3)]
    assert judge(processes(baseline_runs), candidate).verdict == "regressed"


def test_slowdown_far_beyond_great_noise(processes):
    assert judge(processes(5, noise=0.3, spread=0.5), processes(5, 1e-3, noise=0.3, spread=0.5)).verdict == "regressed"


def test_slowdown_of_most_launches_only(rng, processes):
    candidate = [run * np.where(rng.random(400) < 0.6, 2, 1) for run in processes(5, launches=400)]
    baseline = processes(5, launches=400)
    assert judge(baseline[:1], candidate[:1]).verdict in {"inconclusive", "regressed"}
    assert judge(baseline, candidate).verdict == "regressed"


def test_a_disturbed_baseline_does_not_excuse_slower_fast_launches(rng, processes):
    disturbed = processes(1, launches=500)[0] * np.where(rng.random(500) < 0.6, rng.uniform(1.3, 1.6, 500), 1)
    result = judge([disturbed], processes(1, 110e-6, launches=500))
    assert result.verdict == "inconclusive"
    assert "fast launches" in result.reason


def test_margin_is_never_averaged_away(processes):
    baseline = processes(30)
    within = judge(baseline, processes(30, 104e-6), margin=0.05)
    assert (within.verdict, within.systematic) == ("inconclusive", pytest.approx(0.05, abs=1e-3))
    assert "gpuperf ab" in within.reason
    assert judge(baseline, processes(30, 107e-6), margin=0.05).verdict == "regressed"
    assert judge(baseline, processes(30), margin=0.05).verdict == "unchanged"


@pytest.mark.parametrize("runs", [1, 5])
def test_one_timer_step_is_not_a_regression_but_three_are(runs):
    def reading(steps):
        return [np.full(100, steps * 1024e-9)] * runs

    one_step = judge(reading(5), reading(6))
    assert one_step.verdict == "inconclusive"
    assert "timer" in one_step.reason
    assert judge(reading(5), reading(8)).verdict == "regressed"
    same = judge(reading(5), reading(5))
    assert same.verdict == "unchanged"
    assert same.detectable > 0.19


@pytest.mark.parametrize("runs", [1, 5])
def test_median_on_the_edge_of_a_timer_step(stepped, runs):
    def side(time_s):
        return [[stepped(time_s, 400) for _ in range(runs)] for _ in range(50)]

    found = verdicts(side(5.632e-6), side(5.632e-6))
    assert found["unchanged"] >= 40
    assert not found["regressed"]
    assert verdicts(side(5.632e-6), side(7.3e-6)) == {"regressed": 50}


def test_a_timer_that_reads_zero_vouches_for_nothing():
    assert judge([np.zeros(50)], [np.zeros(50)]).verdict == "inconclusive"
    assert judge([np.zeros(50)], [np.full(50, 1e-3)]).verdict == "regressed"


@pytest.mark.parametrize("runs", [1, 5])
@pytest.mark.parametrize("kind", ["two modes", "correlated", "three launches"])
def test_awkward_launches_raise_no_false_alarm_and_hide_no_doubling(rng, correlated, kind, runs):
    def side(time_s):
        shape = (200 * runs, 100)
        factors = {
            "two modes": lambda: rng.choice([1, 1.3], shape) * rng.normal(1, 0.003, shape),
            "correlated": lambda: 1 + 0.03 * correlated(*shape, 0.95),
            "three launches": lambda: rng.normal(1, 0.02, (200 * runs, 3)),
        }[kind]()
        return (time_s * factors).reshape(200, runs, -1)

    assert not verdicts(side(1e-4), side(1e-4))["regressed"]
    assert verdicts(side(1e-4), side(2e-4)) == {"regressed": 200}


@pytest.mark.parametrize("runs", [1, 5])
@pytest.mark.parametrize("every", [10, 20])
def test_growing_tail_is_reported_and_gated_on_request(processes, runs, every):
    baseline, candidate = processes(runs, launches=200), processes(runs, launches=200)
    for run in candidate:
        run[::every] *= 3
    reported = judge(baseline, candidate)
    assert (reported.verdict, reported.tail.verdict) == ("unchanged", "regressed")
    assert reported.tail.change == pytest.approx(2, rel=0.02)
    gated = judge(baseline, candidate, gate_tail=True)
    assert (gated.verdict, gated.statistic, gated.change) == ("regressed", "p99", reported.tail.change)
    assert judge(baseline, candidate, gate_tail=True, tail_threshold=3).verdict == "unchanged"


def test_a_median_that_flips_between_modes_is_no_regression_in_a_suite_of_one(rng):
    def side():
        return [1e-4 * rng.choice([1, 1.3], 100) * rng.normal(1, 0.003, 100)]

    assert sum(judge(side(), side()).verdict == "regressed" for _ in range(300)) <= 3


def test_stray_outliers_are_not_a_growing_tail(rng, processes):
    def side():
        return [[run * np.where(rng.random(200) < 0.01, 5, 1)] for run in processes(200, launches=200)]

    alone = [judge(before, after, gate_tail=True).verdict for before, after in zip(side(), side(), strict=True)]
    assert alone.count("regressed") <= 2
    assert judge(processes(1, launches=20), processes(1, launches=20)).tail is None


def test_pairing_cancels_drift(processes):
    drift = [0.9, 1.0, 1.12, 0.95, 1.05]
    baseline, slower, same = (
        summaries(run * factor for run, factor in zip(processes(5, time_s), drift, strict=True))
        for time_s in (100e-6, 105e-6, 100e-6)
    )
    suite = suite_noise({"test": baseline})
    assert compare(baseline, slower, suite).verdict == "inconclusive"
    assert compare_paired(baseline, slower, suite).verdict == "regressed"
    assert compare_paired(baseline, same, suite).verdict == "unchanged"
    assert compare_paired(baseline, slower[::-1], suite).verdict == "inconclusive"
    with pytest.raises(ValueError, match="equally many, got 5 and 4"):
        compare_paired(baseline, slower[:4], suite)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.002, 0.002, 0.01), (0.04, 0.1, 0.2)])
def test_resolution_grows_with_noise(processes, noise, least, most):
    runs = summaries(processes(10, noise=noise))
    found = resolution(runs, suite_noise({"test": runs}))
    assert found.noise == pytest.approx(np.std(np.log([run.median_s for run in runs]), ddof=1), rel=0.02)
    assert least < found.threshold < most


def test_history_counts_the_scatter_within_each_save_and_not_the_steps_between(processes):
    history = None
    for save in range(30):
        history = past_noise(summaries(processes(5, 1e-4 * 1.1**save, noise=0.01)), history)
    assert (history.degrees, history.median, history.p10) == (32, *[pytest.approx(0.01, rel=0.25)] * 2)
    assert past_noise(summaries(processes(1)), history) == history
    assert past_noise(summaries(processes(1))) is None
    for _ in range(30):
        history = past_noise(summaries(processes(5, noise=0.002)), history)
    assert history.median < 0.003


def test_history_sharpens_the_interval_and_never_overrules_noisier_runs(processes):
    def runs(time_s, noise):
        return summaries(processes(1, time_s * (1 + noise * step), noise=0, spread=0.001)[0] for step in (-1, 0, 1))

    steady = PastNoise(degrees=32, median=0.002, p10=0.002, p99=0.002)
    suite = SuiteNoise(size=200, spread=0.001, noise=0.01)
    baseline, slower = runs(100e-6, 0.002), runs(101.2e-6, 0.002)
    assert compare(baseline, slower, suite, threshold=0.005).verdict == "inconclusive"
    assert compare(baseline, slower, suite, threshold=0.005, history=steady).verdict == "regressed"
    noisy = compare(runs(100e-6, 0.02), runs(104e-6, 0.02), suite, history=steady)
    assert (noisy.verdict, noisy.noise) == ("inconclusive", pytest.approx(0.02, rel=0.05))


def test_history_of_noise_keeps_runs_that_agree_by_luck_from_failing(processes):
    baseline, slower = summaries(processes(5)), summaries(processes(1, 104e-6))
    suite = SuiteNoise(size=200, spread=0.003, noise=0.002)
    noisy = PastNoise(degrees=8, median=0.03, p10=0.03, p99=0.03)
    assert compare(baseline, slower, suite).verdict == "regressed"
    assert compare(baseline, slower, suite, history=noisy).verdict == "inconclusive"


def test_speedup_interval_covers_the_ratio_under_drift(rng, processes):
    def rounds(time_s, drift):
        return [run * factor for run, factor in zip(processes(8, time_s, 0.01, launches=10), drift, strict=True)]

    found = [speedup(rounds(2e-3, drift), rounds(1e-3, drift)) for drift in rng.uniform(0.7, 1.3, (200, 8))]
    assert 0.91 <= np.mean([each.low <= 2 <= each.high for each in found]) <= 0.99
    assert all(1.9 < each.low < each.ratio < each.high < 2.1 for each in found)


def test_speedup_from_one_round_has_no_interval():
    found = speedup([[3e-3]], [[1e-3]])
    assert (found.ratio, found.low, found.high, found.rounds) == (pytest.approx(3), None, None, 1)


@pytest.mark.parametrize("runs", [1, 5])
def test_a_small_change_across_a_rounding_edge_is_no_regression(rng, runs):
    def side(time_s):
        return np.rint(rng.normal(time_s, 30e-9, (50, runs, 200)) / 1024e-9) * 1024e-9

    for before_s in (5.57e-6, 5.61e-6, 5.63e-6):
        assert not verdicts(side(before_s), side(before_s * 1.01))["regressed"]


def test_fast_launches_that_jump_a_step_prove_nothing(stepped):
    found = verdicts([[stepped(5e-6)] for _ in range(50)], [[stepped(5.2e-6)] for _ in range(50)])
    assert not found["regressed"]
