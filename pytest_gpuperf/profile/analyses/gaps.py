"""When work ran and when it did not: the launches in order, and the gaps between them."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Activity, Kind
from pytest_gpuperf.profile.fields import (
    JSON_ONLY,
    ROWS,
    Kernel,
    Notes,
    Operator,
    Shape,
    WorkSpan,
    known,
    notes_if,
    ratio,
    record,
)
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.lookup import FoundOperator, find_kernel, find_operator
from pytest_gpuperf.profile.model import HostSpans
from pytest_gpuperf.profile.table import UNKNOWN, Ints
from pytest_gpuperf.profile.view import Selection, View, select

EXPLAINING_SHARE = 0.5  # A host span explains a gap if it covers most of it; the shortest such span says the most.


class LaunchRow(Struct, frozen=True):
    launch: int
    start_ns: int | None
    duration_ns: int
    grid: Shape | None
    block: Shape | None
    process: int
    device: int
    stream: int | None
    gap_ns: int | None
    """How long its stream had been idle."""


class Launches(Struct, frozen=True):
    kernel: Kernel
    total_launches: int
    launches: tuple[LaunchRow, ...]
    notes: Notes


def launches(view: View, kernel: Kernel, n: int = ROWS) -> Launches:
    """List the launches of one kernel.

    The gap is the time for which the launch's stream was idle before it.
    """
    data = select(view, requirements.LAUNCHES)
    name, notes = find_kernel(data, kernel)
    kernels, gap_ns = data.kernels, _gaps_ns(data)
    rows = np.flatnonzero(kernels.name == name)
    listed = (
        record(LaunchRow, data.row(kernels, row), launch=number, gap_ns=known(gap_ns[row]))
        for number, row in enumerate(rows[:n].tolist(), 1)
    )
    return Launches(data.name(name), len(rows), tuple(listed), notes)


class TimelineEntry(Struct, frozen=True):
    start_ns: int | None
    duration_ns: int
    gap_ns: int | None
    process: int
    device: int
    stream: int | None
    kernel: Kernel
    operator: Annotated[str | None, JSON_ONLY]


class Timeline(Struct, frozen=True):
    total_launches: int
    launches: tuple[TimelineEntry, ...]


def timeline(view: View, n: int = ROWS) -> Timeline:
    """List the first launches of all kernels, in the order in which they ran.

    The gap is the time for which the launch's stream was idle before it. Use `region` to see a later part of the
    profile.
    """
    data = select(view, requirements.LAUNCHES)
    kernels, gap_ns = data.kernels, _gaps_ns(data)
    operators = map(data.operators.name_of, data.operators.owner(kernels)[:n])
    listed = (
        record(TimelineEntry, data.row(kernels, row), gap_ns=known(gap_ns[row]), operator=operator)
        for row, operator in enumerate(operators)
    )
    return Timeline(len(kernels), tuple(listed))


def _gaps_ns(data: Selection) -> Ints:
    """For each row of the kernels."""
    timed = data.by_stream.gap_ns[data.activity.kind == Kind.KERNEL]
    return np.concatenate((timed, np.full(len(data.kernels) - len(timed), UNKNOWN)))


class DeviceIdle(Struct, frozen=True):
    device: int
    span_ns: WorkSpan
    idle_ns: int
    idle_share: float | None
    gaps: int


class Gap(Struct, frozen=True):
    device: int
    start_ns: int
    duration_ns: int
    before: Kernel
    after: Kernel
    host: str | None
    """The shortest operator, range or API call that covers at least half of the gap."""


class Gaps(Struct, frozen=True):
    idle_ns: int
    devices: tuple[DeviceIdle, ...]
    gaps: tuple[Gap, ...]


def gaps(view: View, n: int = ROWS) -> Gaps:
    """List the longest idle periods, with the work on either side and what the host was doing.

    A GPU is idle when it runs no kernel, copy, memset or graph. Time before its first work and after its last is left
    out.
    """
    data = select(view, requirements.TIMELINE)
    devices, found = [], []
    for device, work in data.activity.by_device().items():
        busy_until_ns = work.busy_until_ns()
        gap_ns, (idle_ns, span_ns) = (work.start_ns - busy_until_ns).clip(0), work.idle_and_span_ns()[device]
        devices.append(DeviceIdle(device, span_ns, idle_ns, ratio(idle_ns, span_ns), int(np.count_nonzero(gap_ns))))
        for row in largest(gap_ns, min(n, devices[-1].gaps)):
            before = (
                row - 1
                if work.end_ns[row - 1] == busy_until_ns[row]
                else np.searchsorted(busy_until_ns, busy_until_ns[row]) - 1
            )
            names = data.name(work.name[max(0, before)]), data.name(work.name[row])
            found.append((int(gap_ns[row]), int(busy_until_ns[row]), device, int(work.process[row]), names))
    found = sorted(found, key=lambda gap: (-gap[0], gap[1]))[:n]
    shortest_ns = EXPLAINING_SHARE * found[-1][0] if found else np.inf
    tables: tuple[HostSpans, ...] = data.profile.ops, data.profile.ranges, data.profile.calls
    long = [spans.take(spans.timed & (spans.duration_ns >= shortest_ns)) for spans in tables]
    listed = (
        Gap(device, start_ns, duration_ns, *names, _host_activity(data, long, process, start_ns, duration_ns))
        for duration_ns, start_ns, device, process, names in found
    )
    return Gaps(sum(device.idle_ns for device in devices), tuple(devices), tuple(listed))


def _host_activity(data: Selection, tables: list[HostSpans], process: int, start_ns: int, gap_ns: int) -> str | None:
    found: list[tuple[int, int]] = []
    for spans in tables:
        begun = np.searchsorted(spans.start_ns, start_ns + gap_ns)
        starts_ns, lengths_ns = spans.start_ns[:begun], spans.duration_ns[:begun]
        rows = np.flatnonzero(starts_ns + lengths_ns > start_ns)
        ends_ns = (starts_ns[rows] + lengths_ns[rows]).clip(max=start_ns + gap_ns)
        rows = rows[
            (ends_ns - starts_ns[rows].clip(start_ns) >= EXPLAINING_SHARE * gap_ns) & (spans.process[rows] == process)
        ]
        found += zip(lengths_ns[rows].tolist(), spans.name[rows].tolist(), strict=True)
    return data.name(min(found)[1]) if found else None


class CallPair(Struct, frozen=True):
    device: int
    start_ns: int
    between_ns: int
    other_work_ns: int
    idle_ns: int


class IdleBetween(Struct, frozen=True):
    first: Operator
    second: Operator
    pairs: int
    between_ns: int
    other_work_ns: int
    idle_ns: int
    mean_idle_ns: float | None
    longest: tuple[CallPair, ...]
    notes: Notes


def idle_between(view: View, a: Operator, b: Operator, n: int = ROWS) -> IdleBetween:
    """Measure how long the GPU is idle between the work of one operator and the work of another.

    Each call of B is paired with the call of A just before it, and other work in between is subtracted. For an operator
    that launches nothing, such as a data loader, its time on the host is used.
    """
    data = select(view, requirements.OPERATORS, requirements.TIMELINE)
    first, second = find_operator(data, a), find_operator(data, b)
    parts = [np.zeros((0, 4), np.int64)]
    for device, work in data.activity.by_device().items():
        (a_starts_ns, a_ends_ns), (b_starts_ns, _) = _calls(data, first, work), _calls(data, second, work)
        following = np.searchsorted(b_starts_ns, a_starts_ns, "right")
        paired = np.diff(following, append=len(b_starts_ns)) > 0
        starts_ns = a_ends_ns[paired]
        ends_ns = np.maximum(b_starts_ns[following[paired]], starts_ns)
        other_ns = work.busy().covered_ns(starts_ns, ends_ns)
        parts.append(np.column_stack((np.full(len(starts_ns), device), starts_ns, ends_ns - starts_ns, other_ns)))
    pairs = np.concatenate(parts)
    idle_ns = pairs[:, 2] - pairs[:, 3]
    longest = tuple(CallPair(*row) for row in np.column_stack((pairs, idle_ns))[largest(idle_ns, n)].tolist())
    notes = first.notes + second.notes + notes_if((not len(pairs), "No call of the second follows one of the first."))
    totals = int(pairs[:, 2].sum()), int(pairs[:, 3].sum()), int(idle_ns.sum()), ratio(idle_ns.sum(), len(pairs))
    return IdleBetween(first.name, second.name, len(pairs), *totals, longest, notes)


def _calls(data: Selection, operator: FoundOperator, work: Activity) -> tuple[Ints, Ints]:
    """When each call's work on this device began and ended, in order."""
    scopes = operator.scopes
    call = scopes.calls_of(operator.label, work)
    own = np.flatnonzero(call != UNKNOWN)
    if not len(own) and (scopes.calls_of(operator.label, data.activity) == UNKNOWN).all():
        spans: HostSpans = scopes.spans
        chosen = (scopes.label == operator.label) & ~scopes.recursive & spans.timed & data.shown(scopes)
        chosen &= np.isin(spans.process, work.process)
        return spans.start_ns[chosen], spans.end_ns[chosen]
    calls = Groups(call[own])
    starts_ns, ends_ns = calls.least(work.start_ns[own]), calls.most(work.end_ns[own])
    order = np.argsort(starts_ns, kind="stable")
    return starts_ns[order], ends_ns[order]
