"""The stretches of the timeline that decide how long it takes."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Activity, Kind
from pytest_gpuperf.profile.analyses.kernels import KernelShare, shares
from pytest_gpuperf.profile.analyses.operators import ranges_note
from pytest_gpuperf.profile.fields import ROWS, Heading, Notes, Operator, WorkSpan, ratio
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.intervals import Intervals, extent_ns
from pytest_gpuperf.profile.table import UNKNOWN, Ints, look_up
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.errors import GpuperfError

CHAIN_GAP_US = 100.0  # Many launch calls fit in a longer gap, so the stream had run dry.
_LONGEST_WINDOW_NS = 2**61  # Longer than any profile, and safe to add to any of its times.


class PathOperator(Struct, frozen=True):
    operator: Operator
    path_ns: int
    share: float | None
    gpu_ns: int
    cpu_ns: int
    """The time in which it ran on the host while the GPU waited for a launch from that thread."""
    bound: Literal["CPU", "GPU"]


class HotPath(Struct, frozen=True):
    device: int | None
    span_ns: WorkSpan
    gpu_bound_ns: int
    cpu_bound_ns: int
    other_idle_ns: int
    """Idle after the next launch call had returned, or with no call recorded."""
    outside_operators_ns: int
    operators: tuple[PathOperator, ...]
    notes: Notes


def hotpath(view: View, n: int = ROWS) -> HotPath:
    """Rank the operators on the critical path, and say whether the CPU or the GPU bounds each.

    While the GPU is busy, the time goes to the operator whose work it is running. While it waits for a launch call, the
    time goes to the innermost operator on the thread that makes that call. With several GPUs, the one that finishes
    last is shown.
    """
    data = select(view, requirements.OPERATORS, requirements.TIMELINE)
    devices = data.activity.by_device()
    if not devices:
        return HotPath(None, 0, 0, 0, 0, 0, (), ())
    device = max(devices, key=lambda number: int(devices[number].end_ns.max()))
    work, scopes = devices[device], data.operators
    busy_until_ns, span_ns = work.busy_until_ns(), extent_ns(work.start_ns, work.end_ns)
    running_ns = (work.end_ns - np.maximum(work.start_ns, busy_until_ns)).clip(0)
    waited_ns, by_span_ns = _waits(data, work, busy_until_ns)
    gpu_ns, cpu_ns = scopes.by_label(scopes.own(work, running_ns)), scopes.by_label(by_span_ns)
    path_ns, busy_ns = gpu_ns + cpu_ns, int(running_ns.sum())
    rows = (
        PathOperator(
            scopes.labels[i],
            int(path_ns[i]),
            ratio(path_ns[i], span_ns),
            int(gpu_ns[i]),
            int(cpu_ns[i]),
            "CPU" if cpu_ns[i] > gpu_ns[i] else "GPU",
        )
        for i in largest(path_ns, n)
        if path_ns[i]
    )
    rest_ns = span_ns - busy_ns - waited_ns, max(0, busy_ns + waited_ns - int(path_ns.sum()))
    return HotPath(device, span_ns, busy_ns, waited_ns, *rest_ns, tuple(rows), ranges_note(data))


def _waits(data: Selection, work: Activity, busy_until_ns: Ints) -> tuple[int, Ints]:
    """The idle time before launch calls had returned; and for each operator's span, its own part of that."""
    calls, spans = data.profile.calls, data.operators.spans
    until_ns = np.minimum(work.start_ns, look_up(calls.end_ns, work.call))
    late = np.flatnonzero(until_ns > busy_until_ns)
    process, thread = calls.process[work.call[late]], calls.thread[work.call[late]]
    covered_ns, ends_ns = np.zeros(len(spans), np.int64), spans.end_ns
    for rows in Groups(process, thread):
        waits = Intervals.union(busy_until_ns[late[rows]], until_ns[late[rows]])
        here = (spans.thread == thread[rows[0]]) & (spans.process == process[rows[0]])
        covered_ns[here] = waits.covered_ns(spans.start_ns[here], ends_ns[here])
    return int((until_ns[late] - busy_until_ns[late]).sum()), data.operators.without_nested(covered_ns)


class Chain(Struct, frozen=True):
    process: int
    device: int
    stream: int
    start_ns: int
    span_ns: Annotated[int, Heading("length")]
    busy_ns: int
    busy_share: float | None
    launches: int
    kernels: tuple[KernelShare, ...]


class CriticalPath(Struct, frozen=True):
    chains: int
    longest: Chain | None


def critical_path(view: View, gap_us: float = CHAIN_GAP_US) -> CriticalPath:
    """Find the longest unbroken chain of work on one stream.

    A gap of more than GAP_US microseconds (100 unless you give it) breaks a chain. Copies count as work.
    """
    data = select(view, requirements.TIMELINE)
    work, order = data.activity, data.by_stream.groups.order
    if not len(work):
        return CriticalPath(0, None)
    gap_ns = data.by_stream.gap_ns[order]
    firsts = np.flatnonzero((gap_ns == UNKNOWN) | (gap_ns > round(min(gap_us * 1e3, _LONGEST_WINDOW_NS))))
    spans_ns = np.maximum.reduceat(work.end_ns[order], firsts) - work.start_ns[order[firsts]]
    best = int(np.argmax(spans_ns))
    chain = work.take(order[firsts[best] : np.append(firsts, len(order))[best + 1]])
    kernels, busy_ns = chain.only(Kind.KERNEL), chain.busy().length_ns
    place = int(chain.process[0]), int(chain.device[0]), int(chain.stream[0]), int(chain.start_ns[0])
    top = shares(data, kernels.name, kernels.duration_ns, np.ones(len(kernels), np.int64), ROWS)
    longest = Chain(*place, int(spans_ns[best]), busy_ns, ratio(busy_ns, spans_ns[best]), len(kernels), top)
    return CriticalPath(len(firsts), longest)


class Window(Struct, frozen=True):
    device: int
    start_ns: int
    busy_ns: Annotated[int, Heading("in kernels")]
    busy_share: Annotated[float, Heading("share of window")]
    launches: int
    kernels: tuple[KernelShare, ...]
    """With only their time inside the window."""


class Hotspot(Struct, frozen=True):
    window_ns: int
    busiest: Window | None


def hotspot(view: View, window_us: float) -> Hotspot:
    """Find the busiest window of so many microseconds, and show what ran in it.

    It is the window in which one GPU spends the most time in kernels. If several are equally busy, the first is shown.
    """
    data = select(view, requirements.TIMELINE)
    if not window_us >= 1e-3:
        raise GpuperfError("the window must be at least one nanosecond (0.001)")
    window_ns, found = round(min(window_us * 1e3, _LONGEST_WINDOW_NS)), []
    for device, work in data.activity.only(Kind.KERNEL).by_device().items():
        busy = work.busy()
        if not len(busy.starts):
            continue
        # Sliding a window until it starts with a busy stretch never loses busy time.
        busy_ns = busy.covered_ns(busy.starts, busy.starts + window_ns)
        start_ns, most_ns = int(busy.starts[np.argmax(busy_ns)]), int(busy_ns.max())
        inside_ns = work.end_ns.clip(max=start_ns + window_ns) - work.start_ns.clip(start_ns)
        rows = np.flatnonzero(inside_ns > 0)
        top = shares(data, work.name[rows], inside_ns[rows], np.ones(len(rows), np.int64), ROWS)
        found.append(Window(device, start_ns, most_ns, most_ns / window_ns, len(rows), top))
    return Hotspot(window_ns, max(found, key=lambda window: window.busy_ns, default=None))
