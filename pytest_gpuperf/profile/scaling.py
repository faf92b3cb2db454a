"""Puts two profiles on the same amount of work, so that a longer recording is not a slower one."""

import operator
from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np

from pytest_gpuperf.profile.activity import Activity, Kind
from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.intervals import extent_ns
from pytest_gpuperf.profile.model import GpuWork
from pytest_gpuperf.profile.table import UNKNOWN, Flags, distinct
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
    excluded: int = 0
    """Of its launches, those whose times were set aside."""

    def __add__(self, other: "KernelWork") -> "KernelWork":
        return KernelWork(self.name, *map(operator.add, astuple(self)[1:], astuple(other)[1:]))


Pair = tuple[KernelWork, KernelWork]
"""One kernel in the baseline, and in the current profile."""


def work_by_kernel(data: Selection) -> list[KernelWork]:
    """In order of first launch. A launch whose time was set aside did run, so it counts at its kernel's mean."""
    tally, excluded, count = data.tally, data.excluded, len(data.profile.strings)
    kept: Flags = np.append(~data.kernels.warmup, np.ones(len(tally) - len(data.kernels), np.bool_))
    columns = tally.launches * kept, tally.duration_ns * kept, tally.duration_ns * (tally.step != UNKNOWN)
    launches, time_ns, in_steps_ns = (sums(tally.name, column, count) for column in columns)
    mean_ns = (time_ns // launches.clip(1))[excluded.name]
    time_ns += sums(excluded.name, mean_ns, count)
    in_steps_ns += sums(excluded.name, mean_ns * (excluded.step != UNKNOWN), count)
    names = [name for name in tally.name[np.sort(Groups(tally.name).first)].tolist() if launches[name]]
    lost = sums(excluded.name, np.ones(len(excluded), np.int64), count)
    figures = np.column_stack((launches + lost, time_ns, in_steps_ns, lost))
    return [KernelWork(data.name(name), *figures[name].tolist()) for name in names]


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
        if self.basis == "launches" or self.fits(old, new) or new.launches == old.launches:
            return round(new.time_ns * old.launches / new.launches)
        return round(new.time_ns * self.factor)

    def fits(self, old: KernelWork, new: KernelWork) -> bool:
        """Whether the kernel's launch counts are in this ratio."""
        expected = old.launches / self.factor
        return bool(old.launches and new.launches) and abs(new.launches - expected) <= max(1, SAME_COUNT * expected)


def scale_by_counts(pairs: list[Pair]) -> Scale:
    """By the ratio of launch counts that most kernels share. Of two that tie, the one nearer to 1 wins."""
    counts = [(old.launches, new.launches) for old, new in pairs if old.launches and new.launches]
    repeated = sorted((pair for pair in counts if pair != (1, 1)), reverse=True)[:MOST_KERNELS]
    if not repeated:
        return Scale("totals")
    ratios = np.array([old / new for old, new in repeated])
    logs = np.log(ratios)
    apart = np.abs(logs[:, None] - logs)
    best = np.lexsort((np.abs(logs), -(apart < 1e-9).sum(axis=1), -(apart <= SAME_COUNT).sum(axis=1)))[0]
    scale = Scale("launch counts", float(ratios[best]))
    # A few small kernels that launch more often do not make this a longer recording, and must not shrink its total.
    recurring = [(old, new) for old, new in pairs if (old.launches, new.launches) != (1, 1)]
    unexplained_ns = sum(new.time_ns for old, new in recurring if not scale.fits(old, new))
    # Nor do a few that launch less often make it a shorter one, if the bulk of the work is launched as often as it was.
    gone = {old.launches for old, new in recurring if not new.launches}
    steady_ns = sum(new.time_ns for old, new in recurring if new.launches in ({old.launches} if old.launches else gone))
    against_ns = unexplained_ns if scale.factor < 1 else steady_ns
    if scale.factor == 1 or 2 * against_ns > sum(new.time_ns for _, new in recurring):
        return Scale("totals")
    return scale


def whole_timeline_ns(data: Selection) -> tuple[int, int]:
    """The span as `stats` gives it, and the idle time as `gaps` does."""
    kernels = data.activity.only(Kind.KERNEL)
    return extent_ns(kernels.start_ns, kernels.end_ns), _idle_ns(data.activity)


def steps_timeline_ns(data: Selection, steps: int) -> tuple[int, int]:
    """The span and idle time of so many mean steps, with a mean pause between each and the next."""
    work = data.activity.take(data.activity.step != UNKNOWN)
    if not len(kernels := work.only(Kind.KERNEL)):
        return 0, 0
    busy_ns = [device.busy().length_ns for device in work.by_device().values()]
    idle_ns = _steps_ns(work, steps) * len(busy_ns) - round(sum(busy_ns) * steps / Groups(work.step).count)
    return _steps_ns(kernels, steps), max(0, idle_ns)


def equal_work_timelines_ns(old: Selection, new: Selection, pairs: list[Pair]) -> list[tuple[int, int]]:
    """The span and idle time of the same number of launches of those kernels, from the first, in each profile.

    Nothing is scaled, so a slow first step and the pauses between steps weigh the same on both sides.
    """
    sides = []
    for data, names in zip((old, new), zip(*pairs, strict=True), strict=True):
        wanted, kernels = {each.name for each in names}, data.activity.only(Kind.KERNEL)
        ids = [name for name in distinct(kernels.name) if data.name(name) in wanted]
        sides.append((data.activity, kernels.take(np.isin(kernels.name, ids))))
    count, found = min(len(kernels) for _, kernels in sides), []
    for work, kernels in sides if count else ():
        first_ns, last_ns = int(kernels.start_ns[0]), int(kernels.end_ns[:count].max())
        found.append((last_ns - first_ns, _idle_ns(work.take((work.start_ns >= first_ns) & (work.start_ns < last_ns)))))
    return found


def uncertainty_ns(old: Selection, new: Selection, pair: Pair) -> int:
    """How far the kernel's time may be off: a launch that was set aside could have been as short or as long as any."""
    if not (lost := pair[0].excluded + pair[1].excluded) or not (pair[0].launches and pair[1].launches):
        return 0
    durations_ns = []
    for data, work in zip((old, new), pair, strict=True):
        names = [name for name in distinct(data.tally.name) if data.name(name) == work.name]
        durations_ns.append(data.tally.duration_ns[np.isin(data.tally.name, names)])
    return lost * int(np.ptp(np.concatenate(durations_ns)))


def graphs_with_excluded(data: Selection) -> GpuWork:
    """The graphs, and at their mean those launches of them whose times were set aside."""
    graphs = data.graphs
    lost = data.excluded.take(np.isin(data.excluded.name, graphs.name))
    means_ns = [graphs.duration_ns[graphs.name == name].mean() for name in lost.name]
    return GpuWork.concatenate([graphs, lost.having(duration_ns=np.array(means_ns))])


def span_is_whole(data: Selection) -> bool:
    """False if a launch whose time was set aside may have been the first or the last."""
    lost, timed = data.excluded.correlation, data.kernels.correlation
    return not len(lost) or bool(len(timed) and timed.min() < lost.min() and lost.max() < timed.max())


def _idle_ns(work: Activity) -> int:
    return sum(idle_ns for idle_ns, _ in work.idle_and_span_ns().values())


def _steps_ns(work: Activity, steps: int) -> int:
    groups = Groups(work.step)
    first_ns, last_ns = groups.least(work.start_ns), groups.most(work.end_ns)
    processes = Groups(work.process[groups.first])
    pauses_ns = [int(gap) for own in processes for gap in first_ns[own[1:]] - last_ns[own[:-1]]]
    each = steps / processes.count
    return round(each * float((last_ns - first_ns).mean()) + (each - 1) * float(np.mean(pauses_ns or [0])))
