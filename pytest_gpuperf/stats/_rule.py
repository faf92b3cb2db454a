"""The rule: from the runs of one benchmark to its verdict. docs/explanation/rule.md states it in prose.

Read it from the top: the constants, the questions that callers ask, the verdict, the estimates behind it, and the
noise behind those. Inside, times are natural logarithms, so that a difference is a relative change.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from operator import attrgetter
from statistics import median
from typing import Any, Literal, NamedTuple

from pytest_gpuperf.records.statistics import (
    Comparison,
    PastNoise,
    Resolution,
    RunSummary,
    SuiteNoise,
    TailComparison,
    Verdict,
)
from pytest_gpuperf.stats._distributions import chi_squared_median, critical, mean, root_mean_square, squares
from pytest_gpuperf.stats._summary import launch_spread, logs, median_quantization_s, percentile_quantization_s


@dataclass(frozen=True)
class Constants:
    """Every number that a verdict depends on."""

    threshold: float = 0.03  # The default: above what quiet GPUs differ by, and enough below 5% to catch that.
    tail_threshold: float = 0.10  # The default for the 99th percentile, which is several times noisier.
    tail_launches: int = 50  # With fewer, the 99th percentile is merely the slowest launch.
    familywise_alpha: float = 0.001  # The chance that an unchanged suite fails.
    non_inferiority_alpha: float = 0.05  # The chance that a slowdown just at the threshold is called unchanged.
    prior_df_target: int = 10  # If the runs and their history give fewer degrees of freedom, the prior adds the rest.
    history_df: int = 32  # The most that history counts for, so that old saves fade: eight saves of five runs.
    spread_share: float = 0.2  # The prior for noise between runs, as a share of the spread within one.
    lone_launch_noise: float = 0.03  # The prior for one launch, which shows no spread; it fades as 1 / launches.
    large_effect: float = math.log(2) / 2  # Halfway to a doubling, or 41%. Noise is taken to stay under it.
    max_confirmations: int = 11  # The most runs that are added to a candidate's first.
    second_run_ratio: float = 1.5  # A doubtful first run gets a second if so many times the threshold can be proved.
    early_stop_ratio: float = 0.75  # To stop confirming early, the interval must start at this share of the change,
    early_stop_runs: int = 6  # with so many runs on both sides together; or it must start above `large_effect`.
    most_suggested_runs: int = 30  # A reason never suggests more runs than this.


RULE = Constants()
MAX_CONFIRMATIONS = RULE.max_confirmations
Statistic = Literal["median", "p10", "p99"]


class Change(NamedTuple):
    """How one statistic moved from the baseline's runs to the candidate's."""

    before: float
    after: float
    noise: float
    """The standard deviation between runs."""
    down: float
    up: float
    """How far the interval reaches below and above the estimate, at the error rate of the whole suite."""
    final_down: float
    """What `down` would be after every confirmation, if the noise stayed as it is."""
    one_sided_margin: float
    """How far above the estimate the truth may lie, for this benchmark alone."""
    quantization: float = 0.0
    """The change that the timer's step alone can show."""
    bias: float = 0.0
    """That and the margin: the part of the interval that no number of runs removes."""

    @property
    def estimate(self) -> float:
        return self.after - self.before

    @property
    def plausible(self) -> float:
        """The largest slowdown that the runs do not rule out."""
        return self.estimate + self.one_sided_margin

    @property
    def low(self) -> float:
        return self.estimate - self.down - self.bias

    @property
    def high(self) -> float:
        return self.estimate + self.up + self.bias


class Estimates(NamedTuple):
    """What two sets of runs show, before any threshold is applied."""

    median: Change
    p10: Change
    p99: Change | None
    baseline_runs: int
    candidate_runs: int

    @property
    def timer_too_coarse(self) -> bool:
        return self.median.quantization > RULE.large_effect

    def p10_disagrees(self, threshold: float) -> bool:
        """The fast launches are slower and the median is not. Delays hit the median harder, so it is in doubt."""
        return self.median.estimate <= math.log1p(threshold) < self.p10.estimate - self.p10.quantization


def compare(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = RULE.threshold,
    margin: float = 0.0,
    tail_threshold: float = RULE.tail_threshold,
    gate_tail: bool = False,
    history: PastNoise | None = None,
) -> Comparison:
    """Compare the runs of one benchmark with those of its baseline.

    `margin` is a relative difference that no number of runs removes, such as that between two GPUs: it widens the
    interval, so that a change within it is never called a regression. With `gate_tail`, a 99th percentile that
    regresses by `tail_threshold` makes the verdict `regressed`; otherwise the tail is only reported. `history` is
    the noise of this benchmark in the saves before the baseline.
    """
    check_fractions(threshold=threshold, margin=margin, tail_threshold=tail_threshold)
    return _judge(_estimate(baseline, candidate, suite, history, margin), threshold, tail_threshold, gate_tail)


def compare_paired(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = RULE.threshold,
    tail_threshold: float = RULE.tail_threshold,
    gate_tail: bool = False,
) -> Comparison:
    """Like `compare`, for alternating runs on one GPU: drift that both runs of a pair share cancels."""
    check_fractions(threshold=threshold, tail_threshold=tail_threshold)
    if len(baseline) != len(candidate):
        raise ValueError(f"paired runs must be equally many, got {len(baseline)} and {len(candidate)}")
    return _judge(_estimate(baseline, candidate, suite, paired=True), threshold, tail_threshold, gate_tail)


def needs_confirmation(comparison: Comparison, done: int) -> bool:
    """Whether to measure in one more process, after `done` such confirmations, and compare again with all runs.

    A regression is final before the last look only with far more proof, so that repeated looks add no false alarms.
    """
    change, low = comparison.change, comparison.low
    if done >= RULE.max_confirmations or change is None or low is None:
        return False
    if comparison.verdict is not Verdict.REGRESSED:
        return comparison.verdict is Verdict.INCONCLUSIVE and comparison.suspect
    runs, proved = comparison.baseline_runs + comparison.candidate_runs, math.log1p(low)
    clear = runs >= RULE.early_stop_runs and proved >= RULE.early_stop_ratio * math.log1p(change)
    return done == 0 or not (clear or proved > RULE.large_effect)


def resolution(runs: Sequence[RunSummary], suite: SuiteNoise) -> Resolution:
    """The noise between these runs of unchanged code, and the smallest threshold that a baseline of them can hold.

    At that threshold one run of unchanged code nearly always passes, and confirmations can prove any larger slowdown.
    """
    found = _estimate(runs, runs[:1], suite).median
    least = max(2 * found.one_sided_margin, found.final_down + found.bias)
    return Resolution(noise=found.noise, threshold=_fraction(least))


def check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not isinstance(value, Real) or not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite fraction of zero or more (0.03 is 3%), got {value!r}")


def _judge(estimates: Estimates, threshold: float, tail_threshold: float, gate_tail: bool) -> Comparison:
    verdict, statistic = _decide(estimates, threshold)
    proofs, tail = [estimates.median, estimates.p10], None
    if p99 := estimates.p99:
        tail = TailComparison(verdict=_verdict(p99, tail_threshold), threshold=float(tail_threshold), **_figures(p99))
        if gate_tail and tail.verdict is Verdict.REGRESSED and verdict is not Verdict.REGRESSED:
            verdict, statistic, threshold, proofs = tail.verdict, "p99", tail_threshold, [p99]
    shown: Change = getattr(estimates, statistic)
    return Comparison(
        verdict=verdict,
        threshold=float(threshold),
        statistic=statistic,
        **_figures(shown),
        detectable=max(float(threshold), _fraction(min(each.down + each.bias for each in proofs))),
        plausible=_fraction(shown.plausible),
        suspect=_is_suspect(proofs, threshold, estimates.candidate_runs),
        reason=_why_inconclusive(estimates, threshold) if verdict is Verdict.INCONCLUSIVE else None,
        baseline_runs=estimates.baseline_runs,
        candidate_runs=estimates.candidate_runs,
        noise=shown.noise,
        systematic=_fraction(shown.bias),
        tail=tail,
    )


def _decide(estimates: Estimates, threshold: float) -> tuple[Verdict, Statistic]:
    """The median must pass the threshold; either it or the 10th percentile may supply the proof."""
    by_median, by_p10 = _verdict(estimates.median, threshold), _verdict(estimates.p10, threshold)
    moved = _fraction(estimates.median.estimate)
    if estimates.p10_disagrees(threshold) or (by_median is Verdict.UNCHANGED and estimates.timer_too_coarse):
        return Verdict.INCONCLUSIVE, "median"
    agree = (by_p10 is Verdict.REGRESSED and moved > threshold) or (by_p10 is Verdict.IMPROVED and moved < -threshold)
    return (by_p10, "p10") if agree and by_p10 is not by_median else (by_median, "median")


def _verdict(change: Change, threshold: float) -> Verdict:
    moved = _fraction(change.estimate)
    if moved > threshold and change.low > 0:
        return Verdict.REGRESSED
    if moved < -threshold and change.high < 0:
        return Verdict.IMPROVED
    if _fraction(change.plausible) <= threshold:
        return Verdict.UNCHANGED
    return Verdict.INCONCLUSIVE


def _is_suspect(proofs: Sequence[Change], threshold: float, runs: int) -> bool:
    """Whether a slowdown beyond the threshold is still plausible, and confirmations could prove one of that size."""
    near = RULE.second_run_ratio * threshold if runs == 1 else 0.0
    provable = any(each.final_down + each.bias < max(each.plausible, near) for each in proofs)
    return provable and _fraction(proofs[0].plausible) > threshold


def _figures(change: Change) -> dict[str, Any]:
    times = {"baseline_s": math.exp(change.before), "candidate_s": math.exp(change.after)}
    return times | {"change": _fraction(change.estimate), "low": _fraction(change.low), "high": _fraction(change.high)}


def _fraction(log_ratio: float) -> float:
    return math.expm1(min(log_ratio, 700.0))  # exp overflows just above 709


def _estimate(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    history: PastNoise | None = None,
    margin: float = 0.0,
    paired: bool = False,
) -> Estimates:
    for side, side_runs in (("baseline", baseline), ("candidate", candidate)):
        if not side_runs:
            raise ValueError(f"the {side} has no runs")
    runs = [*baseline, *candidate]
    alpha = RULE.familywise_alpha / (2 * max(suite.size, 1))  # Bonferroni: every benchmark, and two statistics.
    shorter_s = math.exp(min(mean(logs(run.median_s for run in side)) for side in (baseline, candidate)))

    def change(statistic: Statistic, prior: float, errors: list[float], step_s: float) -> Change:
        before, after = (logs(map(attrgetter(f"{statistic}_s"), side)) for side in (baseline, candidate))
        past = (getattr(history, statistic), history.degrees) if history else (0.0, 0)
        noises = _noise_estimates(before, after, past, prior, paired)
        found = _student(before, after, noises, root_mean_square(errors), alpha)
        if statistic == "p10":
            found = _with_large_effect_bound(found, before, after, suite, alpha)
        quantization = math.log1p(step_s / shorter_s)
        return found._replace(quantization=quantization, bias=quantization + math.log1p(margin))

    prior, p10_prior = _prior_sd(runs, suite)
    middle_s = median_quantization_s(baseline) + median_quantization_s(candidate)
    outer_s = percentile_quantization_s(baseline) + percentile_quantization_s(candidate)
    has_tail = all(run.count >= RULE.tail_launches for run in runs)
    return Estimates(
        median=change("median", prior, [run.error for run in runs], middle_s),
        p10=change("p10", p10_prior, [run.p10_error for run in runs], outer_s),
        p99=change("p99", prior, [run.p99_error for run in runs], outer_s) if has_tail else None,
        baseline_runs=len(baseline),
        candidate_runs=len(candidate),
    )


def _student(
    before: Sequence[float], after: Sequence[float], noises: list[tuple[float, int]], error: float, alpha: float
) -> Change:
    """Student's two-sample interval, from whichever estimate of the noise makes it narrowest.

    `error` is the sampling error of one run. It is a lower limit, since runs that agree better than that do so by luck.
    """

    def width(level: float, more_runs: int = 0) -> tuple[float, float]:
        narrowest = min([(critical(degrees + more_runs, level) * noise, noise) for noise, degrees in noises])
        return max(narrowest, (critical(math.inf, level) * error, error))

    scale, final_scale, to_come = _scales(len(before), len(after))
    half_width, final_half_width = scale * width(alpha)[0], final_scale * width(alpha, to_come)[0]
    one_sided, noise = width(RULE.non_inferiority_alpha)
    return Change(mean(before), mean(after), noise, half_width, half_width, final_half_width, scale * one_sided)


def _with_large_effect_bound(
    change: Change, before: Sequence[float], after: Sequence[float], suite: SuiteNoise, alpha: float
) -> Change:
    """Narrow `change` where even the candidate's nearest run lies far beyond the baseline's noise.

    The candidate's own scatter plays no part, so an erratic slowdown cannot hide in it.
    """
    noise = max(math.sqrt(squares(before) / max(len(before) - 1, 1)), suite.noise or 0.0)
    bound = max(RULE.large_effect / math.sqrt(2), critical(math.inf, alpha) * noise)
    scale, final_scale, _ = _scales(len(before), len(after))
    expected = median(before) + change.estimate
    below, above = expected - min(after), max(after) - expected
    return change._replace(
        down=min(change.down, max(below + scale * bound, 0.0)),
        up=min(change.up, max(above + scale * bound, 0.0)),
        final_down=min(change.final_down, max(below + final_scale * bound, 0.0)),
    )


def _scales(baseline_runs: int, candidate_runs: int) -> tuple[float, float, int]:
    """The standard error of a change for each unit of noise: now, and after the runs to come, and their number."""
    final_runs = max(1 + RULE.max_confirmations, candidate_runs)
    now, final = (math.sqrt(1 / baseline_runs + 1 / runs) for runs in (candidate_runs, final_runs))
    return now, final, final_runs - candidate_runs


def _noise_estimates(
    before: Sequence[float], after: Sequence[float], past: tuple[float, int], prior: float, paired: bool
) -> list[tuple[float, int]]:
    """Standard deviations between runs, each with its degrees of freedom.

    One is from these runs alone. One pools them with their history and the prior, which add degrees of freedom and
    never lower what the runs show. Pairs give a third, without the drift that the two runs of a pair share.
    """
    total, degrees = squares(before) + squares(after), len(before) + len(after) - 2
    measured = math.sqrt(total / max(degrees, 1))
    past_noise, past_degrees = past
    missing = max(RULE.prior_df_target - degrees - past_degrees, 0)
    pooled_degrees = degrees + past_degrees + missing
    pooled = math.sqrt((total + past_degrees * past_noise**2 + missing * prior**2) / pooled_degrees)
    found = [(measured, degrees), (max(measured, pooled), pooled_degrees)]
    if paired:
        differences, pairs = [second - first for first, second in zip(before, after, strict=True)], len(before)
        found.append((math.sqrt(squares(differences) / max(pairs - 1, 1) / 2), pairs - 1))
    return [(noise, degrees) for noise, degrees in found if degrees]


def _prior_sd(runs: Sequence[RunSummary], suite: SuiteNoise) -> tuple[float, float]:
    """The noise to expect of the median and of the 10th percentile, before their own runs are compared."""
    least = max(suite.noise or 0.0, RULE.lone_launch_noise / min(run.count for run in runs))
    spread = max(launch_spread(runs), suite.spread)
    # A benchmark's spread beyond the machine's is mostly delay, which its fast launches escape: it counts half.
    return max(least, RULE.spread_share * spread), max(least, RULE.spread_share * math.sqrt(spread * suite.spread))


def suite_noise(baseline: Mapping[str, Sequence[RunSummary]]) -> SuiteNoise:
    """Pool what a whole baseline says about its machine. Pass every benchmark in it, selected or not."""
    spreads, noises = [], []
    for name, runs in baseline.items():
        if not runs:
            raise ValueError(f"{name}: the baseline has no runs")
        spreads.append(launch_spread(runs))
        if degrees := len(runs) - 1:  # Dividing by chi-squared's median makes the median of these unbiased.
            noises.append(math.sqrt(squares(logs(run.median_s for run in runs)) / chi_squared_median(degrees)))
    return SuiteNoise(
        size=len(baseline), spread=median(spreads) if spreads else 0.0, noise=median(noises) if noises else None
    )


def past_noise(runs: Sequence[RunSummary], earlier: PastNoise | None = None) -> PastNoise | None:
    """Add the scatter within one save to that of the saves before it. Differences between saves play no part."""
    degrees = len(runs) - 1
    if degrees < 1:
        return earlier
    kept = min(earlier.degrees, max(RULE.history_df - degrees, 0)) if earlier else 0

    def pooled(statistic: Statistic) -> float:
        total = squares(logs(map(attrgetter(f"{statistic}_s"), runs))) + kept * getattr(earlier, statistic, 0.0) ** 2
        return float(f"{math.sqrt(total / (kept + degrees)):.3g}")

    return PastNoise(degrees=kept + degrees, median=pooled("median"), p10=pooled("p10"), p99=pooled("p99"))


def _why_inconclusive(estimates: Estimates, threshold: float) -> str:
    found, p10, limit = estimates.median, estimates.p10, math.log1p(threshold)
    above, margin = found.estimate > limit, found.bias - found.quantization
    if estimates.timer_too_coarse or (above and found.estimate <= found.bias):
        if margin >= found.quantization:
            return (
                f"the hardware alone can differ by {math.expm1(margin):.1%}, which is more than this change; "
                "measure both versions on one GPU with `gpuperf ab`"
            )
        return (
            f"the timer's step alone can show or hide a change of {math.expm1(found.quantization):.1%}; "
            "give each launch more work, so that it lasts for more steps of the timer"
        )
    both = (
        f"the median moved by {_fraction(found.estimate):+.1%} and the fast launches by {_fraction(p10.estimate):+.1%}"
    )
    if estimates.p10_disagrees(threshold) and found.plausible <= limit:
        return f"{both}, so the baseline may have been disturbed; save it again on an idle machine, or use `gpuperf ab`"
    if above and p10.estimate <= limit < found.estimate - p10.estimate:
        cause = f"{both}, so something may be delaying only some of the launches"
    elif above:
        cause = f"noise of {found.noise:.2%} between runs could explain the change"
    else:
        cause = f"noise of {found.noise:.2%} between runs could hide a slowdown of {threshold * 100:g}%"
    width, room = (
        (found.down, found.estimate - found.bias) if above else (found.one_sided_margin, limit - max(found.estimate, 0))
    )
    return f"{cause}; {_remedy(estimates.baseline_runs, estimates.candidate_runs, width, room)}"


def _remedy(baseline_runs: int, candidate_runs: int, width: float, room: float) -> str:
    """What would narrow an interval from `width` to `room`. It narrows with the root of the number of runs."""
    if baseline_runs < 3:
        return "measure in more processes, the baseline too (--gpuperf-runs 5)"
    now = 2 / (1 / baseline_runs + 1 / candidate_runs)
    if width**2 * now >= RULE.most_suggested_runs * room**2:
        return "use a quieter machine, a higher threshold or `gpuperf ab`"
    runs = max(math.ceil(now * (width / room) ** 2), min(baseline_runs, candidate_runs) + 1)
    return f"about {runs} runs on each side should settle it (--gpuperf-runs {runs})"
