"""The rule: from the runs of one benchmark to its verdict. docs/rule.md states it in prose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from numbers import Real
from operator import attrgetter
from statistics import median
from typing import Literal, NamedTuple

from pytest_gpuperf.records.statistics import Comparison, Resolution, RunSummary, SuiteNoise, TailComparison, Verdict
from pytest_gpuperf.stats._distributions import chi_squared_median, normal_quantile, student_quantile
from pytest_gpuperf.stats._summary import MAD_TO_SD, SHORTEST_S

QUIET_NOISE = 0.0015  # Even on an idle card, memory placement and clocks set processes 0.1 to 0.2% apart.
OWN_JITTER = 0.01  # Up to this, spread is the kernel's own jitter: it averages out and says nothing of the machine.
SPREAD_SHARE = 0.4  # Spread beyond that is interference, which shifts whole processes by about this share of it.
LONE_LAUNCH_NOISE = 0.03  # One launch shows no spread, so this is assumed of it; it fades as 1 / launches.
MEASURED_RUNS = 3  # From so many runs on, a baseline shows what its spread does to a process: no need to assume.


def suite_noise(baseline: Mapping[str, Sequence[RunSummary]]) -> SuiteNoise:
    """Pool what a whole baseline says about its machine. Pass every benchmark in it, selected or not."""
    spreads, noises = [], []
    for name, runs in baseline.items():
        if not runs:
            raise ValueError(f"{name}: the baseline has no runs")
        spreads.append(launch_spread(runs))
        if degrees := len(runs) - 1:
            noises.append(math.sqrt(squares(logs(run.median_s for run in runs)) / _typical_squares(degrees)))
    return SuiteNoise(
        size=len(baseline), spread=median(spreads) if spreads else 0.0, noise=median(noises) if noises else None
    )


def assumed_noise(
    baseline: Sequence[RunSummary], candidate: Sequence[RunSummary], suite: SuiteNoise
) -> tuple[float, float]:
    """The noise to expect of the median and of the 10th percentile, before their own runs are compared."""
    before, after = launch_spread(baseline), launch_spread(candidate)
    if len(baseline) >= MEASURED_RUNS:
        spread = fast_spread = max(after - before, 0.0)
    else:
        spread = max(root_mean_square((before, after)), suite.spread)
        # A benchmark's spread beyond the machine's is mostly delay, which its fast launches escape: it counts half.
        fast_spread = math.sqrt(spread * suite.spread)
    launches = min(run.count for run in (*baseline, *candidate))
    common = math.hypot(QUIET_NOISE, suite.noise or 0.0, LONE_LAUNCH_NOISE / launches)
    return math.hypot(common, _interference(spread)), math.hypot(common, _interference(fast_spread))


def _interference(spread: float) -> float:
    return SPREAD_SHARE * max(spread - OWN_JITTER, 0.0)


def launch_spread(runs: Sequence[RunSummary]) -> float:
    """The spread within a process, without the part that is only the timer's step."""
    total = sum(max(run.spread**2 - (MAD_TO_SD * run.tie_s / max(run.median_s, SHORTEST_S)) ** 2, 0.0) for run in runs)
    return math.sqrt(total / len(runs))


def logs(times_s: Iterable[float]) -> list[float]:
    return [math.log(max(time_s, SHORTEST_S)) for time_s in times_s]


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def squares(values: Sequence[float]) -> float:
    """The sum of squared deviations from the mean."""
    centre = mean(values)
    return sum([(value - centre) ** 2 for value in values])


def root_mean_square(values: Sequence[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values))


@cache
def _typical_squares(degrees: int) -> float:
    """The median of chi-squared. Dividing by it makes the median of many small-sample deviations unbiased."""
    return chi_squared_median(degrees)


STEP_SLACK = 1.01  # Summaries are rounded, and that must not make a change of one step look like more.


def median_blur_s(runs: Sequence[RunSummary]) -> float:
    """With a share p above a half on one step, the median is off by at most p - 1/2 steps.

    `tie_s` is p steps, and the median absolute deviation is at most 1 - p steps.
    """
    return mean([max(STEP_SLACK * run.tie_s - run.spread * run.median_s / MAD_TO_SD, 0.0) for run in runs]) / 2


def edge_blur_s(runs: Sequence[RunSummary]) -> float:
    """An outer percentile can jump a whole step between two runs when only half of their launches tie."""
    return STEP_SLACK * mean([run.tie_s for run in runs])


PASS_RISK = 0.05  # The chance that a slowdown just at the threshold is called unchanged.
FULL_DEGREES = 8  # Five runs a side. Below it Student's t is too wide to use, and assumed noise fills the gap.
TOLERATED_NOISE = 2.0  # Runs that scatter over twice as much as assumed refute the assumption, and it loses weight.
GROSS_CHANGE = math.log(1.4)  # Noise moves the fast launches of one run against one other by less than this.


class Change(NamedTuple):
    before: float
    after: float
    noise: float
    """The standard deviation between processes."""
    down: float
    up: float
    """How far the interval reaches below and above the estimate."""
    doubt: float
    """How far above the estimate the truth may lie, for this benchmark alone, at `PASS_RISK`."""

    @property
    def estimate(self) -> float:
        return self.after - self.before


def between_runs(before: Sequence[float], after: Sequence[float], assumed: float, error: float, risk: float) -> Change:
    """Student's two-sample interval, with `risk` beyond each end.

    Assumed noise stands in for the degrees of freedom that are missing, as far as the runs bear it out, and never
    lowers what they show. `error` is the sampling error of one run. It is known from many launches, so it takes a
    normal quantile; and it is a lower limit, since processes that agree better than that do so by luck.
    """
    degrees = len(before) + len(after) - 2
    measured = math.sqrt((squares(before) + squares(after)) / max(degrees, 1))
    plausible = TOLERATED_NOISE * math.hypot(assumed, error)
    credit = (plausible / max(measured, plausible)) ** 2
    filled = degrees + round(credit * max(FULL_DEGREES - degrees, 0))
    missing = 1 - degrees / filled

    def width(student: float, normal: float) -> float:
        seen, expected = student * measured, math.hypot(student * assumed, normal * error)
        return max(seen, normal * error, math.sqrt((1 - missing) * seen**2 + missing * expected**2))

    scale = math.sqrt(1 / len(before) + 1 / len(after))
    reach = scale * width(critical(filled, risk), _normal(risk))
    doubt = scale * width(critical(filled, PASS_RISK), _normal(PASS_RISK))
    return Change(mean(before), mean(after), width(1, 1), reach, reach, doubt)


def with_pairing(change: Change, before: Sequence[float], after: Sequence[float], error: float, risk: float) -> Change:
    """Narrow `change` to Student's paired interval, where pairing cancels enough to pay for its lost degrees."""
    degrees = len(before) - 1
    if not degrees:
        return change
    measured = math.sqrt(squares([second - first for first, second in zip(before, after, strict=True)]) / degrees / 2)
    reach, doubt = (
        math.sqrt(2 / len(before)) * max(critical(degrees, level) * measured, _normal(level) * error)
        for level in (risk, PASS_RISK)
    )
    if reach >= change.down:
        return change
    return change._replace(noise=max(measured, error), down=reach, up=reach, doubt=doubt)


def with_gross_bound(
    change: Change, before: Sequence[float], after: Sequence[float], pooled: float, risk: float
) -> Change:
    """Narrow `change` where even the candidate's nearest run lies far beyond the baseline's noise.

    The candidate's own scatter plays no part, so an erratic slowdown cannot hide in it.
    """
    noise = max(math.sqrt(squares(before) / max(len(before) - 1, 1)), pooled)
    bound = max(GROSS_CHANGE / math.sqrt(2), _normal(risk) * noise) * math.sqrt(1 / len(before) + 1 / len(after))
    typical = median(before)
    low, high = min(after) - typical - bound, max(after) - typical + bound
    return change._replace(
        down=min(change.down, max(change.estimate - low, 0.0)), up=min(change.up, max(high - change.estimate, 0.0))
    )


@lru_cache(maxsize=1024)
def critical(degrees: int, risk: float) -> float:
    """The value that Student's t exceeds with probability `risk`."""
    return -student_quantile(degrees, risk)


@lru_cache(maxsize=1024)
def _normal(risk: float) -> float:
    return -normal_quantile(risk)


SUITE_RISK = 0.005  # The chance that an unchanged suite fails: half of the 1% promised, as noise is never quite normal.
BLIND_TIMER = math.log(1.9)  # A timer that could hide a doubling cannot vouch that nothing changed.
TAIL_LAUNCHES = 50  # With fewer, the 99th percentile is merely the slowest launch.
OBJECTING_NOISE = 2.0  # Fast launches noisier than this many times the median, as under a power cap, have no say.


class Evidence(NamedTuple):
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
    def timer_is_blind(self) -> bool:
        return self.timer > BLIND_TIMER

    def fast_launches_object(self, threshold: float) -> bool:
        """They are slower and the median is not. Delays hit the median harder, so it is not to be trusted then."""
        limit = math.log1p(threshold)
        steady = self.p10.noise <= OBJECTING_NOISE * self.median.noise
        return steady and self.median.estimate <= limit < self.p10.estimate - self.edge_timer

    @property
    def edge_bias(self) -> float:
        return self.edge_timer + self.margin

    @property
    def reach(self) -> float:
        """The smallest slowdown of every launch that is proved."""
        return min(self.median.down + self.bias, self.p10.down + self.edge_bias)


def weigh(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    margin: float = 0.0,
    paired: bool = False,
) -> Evidence:
    for side, side_runs in (("baseline", baseline), ("candidate", candidate)):
        if not side_runs:
            raise ValueError(f"the {side} has no runs")
    runs = [*baseline, *candidate]
    # Bonferroni: every benchmark, each of the two statistics, and with pairs each of the two intervals.
    risk = SUITE_RISK / (max(suite.size, 1) * 2 * (2 if paired else 1))

    def change(statistic: str, assumed: float, errors: list[float]) -> Change:
        before, after = (logs(map(attrgetter(statistic), side)) for side in (baseline, candidate))
        error = root_mean_square(errors)
        found = between_runs(before, after, assumed, error, risk)
        if paired:
            found = with_pairing(found, before, after, error, risk)
        if statistic == "p10_s":
            found = with_gross_bound(found, before, after, suite.noise or 0.0, risk)
        return found

    assumed, assumed_fast = assumed_noise(baseline, candidate, suite)
    median = change("median_s", assumed, [run.error for run in runs])
    p10 = change("p10_s", assumed_fast, [run.p10_error for run in runs])
    has_tail = all(run.count >= TAIL_LAUNCHES for run in runs)
    p99 = change("p99_s", assumed, [run.p99_error for run in runs]) if has_tail else None
    shorter_s = math.exp(min(median.before, median.after))
    timer, edge_timer = (
        math.log1p((hidden_s(baseline) + hidden_s(candidate)) / shorter_s) for hidden_s in (median_blur_s, edge_blur_s)
    )
    return Evidence(median, p10, p99, timer, edge_timer, math.log1p(margin), len(baseline), len(candidate))


THRESHOLD = 0.03  # Above what quiet cards differ by between processes, and enough below 5% to catch that.
TAIL_THRESHOLD = 0.10  # A percentile that rests on a few launches is several times noisier than the median.

Statistic = Literal["median", "p10", "p99"]


def compare(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = THRESHOLD,
    margin: float = 0.0,
    tail_threshold: float = TAIL_THRESHOLD,
    gate_tail: bool = False,
) -> Comparison:
    """Compare the processes of one benchmark with those of its baseline.

    `margin` is a relative difference that no number of runs removes, such as that between two cards: it widens the
    interval, so that a change within it is never called a regression. With `gate_tail`, a 99th percentile that
    regresses by `tail_threshold` makes the verdict `regressed`; otherwise the tail is only reported.
    """
    check_fractions(threshold=threshold, margin=margin, tail_threshold=tail_threshold)
    return _judge(weigh(baseline, candidate, suite, margin=margin), threshold, tail_threshold, gate_tail)


def compare_paired(
    baseline: Sequence[RunSummary],
    candidate: Sequence[RunSummary],
    suite: SuiteNoise,
    *,
    threshold: float = THRESHOLD,
    tail_threshold: float = TAIL_THRESHOLD,
    gate_tail: bool = False,
) -> Comparison:
    """Like `compare`, for alternating processes on one card: drift that both runs of a pair share cancels."""
    check_fractions(threshold=threshold, tail_threshold=tail_threshold)
    if len(baseline) != len(candidate):
        raise ValueError(f"paired runs must be equally many, got {len(baseline)} and {len(candidate)}")
    return _judge(weigh(baseline, candidate, suite, paired=True), threshold, tail_threshold, gate_tail)


def resolution(runs: Sequence[RunSummary], suite: SuiteNoise) -> Resolution:
    """The noise between these runs of unchanged code, and the smallest threshold that the rule can hold with it."""
    evidence = weigh(runs, runs, suite)
    return Resolution(noise=evidence.median.noise, threshold=_fraction(evidence.reach))


def check_fractions(**fractions: float) -> None:
    for name, value in fractions.items():
        if not isinstance(value, Real) or not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite fraction of zero or more (0.03 is 3%), got {value!r}")


def _judge(evidence: Evidence, threshold: float, tail_threshold: float, gate_tail: bool) -> Comparison:
    verdict, statistic, change = _decide(evidence, threshold)
    tail = None
    if evidence.p99 is not None:
        tail = _judge_tail(evidence.p99, evidence.edge_bias, tail_threshold)
        if gate_tail and tail.verdict is Verdict.REGRESSED and verdict is not Verdict.REGRESSED:
            verdict, statistic, change, threshold = Verdict.REGRESSED, "p99", evidence.p99, tail_threshold
    bias = evidence.bias if statistic == "median" else evidence.edge_bias
    detectable = max(threshold, _fraction(change.down + bias if statistic == "p99" else evidence.reach))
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
        reason=why_inconclusive(evidence, threshold) if verdict is Verdict.INCONCLUSIVE else None,
        baseline_runs=evidence.baseline_runs,
        candidate_runs=evidence.candidate_runs,
        noise=change.noise,
        systematic=_fraction(bias),
        tail=tail,
    )


def _decide(evidence: Evidence, threshold: float) -> tuple[Verdict, Statistic, Change]:
    """The median must pass the threshold; either it or the 10th percentile may supply the proof."""
    median, p10 = evidence.median, evidence.p10
    by_median, by_p10 = _verdict(median, evidence.bias, threshold), _verdict(p10, evidence.edge_bias, threshold)
    moved = _fraction(median.estimate)
    if by_median is Verdict.REGRESSED:
        return by_median, "median", median
    if evidence.fast_launches_object(threshold) or (by_median is Verdict.UNCHANGED and evidence.timer_is_blind):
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
    if _fraction(change.estimate + change.doubt) <= threshold:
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


MOST_RUNS = 30  # Nobody would measure in more processes than this, so it is not suggested.


def why_inconclusive(evidence: Evidence, threshold: float) -> str:
    median, p10 = evidence.median, evidence.p10
    limit = math.log1p(threshold)
    above = median.estimate > limit
    if evidence.timer_is_blind or (above and median.estimate <= evidence.bias):
        if evidence.margin >= evidence.timer:
            return (
                f"the change is within the {math.expm1(evidence.margin):.1%} that the hardware alone can differ by; "
                "measure both versions on one card with `gpuperf ab`"
            )
        return (
            f"the timer's step alone can show or hide a change of {math.expm1(evidence.timer):.1%}; "
            "give each launch more work, so that it spans more steps"
        )
    both = f"the median moved by {math.expm1(median.estimate):+.1%} and the fast launches by "
    both += f"{math.expm1(p10.estimate):+.1%}"
    if evidence.fast_launches_object(threshold) and p10.estimate - median.estimate > limit / 2:
        return f"{both}, as when the baseline was disturbed; measure it again on an idle machine, or use `gpuperf ab`"
    if above and p10.estimate <= limit < median.estimate - p10.estimate:
        cause = f"{both}, as when something delays some launches only"
    elif above:
        cause = f"noise of {median.noise:.1%} between processes could explain the change"
    else:
        cause = f"noise of {median.noise:.1%} between processes could hide a slowdown of {threshold * 100:g}%"
    return f"{cause}; {_remedy(evidence, limit)}"


def _remedy(evidence: Evidence, limit: float) -> str:
    if evidence.baseline_runs < MEASURED_RUNS:
        return "measure in more processes, the baseline too (--gpuperf-runs 5)"
    median = evidence.median
    if median.estimate > limit:
        width, room = median.down, median.estimate - evidence.bias
    else:
        width, room = median.doubt, limit - median.estimate
    # Intervals narrow with the root of the number of runs.
    now = 2 / (1 / evidence.baseline_runs + 1 / evidence.candidate_runs)
    if width**2 * now >= MOST_RUNS * room**2:
        return "use a quieter machine, a higher threshold or `gpuperf ab`"
    runs = max(math.ceil(now * (width / room) ** 2), min(evidence.baseline_runs, evidence.candidate_runs) + 1)
    return f"about {runs} processes on each side should settle it (--gpuperf-runs {runs})"


MAX_CONFIRMATIONS = 4  # With the first run that makes five: against five in the baseline, no noise is assumed.
CLEAR_SHARE = 0.5  # To stop early the interval must start this far up to the change: twice the usual proof.
CLEAR_RUNS = 6  # Runs on both sides together; fewer can agree by luck and make an interval far too narrow.
BEYOND_LUCK = 0.4  # An interval that starts above this needs no such number of runs.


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
    enough_runs = comparison.baseline_runs + comparison.candidate_runs >= CLEAR_RUNS or low > BEYOND_LUCK
    return not (enough_runs and math.log1p(low) >= CLEAR_SHARE * math.log1p(change))
