"""Puts one layer's tables in order, and ties each piece of GPU work to what surrounded its launch call.

A reference that the reader has set stands wherever none is found here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_gpuperf.profile.intervals import depths, first_match, innermost, parents
from pytest_gpuperf.profile.model import Allocations, Calls, GpuWork, HostSpans, RangeKind, Spans
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, look_up

GPU_WORK = ("kernels", "copies", "memsets", "graphs", "excluded")
_NESTED = ("ops", "ranges", "frames")

Tables = dict[str, Any]


def link(tables: Tables) -> None:
    sort(tables)
    for name in _NESTED:
        tables[name] = _nested(tables[name])
    ops, calls, allocations = tables["ops"], tables["calls"], tables["allocations"]
    tables["ops"] = ops = ops.having(frame=_or(_around(tables["frames"], _middle(ops), ops), ops.frame))
    tables["calls"] = calls.having(op=_or(_around(ops, _middle(calls), calls), calls.op))
    tables["allocations"] = allocations.having(op=_or(_around(ops, allocations.time_ns, allocations), allocations.op))
    for name in GPU_WORK:
        if len(tables[name]):
            tables[name] = _attributed(tables[name], tables)


def sort(tables: Tables) -> None:
    """Sorts each table by time, and renumbers the references to its rows."""
    for name in tables:
        order = _order(tables[name])
        if order is None or np.all(order[1:] > order[:-1]):
            continue
        tables[name] = tables[name].take(order)
        moved_to = np.empty(len(order), np.int32)
        moved_to[order] = np.arange(len(order))
        renumber(tables, name, moved_to)


def renumber(tables: Tables, target: str, moved_to: Ids | Ints) -> None:
    """Rewrites every column that refers to rows of the target."""
    for name, table in tables.items():
        referring = [spec.name for spec in table.schema() if spec.metadata["refers"] == target]
        if referring:
            tables[name] = table.having(**{each: look_up(moved_to, getattr(table, each)) for each in referring})


def first_time(tables: Tables) -> int | None:
    known = [times[times != UNKNOWN] for _, _, times in _clocks(tables)]
    return min((int(times.min()) for times in known if len(times)), default=None)


def shift(tables: Tables, by_ns: int) -> None:
    for name, column, times in list(_clocks(tables)):
        tables[name] = tables[name].having(**{column: np.where(times == UNKNOWN, UNKNOWN, times + by_ns)})


def _clocks(tables: Tables) -> Iterator[tuple[str, str, Ints]]:
    for name, table in tables.items():
        yield from ((name, column, times) for column, times in table.columns() if column in ("start_ns", "time_ns"))


def _order(table: object) -> Ints | None:
    if isinstance(table, Allocations):
        return np.argsort(table.time_ns, kind="stable")
    if not isinstance(table, Spans):
        return None
    start = table.start_ns.view(np.uint64)  # which puts UNKNOWN last
    if isinstance(table, HostSpans):
        return np.lexsort((np.where(table.timed, -table.duration_ns, 0), start))
    return np.argsort(start, kind="stable")


def _nested(table: Any) -> Any:
    timed = slice(np.count_nonzero(table.timed))
    parent = table.parent.copy()
    parent[timed] = parents(table.start_ns[timed], table.end_ns[timed], (table.process[timed], table.thread[timed]))
    return table.having(parent=parent, depth=depths(parent))


def _middle(spans: Spans) -> Ints:
    """Stands for a call, because its ends are rounded, and on another clock than the operator's around it."""
    return np.where(spans.timed, spans.start_ns + spans.duration_ns // 2, UNKNOWN)


def _around(spans: HostSpans, time: Ints, events: HostSpans | Allocations) -> Ints:
    timed = spans.take(slice(np.count_nonzero(spans.timed)))
    return innermost(timed.start_ns, timed.end_ns, (timed.process, timed.thread), time, (events.process, events.thread))


def _around_on_any_thread(spans: HostSpans, among: Flags, calls: Calls) -> Ints:
    rows = np.flatnonzero(among & spans.timed)
    start, end = spans.start_ns[rows], spans.end_ns[rows]
    return look_up(rows, innermost(start, end, (spans.process[rows],), _middle(calls), (calls.process,)))


def _attributed(work: GpuWork, tables: Tables) -> GpuWork:
    calls, ops, ranges = tables["calls"], tables["ops"], tables["ranges"]
    call = first_match((calls.process, calls.correlation), (work.process, work.correlation))
    call = _or(np.where(work.correlation == UNKNOWN, UNKNOWN, call), work.call)
    rows = np.flatnonzero(call != UNKNOWN)
    launches = calls.take(call[rows])

    def spread(found: Ints, given: Ids) -> Ids:
        result = given.copy()
        result[rows] = _or(found, given[rows])
        return result

    op = spread(launches.op, work.op)
    frame = spread(_around(tables["frames"], _middle(launches), launches), work.frame)
    on_thread = _around(ranges, _middle(launches), launches)
    return work.having(
        call=call,
        op=op,
        frame=_or(frame, look_up(ops.frame, op)),
        range=spread(_or(on_thread, _around_on_any_thread(ranges, ranges.timed, launches)), work.range),
        step=spread(_around_on_any_thread(ranges, ranges.kind == RangeKind.STEP, launches), work.step),
    )


def _or(found: Ids | Ints, otherwise: Ids | Ints) -> Ints:
    return np.where(found != UNKNOWN, found, otherwise)
