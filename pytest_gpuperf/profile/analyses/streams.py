"""Streams: how each is used, and whether they run together."""

import string
from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Heading, Kernel, Notes, Role, WorkSpan, notes_if, ratio
from pytest_gpuperf.profile.grouping import Groups, largest, sums
from pytest_gpuperf.profile.intervals import Intervals, deepest, extent_ns
from pytest_gpuperf.profile.table import Ints
from pytest_gpuperf.profile.view import View, select
from pytest_gpuperf.records.errors import GpuperfError

GRAPH_COLUMNS = 70  # With a row's labels, it fills the page.
MOST_GRAPH_COLUMNS = 2_000  # Wider than any terminal.
GRAPH_STREAMS = 32  # More rows do not fit a screen.
_LETTERS = string.ascii_uppercase
_SYMBOLS = _LETTERS + "+="


class StreamUse(Struct, frozen=True):
    process: int
    device: int
    stream: int
    launches: int
    gpu_ns: int
    copies: int
    busy_ns: int
    """With copies, memsets and graphs."""
    busy_share: float | None
    """Of the span of all streams."""
    top_kernel: Kernel | None


class Streams(Struct, frozen=True):
    span_ns: WorkSpan
    streams: tuple[StreamUse, ...]


def streams(view: View) -> Streams:
    """Show each stream's kernels and copies, and the share of the work span for which it is busy."""
    data = select(view, requirements.TIMELINE)
    span_ns, found = extent_ns(data.activity.start_ns, data.activity.end_ns), []
    for rows in data.by_stream.groups:
        work = data.activity.take(rows)
        kernels, busy_ns = work.only(Kind.KERNEL), work.busy().length_ns
        names = Groups(kernels.name)
        top = [data.name(kernels.name[names.first[i]]) for i in largest(names.sum(kernels.duration_ns), 1)]
        place = int(work.process[0]), int(work.device[0]), int(work.stream[0])
        use = len(kernels), int(kernels.duration_ns.sum()), int((work.kind == Kind.COPY).sum())
        found.append(StreamUse(*place, *use, busy_ns, ratio(busy_ns, span_ns), next(iter(top), None)))
    return Streams(span_ns, tuple(sorted(found, key=lambda stream: -stream.busy_ns)))


class DeviceConcurrency(Struct, frozen=True):
    device: int
    streams: int
    summed_ns: Annotated[int, Heading("kernel time")]
    union_ns: Annotated[int, Heading("in kernels")]
    concurrency: float | None
    serial_ns: int
    """With exactly one kernel running."""
    serial_share: float | None
    most_at_once: int


class SerialKernel(Struct, frozen=True):
    kernel: Kernel
    alone_ns: int
    time_ns: int
    alone_share: float | None


class Concurrency(Struct, frozen=True):
    devices: tuple[DeviceConcurrency, ...]
    running_alone: tuple[SerialKernel, ...]


def concurrency(view: View, n: int = ROWS) -> Concurrency:
    """Show how far kernels run at the same time, and which of them run alone.

    Concurrency is the sum of the kernels' durations divided by the time in which any of them ran. It is 1 if they run
    one after another.
    """
    data = select(view, requirements.TIMELINE)
    running, count, devices = data.activity.only(Kind.KERNEL), len(data.profile.strings), []
    time_ns, alone_ns = sums(running.name, running.duration_ns, count), np.zeros(count, np.int64)
    for device, work in running.by_device().items():
        together = Intervals.at_least(2, work.start_ns, work.end_ns)
        alone_ns += sums(work.name, work.duration_ns - together.covered_ns(work.start_ns, work.end_ns), count)
        summed_ns, union_ns = int(work.duration_ns.sum()), work.busy().length_ns
        serial_ns, queues = union_ns - together.length_ns, Groups(work.process, work.stream).count
        serial = serial_ns, ratio(serial_ns, union_ns), deepest(work.start_ns, work.end_ns)
        devices.append(DeviceConcurrency(device, queues, summed_ns, union_ns, ratio(summed_ns, union_ns), *serial))
    kernels = (
        SerialKernel(data.name(i), int(alone_ns[i]), int(time_ns[i]), ratio(alone_ns[i], time_ns[i]))
        for i in largest(alone_ns, n)
        if alone_ns[i]
    )
    return Concurrency(tuple(devices), tuple(kernels))


class Lane(Struct, frozen=True):
    process: Annotated[int, JSON_ONLY]
    device: int
    stream: int
    timeline: Annotated[str, Role.VERBATIM]


class Symbol(Struct, frozen=True):
    symbol: str
    kernel: Kernel
    time_ns: int


class StreamGraph(Struct, frozen=True):
    start_ns: int | None
    span_ns: WorkSpan
    column_ns: int
    streams: tuple[Lane, ...]
    legend: tuple[Symbol, ...]
    notes: Notes


def stream_graph(view: View, width: int = GRAPH_COLUMNS) -> StreamGraph:
    """Draw the timeline as text, with one row for each stream.

    Each column shows the kernel that takes most of that stretch of time. WIDTH is 70 columns unless you give it.
    """
    data = select(view, requirements.TIMELINE)
    if not 1 <= width <= MOST_GRAPH_COLUMNS:
        raise GpuperfError(f"the width must be from 1 to {MOST_GRAPH_COLUMNS} columns")
    work, queues = data.activity, data.by_stream.groups
    if not len(work):
        return StreamGraph(None, 0, 0, (), (), ())
    origin_ns, span_ns, each_ns = int(work.start_ns[0]), extent_ns(work.start_ns, work.end_ns), work.duration_ns
    column_ns, moving = max(1, -(-span_ns // width)), np.isin(work.kind, (Kind.COPY, Kind.MEMSET))
    time_ns = sums(work.name, each_ns * ~moving, len(data.profile.strings))
    lettered = [name for name in largest(time_ns, len(_LETTERS)) if time_ns[name]]
    symbol_of = np.full(len(time_ns) + 1, _SYMBOLS.index("+"))
    symbol_of[lettered] = np.arange(len(lettered))
    symbol = np.where(moving, _SYMBOLS.index("="), symbol_of[work.name])
    lanes = []
    for queue in sorted(largest(queues.sum(each_ns), GRAPH_STREAMS)):
        rows = queues.rows(queue)
        cells = _cells(work.start_ns[rows] - origin_ns, work.end_ns[rows] - origin_ns, symbol[rows], column_ns, width)
        lanes.append(Lane(int(work.process[rows[0]]), int(work.device[rows[0]]), int(work.stream[rows[0]]), cells))
    drawn = {symbol for lane in lanes for symbol in lane.timeline.upper()}
    legend = (
        Symbol(letter, data.name(name), int(time_ns[name]))
        for letter, name in zip(_LETTERS, lettered, strict=False)
        if letter in drawn
    )
    notes = notes_if(
        (True, "'+' is any other kernel, '=' a copy or memset, and '.' idle. Lower case means under half busy."),
        (queues.count > len(lanes), f"Only the {len(lanes)} busiest of {queues.count} streams are drawn."),
    )
    return StreamGraph(origin_ns, span_ns, column_ns, tuple(lanes), tuple(legend), notes)


def _cells(starts_ns: Ints, ends_ns: Ints, symbol: Ints, column_ns: int, width: int) -> str:
    edges_ns, taken_ns = np.arange(width + 1) * column_ns, np.zeros((len(_SYMBOLS), width), np.int64)
    for rows in Groups(symbol):
        taken_ns[symbol[rows[0]]] = Intervals.union(starts_ns[rows], ends_ns[rows]).covered_ns(
            edges_ns[:-1], edges_ns[1:]
        )
    return "".join(
        "." if not total_ns else _SYMBOLS[most] if 2 * total_ns >= column_ns else _SYMBOLS[most].lower()
        for most, total_ns in zip(taken_ns.argmax(axis=0).tolist(), taken_ns.sum(axis=0).tolist(), strict=True)
    )
