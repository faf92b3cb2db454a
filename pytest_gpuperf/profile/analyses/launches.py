"""Launches, one by one."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, Shape, known, record
from pytest_gpuperf.profile.lookup import find_kernel
from pytest_gpuperf.profile.table import UNKNOWN, Ints
from pytest_gpuperf.profile.view import Selection, View, select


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
