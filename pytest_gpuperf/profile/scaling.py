"""Puts two profiles on the same amount of work, so that a longer recording is not a slower one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.intervals import Intervals, extent_ns
from pytest_gpuperf.profile.table import UNKNOWN, Flags
from pytest_gpuperf.profile.view import Selection

SAME_COUNT = 0.1  # A recording that is cut mid-step leaves launch counts this far from their common ratio.
MOST_KERNELS = 500  # The kernels with most launches decide the ratio.

Basis = Literal["totals", "steps", "launch counts", "launches"]


@dataclass(frozen=True)
class KernelWork:
    """One kernel's work in one profile."""

    name: str
    launches: int = 0
    time_ns: int = 0
    in_steps_ns: int = 0

    def __add__(self, other: "KernelWork") -> "KernelWork":
        sums = self.launches + other.launches, self.time_ns + other.time_ns, self.in_steps_ns + other.in_steps_ns
        return KernelWork(self.name, *sums)


def work_by_kernel(data: Selection) -> list[KernelWork]:
    tally, count = data.tally, len(data.profile.strings)
    kept: Flags = np.append(~data.kernels.warmup, np.ones(len(tally) - len(data.kernels), np.bool_))
    columns = tally.launches * kept, tally.duration_ns * kept, tally.duration_ns * (tally.step != UNKNOWN)
    launches, time_ns, in_steps_ns = (sums(tally.name, column, count) for column in columns)
    return [
        KernelWork(data.name(i), int(launches[i]), int(time_ns[i]), int(in_steps_ns[i]))
        for i in np.flatnonzero(launches)
    ]


@dataclass(frozen=True)
class Scale:
    basis: Basis
    factor: float = 1.0
    """The baseline's amount of work over the candidate's."""

    def time_ns(self, old: KernelWork, new: KernelWork) -> int:
        """What `new` would take for the baseline's amount of work."""
        if self.basis == "steps":  # what runs outside the steps runs once, however many there are
            return new.time_ns + round(new.in_steps_ns * (self.factor - 1))
        if self.basis == "totals" or not old.launches or not new.launches:
            return round(new.time_ns * self.factor)
        expected = old.launches / self.factor
        in_line = abs(new.launches - expected) <= max(1, SAME_COUNT * expected)
        if self.basis == "launches" or in_line or new.launches == old.launches:
            return round(new.time_ns * old.launches / new.launches)
        return round(new.time_ns * self.factor)


def scale_by_counts(pairs: list[tuple[KernelWork, KernelWork]]) -> Scale:
    """By the ratio of launch counts that most kernels share. Of two that tie, the one nearer to 1 wins."""
    counts = [(old.launches, new.launches) for old, new in pairs if old.launches and new.launches]
    repeated = sorted((pair for pair in counts if pair != (1, 1)), reverse=True)[:MOST_KERNELS]
    if not repeated:
        return Scale("totals")
    ratios = np.array([old / new for old, new in repeated])
    logs = np.log(ratios)
    apart = np.abs(logs[:, None] - logs)
    best = np.lexsort((np.abs(logs), -(apart < 1e-9).sum(axis=1), -(apart <= SAME_COUNT).sum(axis=1)))[0]
    return Scale("totals") if ratios[best] == 1 else Scale("launch counts", float(ratios[best]))


def timeline_ns(data: Selection, steps: int | None = None) -> tuple[int, int]:
    """The kernels' span, and the time in it that the devices were idle.

    With `steps`, they are those of so many mean steps, with a mean pause between each and the next.
    """
    kernels, work = data.kernels, data.activity
    rows = np.flatnonzero(kernels.timed if steps is None else kernels.timed & (kernels.step != UNKNOWN))
    if not len(rows):
        return 0, 0
    starts_ns, ends_ns = kernels.start_ns[rows], kernels.end_ns[rows]
    span_ns = extent_ns(starts_ns, ends_ns)
    window = starts_ns[:1], starts_ns[:1] + span_ns
    busy = [Intervals.union(work.start_ns[own], work.end_ns[own]) for own in Groups(work.device)]
    busy_ns = sum(int(device.covered_ns(*window)[0]) for device in busy)
    if steps is not None:
        groups = Groups(kernels.step[rows])
        first_ns, last_ns = groups.least(starts_ns), groups.most(ends_ns)
        processes = Groups(kernels.process[rows[groups.first]])
        pauses_ns = [int(gap) for own in processes for gap in first_ns[own[1:]] - last_ns[own[:-1]]]
        each = steps / processes.count
        span_ns = round(each * float((last_ns - first_ns).mean()) + (each - 1) * float(np.mean(pauses_ns or [0])))
        busy_ns = round(busy_ns * steps / groups.count)
    return span_ns, max(0, span_ns * len(busy) - busy_ns)
