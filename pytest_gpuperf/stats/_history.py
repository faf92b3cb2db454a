"""Steps and slow drift in a series with one time for each commit. docs/how-to/track-history.md has the method."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from pytest_gpuperf.records.trend import Drift, Step
from pytest_gpuperf.stats._distributions import critical
from pytest_gpuperf.stats._summary import MAD_TO_SD, SHORTEST_S, Floats, checked

QUIET_NOISE = 0.0015  # The least noise believed of a series: even an idle GPU differs so much between processes.
SHORTEST_LEVEL = 2  # One odd point may be a disturbed run; it takes a second to show that a change lasts.
LONE_POINT = 4.0  # Normal noise almost never puts a point so many deviations beyond both of its neighbours.
PENALTY = 3.0  # Times ln(points) and the variance: the modified Schwarz criterion's price for one more level.
SERIES_RISK = 0.01  # The chance of a finding in a flat series, shared among the places where it could be cut.


def change_points(times_s: ArrayLike, *, threshold: float) -> tuple[tuple[Step, ...], Drift | None]:
    """The lasting steps beyond the threshold, in either direction, and the drift that remains without them."""
    series, limit = np.log(np.maximum(checked(times_s, "times"), SHORTEST_S)), math.log1p(threshold)
    if len(series) < 2 * SHORTEST_LEVEL or np.ptp(series) <= limit:
        return (), None
    noise = _noise(series)
    series = _without_lone_points(series, noise)
    penalty = PENALTY * math.log(len(series)) * noise**2
    bounds = _partition(series, penalty)
    parts = np.split(series, bounds[1:-1])
    # A slope has the price of one more level.
    if len(parts) == 1 or _line(series)[1] < sum(map(_squares, parts)) + penalty * (len(parts) - 2):
        return (), _steady_drift(series, limit)
    return _between_levels(parts, bounds, limit)


def _steady_drift(series: Floats, limit: float) -> Drift | None:
    slope, squares = _line(series)
    last = len(series) - 1
    if abs(change := slope * last) <= limit:
        return None
    if abs(slope) * math.sqrt(_squares(np.arange(last + 1.0))) <= _margin(squares, len(series), fitted=2):
        return None
    before_s, after_s = (math.exp(series.mean() + side * change / 2) for side in (-1, 1))
    return Drift(first=0, last=last, before_s=before_s, after_s=after_s, change=math.expm1(change))


def _between_levels(parts: list[Floats], bounds: list[int], limit: float) -> tuple[tuple[Step, ...], Drift | None]:
    levels = np.array([np.median(part) for part in parts])
    margin = _margin(sum(map(_squares, parts)), bounds[-1], fitted=len(parts))

    def proved(change: float, first: int, last: int) -> bool:
        return abs(change) > max(limit, margin * math.sqrt(1 / len(parts[first]) + 1 / len(parts[last])))

    def ends(first: int, last: int) -> dict[str, float]:
        return {"before_s": math.exp(levels[first]), "after_s": math.exp(levels[last])}

    steps, unexplained = [], levels.copy()
    for before, after in pairwise(range(len(parts))):
        change = levels[after] - levels[before]
        if proved(change, before, after) and _is_abrupt(parts[before], parts[after]):
            steps.append(Step(index=bounds[after], change=math.expm1(change), causes=(), **ends(before, after)))
            unexplained[after:] -= change
    # A slowdown counts from the fastest level, so that an earlier gain does not hide it.
    for start in (int(np.argmin(unexplained)), 0):
        if proved(change := unexplained[-1] - unexplained[start], start, -1):
            drift = Drift(first=bounds[start], last=bounds[-1] - 1, change=math.expm1(change), **ends(start, -1))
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


def _margin(squares: float, count: int, fitted: int) -> float:
    """Student's multiple of the deviation that a fit leaves."""
    degrees, places = count - fitted, count - 2 * SHORTEST_LEVEL + 1
    return critical(degrees, SERIES_RISK / places / 2) * max(QUIET_NOISE, math.sqrt(squares / degrees))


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
