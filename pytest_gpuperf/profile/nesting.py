"""Which interval encloses which, for whole columns at once."""

from collections.abc import Sequence

import numpy as np

from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.table import UNKNOWN, Ids, Ints, look_up

Keys = Sequence[Ints]
"""Columns that together name a lane, such as process and thread."""


def parents(start: Ints, end: Ints, lane: Keys) -> Ints:
    """For each interval, the latest earlier one on its lane that holds it. They come sorted by start, longest first."""
    (lanes,) = number_lanes(lane)
    order = np.argsort(lanes, kind="stable")
    found = _last_reaching(end[order], np.arange(len(order)) - 1, end[order])
    result = np.empty(len(order), np.int64)
    result[order] = look_up(order, found)
    return np.where(look_up(lanes, result) == lanes, result, UNKNOWN)


def innermost(start: Ints, end: Ints, lane: Keys, time: Ints, time_lane: Keys) -> Ints:
    """For each time, the last of the sorted intervals on its lane that holds it, ends included."""
    if not len(start) or not len(time):
        return np.full(len(time), UNKNOWN)
    lanes, time_lanes = number_lanes(lane, time_lane)
    order = np.argsort(lanes, kind="stable")
    started = np.searchsorted(start, time, side="right")
    position = np.searchsorted(lanes[order] * (len(order) + 1) + order, time_lanes * (len(order) + 1) + started) - 1
    result: Ints = look_up(order, _last_reaching(end[order], position, time))
    return np.where(look_up(lanes, result) == time_lanes, result, UNKNOWN)


def first_match(keys: Keys, wanted: Keys) -> Ints:
    """For each wanted key, the first row that has it."""
    have, want = number_lanes(keys, wanted)
    first = np.full(max(have.max(initial=0), want.max(initial=0)) + 1, len(have))
    np.minimum.at(first, have, np.arange(len(have)))
    return np.where(first[want] < len(have), first[want], UNKNOWN)


def depths(parent: Ids) -> Ids:
    depth: Ids = (parent != UNKNOWN).astype(np.int32)
    above = parent.copy()
    while len(rows := np.flatnonzero(above != UNKNOWN)):
        depth[rows] += depth[above[rows]]
        above[rows] = above[above[rows]]
    return depth


def number_lanes(*sides: Keys) -> list[Ints]:
    """Small numbers in place of the keys, equal wherever the keys are."""
    numbers = Groups(*map(np.concatenate, zip(*sides, strict=True))).ids
    return np.split(numbers, np.cumsum([len(side[0]) for side in sides])[:-1])


def _last_reaching(ends: Ints, position: Ints, reach: Ints) -> Ints:
    """The last index up to `position` whose end is at least `reach`: up a tree of maxima, then down it."""
    levels = [np.append(ends, [UNKNOWN] * (len(ends) % 2)).astype(np.int64)]
    result = np.full(len(position), UNKNOWN)
    asking = np.flatnonzero(position >= 0)
    node = position[asking]
    while len(asking):
        maxima = levels[-1]
        node = np.where(maxima[node] >= reach[asking], node, node & ~1)
        found = maxima[node] >= reach[asking]
        answered, below = asking[found], node[found]
        for level in reversed(levels[:-1]):
            below = 2 * below + (level[2 * below + 1] >= reach[answered])
        result[answered] = below
        further = ~found & (node >= 2)
        asking, node = asking[further], node[further] // 2 - 1
        above = np.maximum(maxima[::2], maxima[1::2])
        levels.append(np.append(above, UNKNOWN) if len(above) % 2 else above)
    return result
