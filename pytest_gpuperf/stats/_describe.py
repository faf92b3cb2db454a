"""Describes the launches of one process: their distribution, their outliers and their warm-up."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pytest_gpuperf.records.statistics import Outliers, Variance, Warmup
from pytest_gpuperf.stats._distributions import binomial_tail, critical
from pytest_gpuperf.stats._summary import MAD_TO_SD, SHORTEST_S, Floats, Indices, SortedRuns, checked, effective_count

MODE_SHARE = 0.1  # A smaller group of launches is a handful of outliers, not a mode.
MODE_LAUNCHES = 10  # Fewer launches form groups by chance.
MODE_SEPARATION = 2.2  # Times the sum of the modes' deviations; halving one mode, even a flat one, gives under 1.4.
MODE_DISTANCE = 0.01  # Modes closer than this share of the median matter to no one.


def variance(samples_s: ArrayLike, *, name: str = "samples") -> Variance:
    """Describe the launch times of one process, in the order measured. `name` is for error messages."""
    samples = checked(samples_s, name)
    run = SortedRuns(samples[None])
    ordered, median_s = run.values[0], float(run.median_s[0])
    # Order statistics, not interpolated: the interval then covers the true median however many readings tie.
    effective = float(effective_count(samples[None], run.median_s)[0])
    degrees = max(effective / 3, 1)  # The correlation is estimated too, which costs most of them.
    reach = critical(degrees, 0.025) * 0.5 / math.sqrt(effective)
    rank = max(0, math.floor(run.count * (0.5 - reach) - 0.5))
    p05_s, p25_s, p75_s, p95_s, p99_s = (float(run.quantile(share)[0]) for share in (0.05, 0.25, 0.75, 0.95, 0.99))
    modes_s = _two_modes(ordered, float(run.step_s[0]))
    return Variance(
        count=run.count,
        median_s=median_s,
        mean_s=float(np.clip(samples.mean(), ordered[0], ordered[-1])),
        min_s=float(ordered[0]),
        max_s=float(ordered[-1]),
        spread=float(run.spread()[0]),
        low_s=min(float(ordered[rank]), median_s),
        high_s=max(float(ordered[-1 - rank]), median_s),
        p05_s=p05_s,
        p25_s=p25_s,
        p75_s=p75_s,
        p95_s=p95_s,
        p99_s=p99_s,
        bimodal=modes_s is not None,
        modes_s=modes_s or (median_s,),
    )


def is_bimodal(samples_s: ArrayLike) -> bool:
    """As in `variance`, without its interval, which needs SciPy."""
    run = SortedRuns(checked(samples_s, "samples")[None])
    return _two_modes(run.values[0], float(run.step_s[0])) is not None


def _two_modes(ordered: Floats, step_s: float) -> tuple[float, float] | None:
    """Split where the groups differ most (Otsu's method), and keep the split if they lie well apart."""
    count = len(ordered)
    smallest = max(MODE_LAUNCHES, math.ceil(MODE_SHARE * count))
    if count < 2 * smallest:
        return None
    logs = np.log(np.maximum(ordered, SHORTEST_S))
    logs = np.clip(logs, logs[smallest // 2], logs[-1 - smallest // 2])  # Outliers must not draw the split to them.
    sizes = np.arange(1, count)
    split = 1 + int(np.argmax(np.cumsum(logs - logs.mean())[:-1] ** 2 / (sizes * (count - sizes))))
    if not smallest <= split <= count - smallest:
        return None
    groups = ordered[:split], ordered[split:]
    fast_s, slow_s = (float(np.median(group)) for group in groups)
    widths_s = sum(
        max(MAD_TO_SD * float(np.median(np.abs(group - centre_s))), step_s / 2)
        for group, centre_s in zip(groups, (fast_s, slow_s), strict=True)
    )
    apart = slow_s - fast_s > max(MODE_SEPARATION * widths_s, MODE_DISTANCE * fast_s)
    return (fast_s, slow_s) if apart else None


FENCE = 3.0  # Tukey's "far out", in interquartile ranges: two normal launches in a million lie beyond it.
NARROWEST_RANGE = 0.002  # Of the median. However tight the rest, a launch within 0.6% of them is no outlier.
BURST_CHANCE = 0.01  # Outliers are clustered if scattered ones would lie so close this rarely.
LOCAL_SHARE = 0.8  # They have a place if this share of them falls in one third of the run.


def outliers(samples_s: ArrayLike, *, name: str = "samples") -> Outliers:
    """Find the outliers among the launch times of one process. `name` is for error messages."""
    samples = checked(samples_s, name)
    run = SortedRuns(samples[None])
    p25_s, p75_s = run.quantile(0.25)[0], run.quantile(0.75)[0]
    reach_s = FENCE * max(p75_s - p25_s, run.step_s[0], NARROWEST_RANGE * run.median_s[0])
    slow, fast = samples > p75_s + reach_s, samples < p25_s - reach_s
    indices = np.flatnonzero(slow | fast)
    return Outliers(
        count=len(indices),
        indices=tuple(indices.tolist()),
        slow=int(slow.sum()),
        fast=int(fast.sum()),
        clustered=_clustered(indices, run.count),
        where=_where(indices, run.count),
    )


def _clustered(indices: Indices, launches: int) -> bool:
    """A binomial test of how many outliers follow the one before within a tenth of the mean gap."""
    if len(indices) < 2:
        return False
    share = len(indices) / launches
    near = max(1, int(0.1 / share))
    close = int((np.diff(indices) <= near).sum())
    return close > 0 and bool(binomial_tail(close, len(indices) - 1, 1 - (1 - share) ** near) < BURST_CHANCE)


def _where(indices: Indices, launches: int) -> Literal["early", "middle", "late", "scattered", "none"]:
    if not len(indices):
        return "none"
    early, middle, late = np.bincount(3 * indices // launches, minlength=3) >= LOCAL_SHARE * len(indices)
    return "early" if early else "middle" if middle else "late" if late else "scattered"


FEWEST_LAUNCHES = 4  # Fewer cannot show that they have settled.
NARROWEST_NOISE = 0.001  # Of the steady time: finer differences are not worth waiting for.
SLACK = 1.5  # Deviations that a launch may differ by without counting as warm-up; noise soon falls back within it.
CLIP = 4.5  # Deviations that one launch counts for at most, so that a later outlier does not extend the warm-up.
EVIDENCE = 2.5  # Summed deviations beyond the slack that make a warm-up: one launch at 4, or several at 2.
DRIFT = 0.01  # A level that moves less than this between the last two quarters is steady enough for a 3% gate.
DRIFT_ERRORS = 4.0  # Standard errors that a drift must exceed; the sampling loop asks many times.
INDEPENDENT_LAUNCHES = 16  # A quarter counts as no more launches than this, since they may be correlated.


def warmup(samples_s: ArrayLike, *, name: str = "samples") -> Warmup:
    """Find the launches before the steady state, which is judged by the second half of the series.

    The series is steady if its second half neither drifts nor holds warm-up that is more than 1% off.
    `name` is for error messages.
    """
    samples = checked(samples_s, name)
    count = len(samples)
    if count < FEWEST_LAUNCHES:
        return Warmup(launches=count, steady=False, direction="none", cost_s=0.0)
    late = SortedRuns(samples[None, count // 2 :])
    level_s = float(late.median_s[0])
    # A reading is a whole step off if it is off at all, so with ties one step is ordinary noise.
    step_s = float(late.step_s[0]) if late.tied_share[0] else 0.0
    finest_s = max(NARROWEST_NOISE * level_s, step_s / SLACK, SHORTEST_S)
    # The range from the 10th to the 90th percentile takes in a second mode; it is 2.56 normal deviations wide.
    width_s = float(late.quantile(0.9)[0] - late.quantile(0.1)[0]) / 2.56
    jitter_s = _jitter(samples)
    deviations = np.clip((samples - level_s) / max(width_s, jitter_s, finest_s), -CLIP, CLIP)

    launches = max(_leading(deviations), _leading(-deviations))
    overrun = samples[count // 2 : launches]
    ends_late = overrun.size > 0 and abs(float(overrun.mean()) - level_s) > DRIFT * level_s
    steady = not ends_late and not _drifts(samples, level_s, max(jitter_s, finest_s))
    if not steady:
        launches, level_s = count, float(np.median(samples[-(count // 4) :]))
    cost_s = float((samples[:launches] - level_s).sum())
    return Warmup(
        launches=launches,
        steady=steady,
        direction="none" if not launches else "slow" if cost_s > 0 else "fast",
        cost_s=cost_s,
    )


def _jitter(samples: Floats) -> float:
    """The standard deviation of a launch, from successive differences, which a trend hardly touches."""
    return MAD_TO_SD * float(np.median(np.abs(np.diff(samples)))) / math.sqrt(2)


def _leading(deviations: Floats) -> int:
    """The length of the opening stretch that lies above the steady level: where Page's cumulative sum peaks."""
    sums = np.cumsum(deviations - SLACK)
    peak = int(np.argmax(sums))
    return peak + 1 if sums[peak] > EVIDENCE else 0


def _drifts(samples: Floats, level_s: float, jitter_s: float) -> bool:
    size = len(samples) // 4
    quarters = np.sort(samples[-2 * size :].reshape(2, size), axis=1)
    # Means of each quarter without its extremes: unlike medians, they do not jump between two modes.
    kept = quarters[:, size // 8 : size - size // 8]
    noise_s = max(jitter_s, math.sqrt(float(kept.var(axis=1).mean())))
    error_s = noise_s * math.sqrt(2 / min(size, INDEPENDENT_LAUNCHES))
    return abs(float(kept[1].mean() - kept[0].mean())) > max(DRIFT * level_s, DRIFT_ERRORS * error_s)
