"""Steps and slow drift in a series with one time for each commit. docs/how-to/track-history.md has the method."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from pytest_gpuperf.records.statistics import Drift, Step
from pytest_gpuperf.stats._distributions import critical
from pytest_gpuperf.stats._summary import MAD_TO_SD, SHORTEST_S, Floats, checked

QUIET_NOISE = 0.0015  # The least noise believed of a series: even an idle GPU differs so much between processes.
SHORTEST_LEVEL = 2  # One odd point may be a disturbed run; it takes a second to show that a change lasts.
LONE_POINT = 4.0  # Normal noise almost never puts a point so many deviations beyond both of its neighbours.
PENALTY = 3.0  # Times ln(points) and the variance: the modified Schwarz criterion's price for one more level.
RECENT_POINTS = 10  # These stand for the level that the last point is held against.
SERIES_RISK = 0.01  # The chance of a finding in a flat series, shared among the places where it could be cut.


def change_points(times_s: ArrayLike, *, threshold: float, noise: float = 0.0) -> tuple[tuple[Step, ...], Drift | None]:
    """Return the lasting steps beyond the threshold, in either direction, and the drift that remains without them.

    `noise` is the relative deviation that each point is known to have, as from the processes behind it.
    """
    series, limit = np.log(np.maximum(checked(times_s, "times"), SHORTEST_S)), math.log1p(threshold)
    if len(series) < 2 * SHORTEST_LEVEL or np.ptp(series) <= limit:
        return (), None
    known, noise = max(noise, QUIET_NOISE), max(noise, _noise(series))
    series = _without_lone_points(series, noise)
    penalty = PENALTY * math.log(len(series)) * noise**2
    bounds = _partition(series, penalty)
    parts = np.split(series, bounds[1:-1])
    # A slope has the price of one more level.
    if len(parts) == 1 or _line(series)[1] < sum(map(_squares, parts)) + penalty * (len(parts) - 2):
        return (), _steady_drift(series, limit, known)
    return _between_levels(parts, bounds, limit, known)


def latest_change(times_s: ArrayLike, *, threshold: float, noise: float = 0.0) -> Step | None:
    """Return the change at the last point, if that lies far from both the point and the level before it."""
    series = np.log(np.maximum(checked(times_s, "times"), SHORTEST_S))
    if len(series) < SHORTEST_LEVEL:
        return None
    earlier = series[-1 - RECENT_POINTS : -1]
    level = float(np.median(earlier))
    margin = LONE_POINT * max(noise, _noise(earlier) if len(earlier) > SHORTEST_LEVEL else QUIET_NOISE)
    changes = (series[-1] - level, series[-1] - earlier[-1])
    if changes[0] * changes[1] < 0 or min(map(abs, changes)) <= max(math.log1p(threshold), margin):
        return None
    return _step(len(series) - 1, level, series[-1], margin)


def _step(index: int, before: float, after: float, margin: float) -> Step:
    change, low, high = (math.expm1(after - before + side * margin) for side in (0, -1, 1))
    return Step(index=index, before_s=math.exp(before), after_s=math.exp(after), change=change, low=low, high=high)


def _steady_drift(series: Floats, limit: float, noise: float) -> Drift | None:
    slope, squares = _line(series)
    last = len(series) - 1
    if abs(change := slope * last) <= limit:
        return None
    if abs(slope) * math.sqrt(_squares(np.arange(last + 1.0))) <= _margin(squares, len(series), 2, noise):
        return None
    before_s, after_s = (math.exp(series.mean() + side * change / 2) for side in (-1, 1))
    return Drift(first=0, last=last, before_s=before_s, after_s=after_s, change=math.expm1(change))


def _between_levels(
    parts: list[Floats], bounds: list[int], limit: float, noise: float
) -> tuple[tuple[Step, ...], Drift | None]:
    levels = np.array([np.median(part) for part in parts])
    margin = _margin(sum(map(_squares, parts)), bounds[-1], len(parts), noise)

    def doubt(first: int, last: int) -> float:
        return margin * math.sqrt(1 / len(parts[first]) + 1 / len(parts[last]))

    steps, unexplained = [], levels.copy()
    for before, after in pairwise(range(len(parts))):
        change = levels[after] - levels[before]
        if abs(change) > max(limit, doubt(before, after)) and _is_abrupt(parts[before], parts[after]):
            steps.append(_step(bounds[after], levels[before], levels[after], doubt(before, after)))
            unexplained[after:] -= change
    # A slowdown counts from the fastest level, so that an earlier gain does not hide it.
    for start in (int(np.argmin(unexplained)), 0):
        if abs(change := unexplained[-1] - unexplained[start]) > max(limit, doubt(start, -1)):
            ends = {"before_s": math.exp(levels[start]), "after_s": math.exp(levels[-1])}
            drift = Drift(first=bounds[start], last=bounds[-1] - 1, change=math.expm1(change), **ends)
            return tuple(steps), drift
    return tuple(steps), None


def _noise(series: Floats) -> float:
    """From the moves between neighbours, of which a step or a lone point spoils only one or two."""
    moves = np.diff(series)
    return max(QUIET_NOISE, MAD_TO_SD * float(np.median(np.abs(moves - np.median(moves)))) / math.sqrt(2))


def _without_lone_points(series: Floats, noise: float) -> Floats:
    slope = np.median(np.diff(series))  # the two ends of a steady climb are not lone
    padded = np.concatenate(([series[1] - slope], series, [series[-2] + slope]))
    local = np.median([padded[:-2], series, padded[2:]], axis=0)
    local[[0, -1]] = local[1] - slope, local[-2] + slope
    return np.where(np.abs(series - local) > LONE_POINT * noise, local, series)


def _partition(series: Floats, penalty: float) -> list[int]:
    """The bounds of the levels with the least squared error plus a penalty for each: optimal partitioning."""
    sums = np.concatenate(([0.0], np.cumsum(series - series.mean())))
    cost, previous = np.full(len(sums), np.inf), np.zeros(len(sums), dtype=int)
    cost[0] = 0.0
    for end in range(SHORTEST_LEVEL, len(sums)):
        starts = np.arange(end - SHORTEST_LEVEL + 1)
        totals = cost[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts)
        previous[end] = np.argmin(totals)
        cost[end] = totals[previous[end]] + penalty
    bounds = [len(series)]
    while bounds[-1]:
        bounds.append(int(previous[bounds[-1]]))
    return bounds[::-1]


def _margin(squares: float, count: int, fitted: int, noise: float) -> float:
    """Student's multiple of the deviation that a fit leaves."""
    degrees, places = count - fitted, count - 2 * SHORTEST_LEVEL + 1
    return critical(degrees, SERIES_RISK / places / 2) * max(noise, math.sqrt(squares / degrees))


def _is_abrupt(before: Floats, after: Floats) -> bool:
    """Two levels fit better than one slope does."""
    return _squares(before) + _squares(after) < _line(np.concatenate((before, after)))[1]


def _line(values: Floats) -> tuple[float, float]:
    """The slope of the straight line through them, and the squared error that it leaves."""
    places = np.arange(len(values)) - (len(values) - 1) / 2
    slope = float(places @ values / (places @ places))
    return slope, _squares(values - slope * places)


def _squares(values: Floats) -> float:
    return float(np.var(values)) * len(values)
