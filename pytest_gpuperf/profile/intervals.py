"""Intervals of integer nanoseconds, whole columns at once: which instants they hold, and which encloses which."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, look_up

Keys = Sequence[Ints]
"""Columns that together name a lane, such as process and thread."""


@dataclass(frozen=True, eq=False)
class Intervals:
    """In order, none empty, and no two touching."""

    starts: Ints
    ends: Ints

    @classmethod
    def union(cls, starts: Ints, ends: Ints) -> Self:
        lasting = np.flatnonzero(ends > starts)
        order = lasting[np.argsort(starts[lasting], kind="stable")]
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        opens = np.ones(len(starts), np.bool_)
        opens[1:] = starts[1:] > reach[:-1]
        return cls(starts[opens], reach[np.roll(opens, -1)])

    @classmethod
    def at_least(cls, depth: int, starts: Ints, ends: Ints) -> Self:
        """The instants that `depth` or more of the intervals hold."""
        # From the nth start to the (n - depth + 1)th end, `depth` more have begun than have ended.
        return cls.union(np.sort(starts)[depth - 1 :], np.sort(ends)[: max(0, len(ends) - depth + 1)])

    @property
    def length_ns(self) -> int:
        return int((self.ends - self.starts).sum())

    def covered_ns(self, starts: Ints, ends: Ints) -> Ints:
        """How much of each window lies in the set."""
        return self._before(np.maximum(starts, ends)) - self._before(starts)

    def shared_ns(self, other: "Intervals") -> int:
        return int(self.covered_ns(other.starts, other.ends).sum())

    def holds(self, times: Ints) -> Flags:
        return np.searchsorted(self.starts, times, "right") > np.searchsorted(self.ends, times, "right")

    def _before(self, times: Ints) -> Ints:
        begun = np.searchsorted(self.starts, times, "right")
        sums = np.concatenate(([0], np.cumsum(self.ends - self.starts)))
        still_to_run = np.concatenate(([0], self.ends))[begun] - times
        before: Ints = sums[begun] - np.where(begun > 0, still_to_run.clip(0), 0)
        return before


def deepest(starts: Ints, ends: Ints) -> int:
    """The most intervals that hold one instant."""
    starts = np.sort(starts)
    return int((np.arange(1, len(starts) + 1) - np.searchsorted(np.sort(ends), starts, "right")).max(initial=0))


def extent_ns(starts: Ints, ends: Ints) -> int:
    return int(ends.max() - starts.min()) if len(starts) else 0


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
