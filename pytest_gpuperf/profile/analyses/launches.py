"""Launches, one by one."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, Shape, known, shape
from pytest_gpuperf.profile.lookup import find_kernel
from pytest_gpuperf.profile.table import UNKNOWN, Ints
from pytest_gpuperf.profile.view import Selection, View, select


class Launch(Struct, frozen=True):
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
    launches: tuple[Launch, ...]
    notes: Notes


def launches(view: View, kernel: Kernel, n: int = ROWS) -> Launches:
    """Each launch of a kernel: start, duration, grid, block, stream, and the idle time before it on that stream."""
    data = select(view, requirements.LAUNCHES)
    name, notes = find_kernel(data, kernel)
    kernels, gap_ns = data.kernels, _gaps_ns(data)
    rows = np.flatnonzero(kernels.name == name)
    listed = (
        Launch(
            number,
            known(kernels.start_ns[row]),
            int(kernels.duration_ns[row]),
            shape(kernels.grid[row]),
            shape(kernels.block[row]),
            *_queue(data, row),
            known(gap_ns[row]),
        )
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
    """The first launches in order, each with the idle time before it on its stream. `region` moves it elsewhere."""
    data = select(view, requirements.LAUNCHES)
    kernels, gap_ns = data.kernels, _gaps_ns(data)
    listed = (
        TimelineEntry(
            known(kernels.start_ns[row]),
            int(kernels.duration_ns[row]),
            known(gap_ns[row]),
            *_queue(data, row),
            data.name(kernels.name[row]),
            data.operators.name_of(data.operators.owner(kernels)[row]),
        )
        for row in range(min(n, len(kernels)))
    )
    return Timeline(len(kernels), tuple(listed))


def _queue(data: Selection, row: int) -> tuple[int, int, int | None]:
    return int(data.kernels.process[row]), int(data.kernels.device[row]), known(data.kernels.stream[row])


def _gaps_ns(data: Selection) -> Ints:
    """For each row of the kernels."""
    timed = data.queues.gap_ns[data.activity.kind == Kind.KERNEL]
    return np.concatenate((timed, np.full(len(data.kernels) - len(timed), UNKNOWN)))
