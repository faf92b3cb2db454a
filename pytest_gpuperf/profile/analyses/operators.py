"""Operators: their time on the host, and the time of the kernels that they launch."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.kernels import KernelShare, shares
from pytest_gpuperf.profile.fields import (
    JSON_ONLY,
    ROWS,
    Kernel,
    Notes,
    Operator,
    Shape,
    known,
    notes_if,
    ratio,
    record,
)
from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.lookup import find_operator, holds
from pytest_gpuperf.profile.table import UNKNOWN, Ints
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.units import duration

LAUNCHES_PER_CALL = 10  # A call that holds a whole step has thousands, and `breakdown` sums those.


class OperatorTotal(Struct, frozen=True):
    operator: Operator
    calls: int | None
    """None where the profile holds only totals, as Proton's does."""
    self_cpu_ns: int | None
    """Outside the operators nested in it."""
    cpu_ns: int | None
    self_gpu_ns: int
    """Of the kernels that it launched itself."""
    gpu_ns: int
    launches: int
    """With those of nested operators, like `cpu_ns` and `gpu_ns`."""


class OperatorRanking(Struct, frozen=True):
    operators: tuple[OperatorTotal, ...]
    notes: Notes


def ops(view: View, n: int = ROWS, pattern: str = "") -> OperatorRanking:
    """Rank the operators by their own CPU time.

    The "self" columns leave out nested operators, so they add up to the whole. The other columns include nested
    operators. If the profile has no operators, its NVTX ranges are shown instead.
    """
    data = select(view, requirements.OPERATORS)
    rows = sorted(_totals(data, pattern).values(), key=lambda row: (-(row.self_cpu_ns or 0), -row.gpu_ns, row.operator))
    return OperatorRanking(tuple(rows[:n]), ranges_note(data))


class OperatorGpuTime(Struct, frozen=True):
    operator: Operator
    self_gpu_ns: int
    share: float | None
    gpu_ns: int
    calls: int | None
    launches: int


class TopOperators(Struct, frozen=True):
    operators: tuple[OperatorGpuTime, ...]
    notes: Notes


def top_ops(view: View, n: int = ROWS, pattern: str = "") -> TopOperators:
    """Rank the operators by the GPU time of the kernels that they launch themselves.

    A kernel belongs to the innermost operator around its launch call, however much later it ran on the GPU.
    """
    data = select(view, requirements.OPERATORS)
    tally = data.tally
    total_ns, unowned_ns = int(tally.duration_ns.sum()), int(tally.duration_ns[data.operators.owner(tally) < 0].sum())
    launching = (row for row in _totals(data, pattern).values() if row.launches)
    rows = [record(OperatorGpuTime, row, share=ratio(row.self_gpu_ns, total_ns)) for row in launching]
    rows.sort(key=lambda row: (-row.self_gpu_ns, -row.gpu_ns, row.operator))
    note = f"{duration(unowned_ns / 1e9)} of GPU time was launched outside any operator."
    return TopOperators(tuple(rows[:n]), ranges_note(data) + notes_if((unowned_ns, note)))


class OperatorBalance(Struct, frozen=True):
    operator: Operator
    calls: int | None
    cpu_ns: int | None
    sync_ns: int | None
    """The part of `cpu_ns` spent waiting in calls that synchronise."""
    gpu_ns: int
    gpu_per_cpu: float | None
    bound: Literal["CPU", "GPU"] | None


class OperatorBalances(Struct, frozen=True):
    operators: tuple[OperatorBalance, ...]
    notes: Notes


def compare_ops(view: View, n: int = ROWS, pattern: str = "") -> OperatorBalances:
    """Compare each operator's CPU time with its GPU time.

    An operator is CPU-bound if its CPU time, without the time that it waits in synchronising calls, is longer than its
    GPU time. Such an operator cannot keep the GPU busy.
    """
    data = select(view, requirements.OPERATORS)
    scopes, calls = data.operators, data.profile.calls
    launching = scopes.by_label(scopes.own(data.tally, data.tally.launches))
    sync_ns = None
    if not scopes.are_ranges and len(calls):
        names = Groups(calls.name)
        waits = np.array(["Synchronize" in data.name(name) for name in calls.name[names.first]], np.bool_)[names.ids]
        each_ns = scopes.with_nested(sums(calls.op[waits], calls.duration_ns[waits].clip(0), len(scopes)))
        sync_ns = scopes.by_label(each_ns * (data.shown(scopes) & ~scopes.recursive))
    rows = []
    for label, row in _totals(data, pattern).items():
        if launching[label]:
            waited_ns = None if sync_ns is None else int(sync_ns[label])
            work_ns = None if row.cpu_ns is None else max(0, row.cpu_ns - (waited_ns or 0))
            side = None if work_ns is None else "CPU" if work_ns > row.gpu_ns else "GPU"
            balance = {"sync_ns": waited_ns, "gpu_per_cpu": ratio(row.gpu_ns, work_ns), "bound": side}
            rows.append(record(OperatorBalance, row, balance))
    rows.sort(key=lambda row: (-max(row.cpu_ns or 0, row.gpu_ns), row.operator))
    return OperatorBalances(tuple(rows[:n]), ranges_note(data))


def ranges_note(data: Selection) -> Notes:
    note = f"Ranges are shown, as there are no operators. To record those, use {requirements.OPERATORS.collect[0]}"
    return notes_if((data.operators.are_ranges, note))


def _totals(data: Selection, pattern: str) -> dict[int, OperatorTotal]:
    scopes, tally = data.operators, data.tally
    shown, cpu_ns = data.shown(scopes), scopes.spans.duration_ns.clip(0)
    outer, own_ns = ~scopes.recursive, scopes.own(tally, tally.duration_ns)
    columns = (
        shown,
        shown & scopes.spans.timed,
        scopes.without_nested(cpu_ns) * shown,
        cpu_ns * (outer & shown),
        own_ns,
        scopes.with_nested(own_ns) * outer,
        scopes.with_nested(scopes.own(tally, tally.launches)) * outer,
    )
    rows = zip(scopes.labels, *(scopes.by_label(column).tolist() for column in columns), strict=True)
    return {
        label: OperatorTotal(name, *((calls, self_ns, total_ns) if timed else (None, None, None)), *gpu)
        for label, (name, calls, timed, self_ns, total_ns, *gpu) in enumerate(rows)
        if (calls or gpu[-1]) and holds(name, pattern)
    }


class Breakdown(Struct, frozen=True):
    operator: Operator
    calls: int | None
    gpu_ns: int
    copy_ns: int | None
    """Of its copies and memsets."""
    distinct_kernels: int
    kernels: tuple[KernelShare, ...]
    notes: Notes


def breakdown(view: View, operator: Operator, n: int = ROWS) -> Breakdown:
    """Rank the kernels of one operator or range, including those of the operators nested in it."""
    data = select(view, requirements.OPERATORS)
    found = find_operator(data, operator)
    scopes = found.scopes
    inside = np.append(scopes.outermost(scopes.label == found.label) != UNKNOWN, False)
    own = data.tally.take(inside[scopes.owner(data.tally)])
    copy_ns = sum(int(work.duration_ns[inside[scopes.owner(work)]].sum()) for work in (data.copies, data.memsets))
    return Breakdown(
        found.name,
        int((data.shown(scopes) & (scopes.label == found.label)).sum()) if found.timed else None,
        int(own.duration_ns.sum()),
        copy_ns if found.timed else None,
        Groups(own.name).count,
        shares(data, own.name, own.duration_ns, own.launches, n),
        found.notes,
    )


class CallLaunch(Struct, frozen=True):
    kernel: Kernel
    start_ns: int | None
    duration_ns: int
    grid: Shape | None
    block: Shape | None
    launches: Annotated[int, JSON_ONLY]
    """More than one where the profile holds only their sum."""


class OperatorCall(Struct, frozen=True):
    call: int | None
    start_ns: int | None
    cpu_ns: int | None
    gpu_ns: int
    launches: int
    shapes: str | None
    kernels: tuple[CallLaunch, ...]
    """The first ten."""


class OperatorTrace(Struct, frozen=True):
    operator: Operator
    total_calls: int | None
    calls: tuple[OperatorCall, ...]
    notes: Notes


def trace(view: View, operator: Operator, n: int = ROWS) -> OperatorTrace:
    """List the calls of one operator or range, with their input shapes and the kernels that they launched."""
    data = select(view, requirements.OPERATORS)
    found = find_operator(data, operator)
    scopes, tally = found.scopes, data.tally
    calls = np.flatnonzero((scopes.label == found.label) & ~scopes.recursive & data.shown(scopes))
    owner = scopes.calls_of(found.label, tally)
    wanted = np.flatnonzero(np.isin(owner, calls[:n]))
    groups = Groups(owner[wanted])
    launched = {int(owner[wanted[rows[0]]]): wanted[rows] for rows in groups}
    listed = []
    for number, call in enumerate(calls[:n].tolist(), 1):
        rows = launched.get(call, wanted[:0])
        times = known(scopes.spans.start_ns[call]), known(scopes.spans.duration_ns[call])
        totals = int(tally.duration_ns[rows].sum()), int(tally.launches[rows].sum())
        listed.append(
            OperatorCall(
                number if found.timed else None, *times, *totals, scopes.shapes_of(call), _launches(data, rows)
            )
        )
    return OperatorTrace(found.name, len(calls) if found.timed else None, tuple(listed), found.notes)


def _launches(data: Selection, rows: Ints) -> tuple[CallLaunch, ...]:
    tally, kernels = data.tally, data.kernels
    return tuple(
        record(CallLaunch, data.row(kernels, row) if row < len(kernels) else None, data.row(tally, row))
        for row in rows[:LAUNCHES_PER_CALL].tolist()
    )
