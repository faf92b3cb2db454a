"""A tree of host spans that own GPU work: the operators of a profile, or its ranges."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.profile.activity import Tally
from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.model import Frames, GpuWork, Ops, Ranges
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, look_up

Owned = Tally | GpuWork


class Scopes:
    def __init__(self, spans: Ops | Ranges, strings: tuple[str, ...]) -> None:
        self.spans = spans
        self.are_ranges = isinstance(spans, Ranges)
        self._strings, self._levels = strings, levels(spans)
        names = Groups(spans.name)
        self.labels = tuple(strings[name] if name != UNKNOWN else "" for name in spans.name[names.first].tolist())
        self.label: Ids = names.ids.astype(np.int32)
        """For each span, its index in `labels`."""

    def __len__(self) -> int:
        return len(self.label)

    def text(self, label: int | np.integer) -> str | None:
        return None if label == UNKNOWN else self.labels[label]

    def name_of(self, row: int | np.integer) -> str | None:
        return None if row == UNKNOWN else self.labels[self.label[row]]

    def shapes_of(self, row: int) -> str | None:
        shapes = self.spans.shapes[row] if isinstance(self.spans, Ops) else UNKNOWN
        return None if shapes == UNKNOWN else self._strings[shapes]

    def owner(self, work: Owned) -> Ids:
        """The innermost span around each launch call."""
        return work.range if self.are_ranges else work.op

    def own(self, work: Owned, values: NDArray[Any]) -> Ints:
        """For each span, the sum over the work that it launched itself."""
        return sums(self.owner(work), values, len(self))

    def with_nested(self, own: Ints) -> Ints:
        """For each span, its own value plus those of all the spans inside it."""
        total = own.copy()
        for rows in reversed(self._levels):
            np.add.at(total, self.spans.parent[rows], total[rows])
        return total

    def without_nested(self, total: Ints) -> Ints:
        return (total - sums(self.spans.parent, total, len(self))).clip(0)

    def by_label(self, values: NDArray[Any]) -> Ints:
        return sums(self.label, values, len(self.labels))

    def outermost(self, chosen: Flags) -> Ids:
        """For each span, the outermost chosen span that is it or holds it; else UNKNOWN."""
        found = np.where(chosen, np.arange(len(self), dtype=np.int32), np.int32(UNKNOWN))
        for rows in self._levels:
            above = found[self.spans.parent[rows]]
            found[rows] = np.where(above == UNKNOWN, found[rows], above)
        return found

    def calls_of(self, label: int, work: Owned) -> Ids:
        """For each piece of work, the outermost span with that label around its launch call."""
        return look_up(self.outermost(self.label == label), self.owner(work))

    @cached_property
    def root(self) -> Ids:
        return self.outermost(np.ones(len(self), np.bool_))

    @cached_property
    def recursive(self) -> Flags:
        """The spans inside another of the same name, whose time that one already counts."""
        found = np.zeros(len(self), np.bool_)
        rows = np.flatnonzero(self.spans.parent != UNKNOWN)
        above = self.spans.parent[rows]
        while len(rows):
            same = self.label[above] == self.label[rows]
            found[rows[same]] = True
            above = self.spans.parent[above]
            going = ~same & (above != UNKNOWN)
            rows, above = rows[going], above[going]
        return found


def levels(spans: Ops | Ranges | Frames) -> list[Ints]:
    """The spans that have a parent, depth by depth from the outside in."""
    nested = np.flatnonzero(spans.parent != UNKNOWN)
    return [nested[rows] for rows in Groups(spans.depth[nested])]
