"""Tables that join several of the model's, in the form that the analyses read."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.intervals import Intervals, extent_ns
from pytest_gpuperf.profile.model import GpuWork, Kernels, Totals
from pytest_gpuperf.profile.table import UNKNOWN, Ids, Ints, Table, column, number, row_of, text


class Kind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH = 3


class Tally(Table):
    """All GPU time, once: a row for each launch, then one for each sum of launches."""

    name: Ids = text()
    launches: Ints = number(1)
    duration_ns: Ints = number()
    op: Ids = row_of("ops")
    range: Ids = row_of("ranges")
    step: Ids = row_of("ranges")
    frame: Ids = row_of("frames")


class Activity(GpuWork):
    """All that kept a GPU busy at a known time, in order of start."""

    kind: Ids = column(np.int32)

    def busy(self) -> Intervals:
        return Intervals.union(self.start_ns, self.end_ns)

    def only(self, *kinds: Kind) -> "Activity":
        kept = np.isin(self.kind, kinds)
        return self if kept.all() else self.take(kept)

    def by_device(self) -> dict[int, "Activity"]:
        devices = Groups(self.device)
        if devices.count == 1:
            return {int(self.device[0]): self}
        return {int(self.device[rows[0]]): self.take(rows) for rows in devices}

    def idle_and_span_ns(self) -> dict[int, tuple[int, int]]:
        """For each GPU, the time in which it ran nothing, and the span from its first work to its last."""
        spans = {device: (work, extent_ns(work.start_ns, work.end_ns)) for device, work in self.by_device().items()}
        return {device: (span_ns - work.busy().length_ns, span_ns) for device, (work, span_ns) in spans.items()}

    def busy_until_ns(self) -> Ints:
        """For each row, the latest end of the rows before it; for the first, its own start."""
        return np.concatenate((self.start_ns[:1], np.maximum.accumulate(self.end_ns)[:-1]))


class ByStream:
    """An activity table, stream by stream."""

    def __init__(self, activity: Activity) -> None:
        self.groups = Groups(activity.device, activity.process, activity.stream)
        self.gap_ns: Ints = np.full(len(activity), UNKNOWN)
        """How long the stream was idle before each row; UNKNOWN for its first."""
        for rows in self.groups:
            busy_until_ns = np.maximum.accumulate(activity.end_ns[rows[:-1]])
            self.gap_ns[rows[1:]] = (activity.start_ns[rows[1:]] - busy_until_ns).clip(0)


def tally(kernels: Kernels, totals: Totals) -> Tally:
    shared = ("name", "duration_ns", "op", "frame")
    single = Tally.of(len(kernels), **{name: getattr(kernels, name) for name in (*shared, "range", "step")})
    summed = Tally.of(len(totals), launches=totals.launches.clip(0), **{name: getattr(totals, name) for name in shared})
    return Tally.concatenate([single, summed.take(totals.counted)])


def activity(tables: Sequence[GpuWork]) -> Activity:
    """`tables` are in the order of `Kind`. Kernels keep their order."""
    names = [spec.name for spec in GpuWork.schema()]
    parts = []
    for kind, work in zip(Kind, tables, strict=True):
        timed = int(work.timed.sum())
        parts.append(Activity.of(timed, kind=kind, **{name: getattr(work, name)[:timed] for name in names}))
    joined = Activity.concatenate(parts)
    return joined if len(joined) == len(parts[0]) else joined.take(np.argsort(joined.start_ns, kind="stable"))
