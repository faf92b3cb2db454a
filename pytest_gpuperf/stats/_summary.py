"""From the launches of a process to the few figures that the rule reads."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from pytest_gpuperf.records.statistics import RunSummary
from pytest_gpuperf.stats._distributions import mean

SHORTEST_S = 1e-9  # No timer resolves less; it stands in for zero wherever a ratio is taken.
LONGEST_S = 1e18  # Longer than the universe is old; below it, no sum or ratio overflows.
MAD_TO_SD = 1.4826  # Scales a median absolute deviation to the standard deviation of a normal sample.
TIMER_STEPS_S = (1024e-9, 32e-9)  # The steps of CUDA event timers, coarsest first.
WIDEST_STEP_S = 1.5 * TIMER_STEPS_S[0]  # A wider gap between two readings is the kernel's doing, not the timer's.
SAME_READING_S = 1e-13  # Closer values differ only by floating-point rounding.
STEP_SLACK = 1.01  # Summaries are rounded, and that must not make a change of one step look like more.
DITHERED_SHARE = 1 / 8  # Of `tie_s`: what is still allowed for, since starts are only seen to be roughly even.
REACH = 2.0  # An error is half the distance to the quantile two errors away, so a second mode nearby counts in full.
TAIL_REACH = 4.0  # Stray slow launches come in far from normal numbers, so the tail looks twice as far down.
BLOCK_SAMPLES = 100_000  # Runs are summarised in blocks that fit the processor's cache.
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def as_vector(samples_s: ArrayLike, label: str) -> Floats:
    """The samples as a non-empty 1-D array, whose values are not yet checked."""
    try:
        samples = np.asarray(samples_s, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{label}: the samples are not an array of numbers ({error})") from None
    if samples.ndim != 1:
        raise ValueError(f"{label}: expected a 1-D array of launch times for each run, got {samples.ndim}-D")
    if not samples.size:
        raise ValueError(f"{label}: the samples are empty")
    return samples


def all_valid(samples: Floats) -> bool:
    return bool(samples.min() >= 0 and samples.max() <= LONGEST_S)


def checked(samples_s: ArrayLike, label: str) -> Floats:
    """The samples as an array, or a ValueError that starts with `label` and says what is wrong."""
    samples = as_vector(samples_s, label)
    if all_valid(samples):
        return samples
    index = int(np.argmin((samples >= 0) & (samples <= LONGEST_S)))
    value = float(samples[index])
    if math.isfinite(value):
        cause = f"negative ({value:g})" if value < 0 else f"too large ({value:g})"
    else:
        cause = "NaN" if math.isnan(value) else "infinite"
    raise ValueError(f"{label}: sample {index} is {cause}; each must be a duration in seconds")


class SortedRuns:
    """Equally long runs, each sorted, with the extent of every group of tied readings."""

    def __init__(self, runs: Floats, step_s: float | None = None) -> None:
        self.values = np.sort(runs, axis=1)
        self.count = runs.shape[1]
        self._rows = np.arange(len(runs))
        gaps = np.diff(self.values, axis=1) > SAME_READING_S
        ranks = np.arange(self.count, dtype=np.int32)
        self._first = np.zeros(runs.shape, dtype=np.int32)
        self._first[:, 1:] = np.maximum.accumulate(gaps * ranks[1:], axis=1)
        self._above = np.zeros(runs.shape, dtype=np.int32)
        self._above[:, -2::-1] = np.maximum.accumulate(gaps[:, ::-1] * ranks[1:], axis=1)[:, : self.count - 1]

        middle = np.full(len(runs), self.count // 2)
        first, last = self._tied_with(middle)
        self.step_s = np.full(len(runs), step_s) if step_s else self._timer_step(first, last)
        self.tied_share = (last - first) / (self.count - 1) if self.count > 1 else np.ones(len(runs))
        self.median_s = self.quantile(0.5)
        # The standard deviation of one launch's vote on the median's rank: 1/2, or less where launches tie with it.
        below, above = first / self.count, 1 - (last + 1) / self.count
        self.rank_sd = np.where(last > first, np.sqrt(below + above - (above - below) ** 2) / 2, 0.5)

    def quantile(self, share: float | Floats) -> Floats:
        """Parzen's mid-quantile: each group of ties sits at its middle rank, with straight lines between groups.

        When launches fall on two adjacent timer steps the mid-median is their mean, which follows the true time,
        where the plain median jumps by a whole step. A group of ties is never stretched by more than one step.
        """
        position = np.broadcast_to(np.clip(share * self.count - 0.5, 0, self.count - 1), self._rows.shape)
        first, last = self._tied_with(np.rint(position).astype(np.intp))
        centre = (first + last) / 2
        neighbour = np.clip(np.where(position > centre, last + 1, first - 1), 0, self.count - 1)
        neighbour_first, neighbour_last = self._tied_with(neighbour)
        ranks_apart = np.maximum(np.abs((neighbour_first + neighbour_last) / 2 - centre), 1)
        gap = self._at(neighbour) - self._at(first)
        gap = np.where(last > first, np.clip(gap, -self.step_s, self.step_s), gap)
        quantile: Floats = self._at(first) + gap * np.abs(position - centre) / ranks_apart
        return quantile

    def spread(self) -> Floats:
        """The robust standard deviation over the median."""
        deviations = np.sort(np.abs(self.values - self.median_s[:, None]), axis=1)
        middle = (deviations[:, (self.count - 1) // 2] + deviations[:, self.count // 2]) / 2
        spread: Floats = MAD_TO_SD * middle / np.maximum(self.median_s, SHORTEST_S)
        return spread

    def _at(self, ranks: Indices) -> Floats:
        return self.values[self._rows, ranks]

    def _tied_with(self, ranks: Indices) -> tuple[Indices, Indices]:
        first, above = self._first[self._rows, ranks], self._above[self._rows, ranks]
        return first.astype(np.intp), self.count - 1 - above.astype(np.intp)

    def _timer_step(self, first: Indices, last: Indices) -> Floats:
        """The gap from the middle reading to its nearest neighbour, or else a known step that divides it."""
        value = self._at(first)
        below = np.where(first > 0, value - self._at(np.maximum(first - 1, 0)), np.inf)
        above = np.where(last < self.count - 1, self._at(np.minimum(last + 1, self.count - 1)) - value, np.inf)
        gap = np.minimum(below, above)
        known = np.zeros_like(value)
        for step_s in reversed(TIMER_STEPS_S):
            known[np.abs(value - np.rint(value / step_s) * step_s) < SHORTEST_S / 2] = step_s
        return np.where(gap <= WIDEST_STEP_S, gap, known)


def effective_count(runs: Floats, median_s: Floats) -> Floats:
    """How many independent launches each run is worth for estimating its median.

    Only the side of the median on which a launch falls matters. The sides' correlation time is the larger of two
    estimates: from neighbouring launches, which sees short memory, and from batch means, which sees slow drift.
    """
    count = runs.shape[1]
    batches = max(2, round(count ** (1 / 3)))
    size = count // batches
    if size < 2:
        return np.full(len(runs), float(count))
    sides = np.sign(runs - median_s[:, None])
    sides -= sides.mean(axis=1, keepdims=True)
    power = np.maximum(np.einsum("ij,ij->i", sides, sides), 1e-9)
    correlation = np.clip(np.einsum("ij,ij->i", sides[:, 1:], sides[:, :-1]) / power, 0, 1 - 1 / count)
    means = sides[:, : batches * size].reshape(len(runs), batches, size).mean(axis=2)
    time = np.maximum((1 + correlation) / (1 - correlation), size * means.var(axis=1, ddof=1) * count / power)
    effective: Floats = np.maximum(count / time, 1.0)
    return effective


def summarize(
    samples_s: ArrayLike, *, name: str = "samples", step_s: float | None = None, dithered: bool = False
) -> RunSummary:
    """Summarise the launch times of one process, in the order measured. `name` is for error messages.

    Without `step_s`, the timer's step is inferred from the samples. `dithered` is as in `RunSummary`.
    """
    [summary] = _summarize_block(checked(samples_s, name)[None], step_s)
    return replace(summary, dithered=dithered)


def summarize_all(runs: Sequence[tuple[str, ArrayLike]]) -> list[RunSummary]:
    """Summarise many labelled runs, those of equal length together."""
    vectors = [as_vector(samples_s, label) for label, samples_s in runs]
    by_length: dict[int, list[int]] = defaultdict(list)
    for index, vector in enumerate(vectors):
        by_length[vector.size].append(index)
    summaries: dict[int, RunSummary] = {}
    for length, indices in by_length.items():
        rows = max(1, BLOCK_SAMPLES // length)
        for start in range(0, len(indices), rows):
            chosen = indices[start : start + rows]
            block = np.array([vectors[index] for index in chosen])
            if not all_valid(block):
                for index in chosen:
                    checked(vectors[index], runs[index][0])
            summaries.update(zip(chosen, _summarize_block(block), strict=True))
    return [summaries[index] for index in range(len(runs))]


def _summarize_block(block: Floats, step_s: float | None = None) -> list[RunSummary]:
    runs = SortedRuns(block, step_s)
    root_count = np.sqrt(effective_count(block, runs.median_s))
    p99_s = runs.quantile(0.99)
    below_tail_s = runs.quantile(0.99 - TAIL_REACH * math.sqrt(0.99 * 0.01 / runs.count))
    fields = {
        "median_s": _rounded(runs.median_s, digits=6),
        "p10_s": _rounded(runs.quantile(0.1), digits=6),
        "p99_s": _rounded(p99_s, digits=4),
        "spread": _rounded(runs.spread(), digits=3),
        "error": _rounded(_median_error(runs, root_count), digits=2),
        "p10_error": _rounded(_p10_error(runs, root_count), digits=2),
        "p99_error": _rounded(_log_ratio(p99_s, below_tail_s) / REACH, digits=2),
        "tie_s": _rounded(runs.step_s * runs.tied_share, digits=4),
    }
    rows = np.column_stack(list(fields.values())).tolist()
    return [RunSummary(count=runs.count, **dict(zip(fields, row, strict=True))) for row in rows]


def _median_error(runs: SortedRuns, root_count: Floats) -> Floats:
    """From the quantiles on either side (Woodruff's method), or from the far one if a second mode lies there."""
    reach = REACH * runs.rank_sd / root_count
    up = _log_ratio(runs.quantile(0.5 + reach), runs.median_s)
    down = _log_ratio(runs.median_s, runs.quantile(0.5 - reach))
    error: Floats = np.maximum((up + down) / 2, np.abs(up - down)) / REACH
    return error


def _p10_error(runs: SortedRuns, root_count: Floats) -> Floats:
    """From the quantiles one error to either side: two would reach the few very fastest launches, which are erratic."""
    reach = math.sqrt(0.1 * 0.9) / root_count
    return _log_ratio(runs.quantile(0.1 + reach), runs.quantile(0.1 - reach)) / 2


def _log_ratio(larger_s: Floats, smaller_s: Floats) -> Floats:
    ratio: Floats = np.log(np.maximum(larger_s, SHORTEST_S) / np.maximum(smaller_s, SHORTEST_S))
    return np.maximum(ratio, 0.0)


def _rounded(values: Floats, digits: int) -> Floats:
    """To so many significant digits, so that a stored summary is short and gives the same verdict as a fresh one."""
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.maximum(values, 1e-15))))
    rounded: Floats = np.rint(values * scale) / scale
    return rounded


def logs(times_s: Iterable[float]) -> list[float]:
    return [math.log(max(time_s, SHORTEST_S)) for time_s in times_s]


def launch_spread(runs: Sequence[RunSummary]) -> float:
    """The spread within a process, without the part that is only the timer's step."""
    total = sum(max(run.spread**2 - (MAD_TO_SD * run.tie_s / max(run.median_s, SHORTEST_S)) ** 2, 0.0) for run in runs)
    return math.sqrt(total / len(runs))


def median_quantization_s(runs: Sequence[RunSummary]) -> float:
    """How far the timer can put the median off.

    Launches that are not known to be dithered may all start at the same point of the step. With a share p above a half
    on one step, the median is then off by at most p - 1/2 steps. `tie_s` is p steps, and the median absolute deviation
    is at most 1 - p steps.
    """

    def of(run: RunSummary) -> float:
        if run.dithered:
            return DITHERED_SHARE * run.tie_s
        return max(STEP_SLACK * run.tie_s - run.spread * run.median_s / MAD_TO_SD, 0.0) / 2

    return mean([of(run) for run in runs])


def percentile_quantization_s(runs: Sequence[RunSummary]) -> float:
    """An outer percentile can jump a whole step between two runs when only half of their launches tie."""
    return STEP_SLACK * mean([run.tie_s for run in runs])
