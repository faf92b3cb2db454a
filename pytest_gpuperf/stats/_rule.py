"""The rule: from the runs of one benchmark to its verdict. docs/rule.md states it in prose.

Read it from the top: the constants, the questions that callers ask, the verdict, the estimates behind it, and the
noise behind those. Inside, times are natural logarithms, so that a difference is a relative change.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from operator import attrgetter
from statistics import median
from typing import Literal, NamedTuple

from pytest_gpuperf.records.statistics import Comparison, Resolution, RunSummary, SuiteNoise, TailComparison, Verdict
from pytest_gpuperf.stats._distributions import chi_squared_median, critical, mean, root_mean_square, squares
from pytest_gpuperf.stats._summary import launch_spread, logs, median_quantization_s, percentile_quantization_s


@dataclass(frozen=True)
class Constants:
    """Every number that a verdict depends on."""

    threshold: float = 0.03  # The default: above what quiet GPUs differ by, and enough below 5% to catch that.
    tail_threshold: float = 0.10  # The default for the 99th percentile, which is several times noisier.
    tail_launches: int = 50  # With fewer, the 99th percentile is merely the slowest launch.
    familywise_alpha: float = 0.005  # The chance that an unchanged suite fails.
    non_inferiority_alpha: float = 0.05  # The chance that a slowdown just at the threshold is called unchanged.
    prior_df_target: int = 8  # With fewer degrees of freedom than this, the prior supplies the rest.
    prior_tolerance: float = 2.0  # Runs that scatter over so many times the prior take weight from it.
    quiet_noise: float = 0.0015  # Even on an idle GPU, memory placement and clocks set processes this far apart.
    own_jitter: float = 0.01  # Spread up to this is the kernel's own, and says nothing of the machine.
    spread_share: float = 0.4  # Spread beyond that shifts whole processes by about this share of it.
    lone_launch_noise: float = 0.03  # The prior for one launch, which shows no spread; it fades as 1 / launches.
    measured_runs: int = 3  # From so many runs on, a baseline shows what its spread does to a process.
    large_effect: float = math.log(1.4)  # Noise moves the fast launches of one run against another by less.
    coarse_timer: float = math.log(1.9)  # A timer that could hide this change cannot vouch for `unchanged`.
    p10_noise_limit: float = 2.0  # A 10th percentile so many times noisier than the median has no say.
    max_confirmations: int = 4  # The most runs that are added to a candidate's first.
    early_stop_ratio: float = 0.5  # To stop confirming early, the interval must start at this share of the change.
    early_stop_runs: int = 6  # It also takes so many runs on both sides together, since fewer can agree by luck,
    early_stop_effect: float = 0.4  # unless the interval starts above this.
    most_suggested_runs: int = 30  # A reason never suggests more runs than this.


RULE = Constants()
MAX_CONFIRMATIONS = RULE.max_confirmations
Statistic = Literal["median", "p10", "p99"]


class Change(NamedTuple):
    before: float
    after: float
    noise: float
    """The standard deviation between processes."""
    down: float
    up: float
    """How far the interval reaches below and above the estimate."""
    one_sided_margin: float
    """How far above the estimate the truth may lie, for this benchmark alone, at `non_inferiority_alpha`."""

    @property
    def estimate(self) -> float:
        return self.after - self.before


class Estimates(NamedTuple):
    median: Change
    p10: Change
    p99: Change | None
    timer: float
    edge_timer: float
    """The change that the timer's step alone can show in the median, and in the two outer percentiles."""
    margin: float
    baseline_runs: int
    candidate_runs: int

    @property
    def bias(self) -> float:
        """The part of the interval that no number of runs removes."""
        return self.timer + self.margin

    @property
    def timer_too_coarse(self) -> bool:
        return self.timer > RULE.coarse_timer

    def p10_disagrees(self, threshold: float) -> bool:
        """They are slower and the median is not. Delays hit the median harder, so it is not to be trusted then."""
        limit = math.log1p(threshold)
        steady = self.p10.noise <= RULE.p10_noise_limit * self.median.noise
        return steady and self.median.estimate <= limit < self.p10.estimate - self.edge_timer

    @property
    def edge_bias(self) -> float:
        return self.edge_timer + self.margin

    @property
    def half_width(self) -> float:
        """The smallest slowdown of every launch that is proved."""
        return min(self.median.down + self.bias, self.p10.down + self.edge_bias)


def compare(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = RULE.threshold,
    margin: float = 0.0,
    tail_threshold: float = RULE.tail_threshold,
    gate_tail: bool = False,
) -> Comparison:
    """Compare the processes of one benchmark with those of its baseline.

    `margin` is a relative difference that no number of runs removes, such as that between two cards: it widens the
    interval, so that a change within it is never called a regression. With `gate_tail`, a 99th percentile that
    regresses by `tail_threshold` makes the verdict `regressed`; otherwise the tail is only reported.
    """
    check_fractions(threshold=threshold, margin=margin, tail_threshold=tail_threshold)
    return _judge(_estimate(baseline, candidate, suite, margin=margin), threshold, tail_threshold, gate_tail)


def compare_paired(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = RULE.threshold,
    tail_threshold: float = RULE.tail_threshold,
    gate_tail: bool = False,
) -> Comparison:
    """Like `compare`, for alternating processes on one card: drift that both runs of a pair share cancels."""
    check_fractions(threshold=threshold, tail_threshold=tail_threshold)
    if len(baseline) != len(candidate):
        raise ValueError(f"paired runs must be equally many, got {len(baseline)} and {len(candidate)}")
    return _judge(_estimate(baseline, candidate, suite, paired=True), threshold, tail_threshold, gate_tail)


def needs_confirmation(comparison: Comparison, done: int) -> bool:
    """Whether to measure in one more process, after `done` such confirmations, and compare again with all runs."""
    change, low = comparison.change, comparison.low
    if done >= MAX_CONFIRMATIONS or change is None:
        return False
    if comparison.verdict is Verdict.INCONCLUSIVE:
        return change > max(comparison.threshold, comparison.systematic)
    if comparison.verdict is not Verdict.REGRESSED:
        return False
    if done == 0 or low is None:
        return True
    enough_runs = (
        comparison.baseline_runs + comparison.candidate_runs >= RULE.early_stop_runs or low > RULE.early_stop_effect
    )
    return not (enough_runs and math.log1p(low) >= RULE.early_stop_ratio * math.log1p(change))


def resolution(runs: Sequence[RunSummary], suite: SuiteNoise) -> Resolution:
    """The noise between these runs of unchanged code, and the smallest threshold that the rule can hold with it."""
    estimates = _estimate(runs, runs, suite)
    return Resolution(noise=estimates.median.noise, threshold=_fraction(estimates.half_width))


def check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not isinstance(value, Real) or not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite fraction of zero or more (0.03 is 3%), got {value!r}")


def _judge(estimates: Estimates, threshold: float, tail_threshold: float, gate_tail: bool) -> Comparison:
    verdict, statistic, change = _decide(estimates, threshold)
    tail = None
    if estimates.p99 is not None:
        tail = _judge_tail(estimates.p99, estimates.edge_bias, tail_threshold)
        if gate_tail and tail.verdict is Verdict.REGRESSED and verdict is not Verdict.REGRESSED:
            verdict, statistic, change, threshold = Verdict.REGRESSED, "p99", estimates.p99, tail_threshold
    bias = estimates.bias if statistic == "median" else estimates.edge_bias
    detectable = max(threshold, _fraction(change.down + bias if statistic == "p99" else estimates.half_width))
    return Comparison(
        verdict=verdict,
        threshold=float(threshold),
        statistic=statistic,
        baseline_s=math.exp(change.before),
        candidate_s=math.exp(change.after),
        change=_fraction(change.estimate),
        low=_fraction(change.estimate - change.down - bias),
        high=_fraction(change.estimate + change.up + bias),
        detectable=float(detectable),
        reason=_why_inconclusive(estimates, threshold) if verdict is Verdict.INCONCLUSIVE else None,
        baseline_runs=estimates.baseline_runs,
        candidate_runs=estimates.candidate_runs,
        noise=change.noise,
        systematic=_fraction(bias),
        tail=tail,
    )


def _decide(estimates: Estimates, threshold: float) -> tuple[Verdict, Statistic, Change]:
    """The median must pass the threshold; either it or the 10th percentile may supply the proof."""
    median, p10 = estimates.median, estimates.p10
    by_median, by_p10 = _verdict(median, estimates.bias, threshold), _verdict(p10, estimates.edge_bias, threshold)
    moved = _fraction(median.estimate)
    if by_median is Verdict.REGRESSED:
        return by_median, "median", median
    if estimates.p10_disagrees(threshold) or (by_median is Verdict.UNCHANGED and estimates.timer_too_coarse):
        return Verdict.INCONCLUSIVE, "median", median
    if by_p10 is Verdict.REGRESSED and moved > threshold:
        return by_p10, "p10", p10
    if by_p10 is Verdict.IMPROVED and moved < -threshold and by_median is not Verdict.IMPROVED:
        return by_p10, "p10", p10
    return by_median, "median", median


def _verdict(change: Change, bias: float, threshold: float) -> Verdict:
    moved = _fraction(change.estimate)
    if moved > threshold and change.estimate - change.down - bias > 0:
        return Verdict.REGRESSED
    if moved < -threshold and change.estimate + change.up + bias < 0:
        return Verdict.IMPROVED
    if _fraction(change.estimate + change.one_sided_margin) <= threshold:
        return Verdict.UNCHANGED
    return Verdict.INCONCLUSIVE


def _judge_tail(change: Change, bias: float, threshold: float) -> TailComparison:
    return TailComparison(
        verdict=_verdict(change, bias, threshold),
        baseline_s=math.exp(change.before),
        candidate_s=math.exp(change.after),
        change=_fraction(change.estimate),
        low=_fraction(change.estimate - change.down - bias),
        high=_fraction(change.estimate + change.up + bias),
        threshold=float(threshold),
    )


def _fraction(log_ratio: float) -> float:
    return math.expm1(min(log_ratio, 700.0))  # exp overflows just above 709


def _estimate(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    margin: float = 0.0,
    paired: bool = False,
) -> Estimates:
    for side, side_runs in (("baseline", baseline), ("candidate", candidate)):
        if not side_runs:
            raise ValueError(f"the {side} has no runs")
    runs = [*baseline, *candidate]
    # Bonferroni: every benchmark, each of the two statistics, and with pairs each of the two intervals.
    alpha = RULE.familywise_alpha / (max(suite.size, 1) * 2 * (2 if paired else 1))

    def change(statistic: str, prior: float, errors: list[float]) -> Change:
        before, after = (logs(map(attrgetter(statistic), side)) for side in (baseline, candidate))
        error = root_mean_square(errors)
        found = _between_runs(before, after, prior, error, alpha)
        if paired:
            found = _with_pairing(found, before, after, error, alpha)
        if statistic == "p10_s":
            found = _with_large_effect_bound(found, before, after, suite.noise or 0.0, alpha)
        return found

    prior, p10_prior = _prior_sd(baseline, candidate, suite)
    median = change("median_s", prior, [run.error for run in runs])
    p10 = change("p10_s", p10_prior, [run.p10_error for run in runs])
    has_tail = all(run.count >= RULE.tail_launches for run in runs)
    p99 = change("p99_s", prior, [run.p99_error for run in runs]) if has_tail else None
    shorter_s = math.exp(min(median.before, median.after))
    timer, edge_timer = (
        math.log1p((hidden_s(baseline) + hidden_s(candidate)) / shorter_s)
        for hidden_s in (median_quantization_s, percentile_quantization_s)
    )
    return Estimates(median, p10, p99, timer, edge_timer, math.log1p(margin), len(baseline), len(candidate))


def _between_runs(before: Sequence[float], after: Sequence[float], prior: float, error: float, alpha: float) -> Change:
    """Student's two-sample interval, with `alpha` beyond each end.

    The prior stands in for the degrees of freedom that are missing, as far as the runs bear it out, and never
    lowers what they show. `error` is the sampling error of one run. It is known from many launches, so it takes a
    normal quantile; and it is a lower limit, since processes that agree better than that do so by luck.
    """
    degrees = len(before) + len(after) - 2
    measured = math.sqrt((squares(before) + squares(after)) / max(degrees, 1))
    plausible = RULE.prior_tolerance * math.hypot(prior, error)
    prior_weight = (plausible / max(measured, plausible)) ** 2
    filled = degrees + round(prior_weight * max(RULE.prior_df_target - degrees, 0))
    missing = 1 - degrees / filled

    def width(student: float, normal: float) -> float:
        seen, expected = student * measured, math.hypot(student * prior, normal * error)
        return max(seen, normal * error, math.sqrt((1 - missing) * seen**2 + missing * expected**2))

    scale = math.sqrt(1 / len(before) + 1 / len(after))
    half_width = scale * width(critical(filled, alpha), critical(math.inf, alpha))
    one_sided_margin = scale * width(
        critical(filled, RULE.non_inferiority_alpha), critical(math.inf, RULE.non_inferiority_alpha)
    )
    return Change(mean(before), mean(after), width(1, 1), half_width, half_width, one_sided_margin)


def _with_pairing(
    change: Change, before: Sequence[float], after: Sequence[float], error: float, alpha: float
) -> Change:
    """Narrow `change` to Student's paired interval, where pairing cancels enough to pay for its lost degrees."""
    degrees = len(before) - 1
    if not degrees:
        return change
    measured = math.sqrt(squares([second - first for first, second in zip(before, after, strict=True)]) / degrees / 2)
    half_width, one_sided_margin = (
        math.sqrt(2 / len(before)) * max(critical(degrees, level) * measured, critical(math.inf, level) * error)
        for level in (alpha, RULE.non_inferiority_alpha)
    )
    if half_width >= change.down:
        return change
    return change._replace(
        noise=max(measured, error), down=half_width, up=half_width, one_sided_margin=one_sided_margin
    )


def _with_large_effect_bound(
    change: Change, before: Sequence[float], after: Sequence[float], pooled: float, alpha: float
) -> Change:
    """Narrow `change` where even the candidate's nearest run lies far beyond the baseline's noise.

    The candidate's own scatter plays no part, so an erratic slowdown cannot hide in it.
    """
    noise = max(math.sqrt(squares(before) / max(len(before) - 1, 1)), pooled)
    bound = max(RULE.large_effect / math.sqrt(2), critical(math.inf, alpha) * noise) * math.sqrt(
        1 / len(before) + 1 / len(after)
    )
    typical = median(before)
    low, high = min(after) - typical - bound, max(after) - typical + bound
    return change._replace(
        down=min(change.down, max(change.estimate - low, 0.0)), up=min(change.up, max(high - change.estimate, 0.0))
    )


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


def _prior_sd(
    baseline: Sequence[RunSummary], candidate: Sequence[RunSummary], suite: SuiteNoise
) -> tuple[float, float]:
    """The noise to expect of the median and of the 10th percentile, before their own runs are compared."""
    before, after = launch_spread(baseline), launch_spread(candidate)
    if len(baseline) >= RULE.measured_runs:
        spread = fast_spread = max(after - before, 0.0)
    else:
        spread = max(root_mean_square((before, after)), suite.spread)
        # A benchmark's spread beyond the machine's is mostly delay, which its fast launches escape: it counts half.
        fast_spread = math.sqrt(spread * suite.spread)
    launches = min(run.count for run in (*baseline, *candidate))
    common = math.hypot(RULE.quiet_noise, suite.noise or 0.0, RULE.lone_launch_noise / launches)
    return math.hypot(common, _interference(spread)), math.hypot(common, _interference(fast_spread))


def _interference(spread: float) -> float:
    return RULE.spread_share * max(spread - RULE.own_jitter, 0.0)


def _why_inconclusive(estimates: Estimates, threshold: float) -> str:
    median, p10 = estimates.median, estimates.p10
    limit = math.log1p(threshold)
    above = median.estimate > limit
    if estimates.timer_too_coarse or (above and median.estimate <= estimates.bias):
        if estimates.margin >= estimates.timer:
            return (
                f"the change is within the {math.expm1(estimates.margin):.1%} that the hardware alone can differ by; "
                "measure both versions on one card with `gpuperf ab`"
            )
        return (
            f"the timer's step alone can show or hide a change of {math.expm1(estimates.timer):.1%}; "
            "give each launch more work, so that it spans more steps"
        )
    both = f"the median moved by {math.expm1(median.estimate):+.1%} and the fast launches by "
    both += f"{math.expm1(p10.estimate):+.1%}"
    if estimates.p10_disagrees(threshold) and p10.estimate - median.estimate > limit / 2:
        return f"{both}, as when the baseline was disturbed; measure it again on an idle machine, or use `gpuperf ab`"
    if above and p10.estimate <= limit < median.estimate - p10.estimate:
        cause = f"{both}, as when something delays some launches only"
    elif above:
        cause = f"noise of {median.noise:.1%} between processes could explain the change"
    else:
        cause = f"noise of {median.noise:.1%} between processes could hide a slowdown of {threshold * 100:g}%"
    return f"{cause}; {_remedy(estimates, limit)}"


def _remedy(estimates: Estimates, limit: float) -> str:
    if estimates.baseline_runs < RULE.measured_runs:
        return "measure in more processes, the baseline too (--gpuperf-runs 5)"
    median = estimates.median
    if median.estimate > limit:
        width, room = median.down, median.estimate - estimates.bias
    else:
        width, room = median.one_sided_margin, limit - median.estimate
    # Intervals narrow with the root of the number of runs.
    now = 2 / (1 / estimates.baseline_runs + 1 / estimates.candidate_runs)
    if width**2 * now >= RULE.most_suggested_runs * room**2:
        return "use a quieter machine, a higher threshold or `gpuperf ab`"
    runs = max(math.ceil(now * (width / room) ** 2), min(estimates.baseline_runs, estimates.candidate_runs) + 1)
    return f"about {runs} processes on each side should settle it (--gpuperf-runs {runs})"
