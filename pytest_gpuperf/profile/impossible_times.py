"""Finds the events whose recorded times cannot be true, and takes those times out of a profile.

CUPTI writes zeros when it runs out of memory, or uses another clock; ROCm may report a kernel's end seconds late.
Each rule here needs a contradiction with the other events, so that a kernel which really was slow is kept.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.intervals import first_match
from pytest_gpuperf.profile.linking import Tables
from pytest_gpuperf.profile.model import GpuWork, RangeKind
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, Table, column, look_up, number
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted, duration, listed

MAX_NS = 2**62  # The year 2116 as an epoch time. The sum of two such times still fits a column.
UNREADABLE = -MAX_NS  # What a reader gives for a time that is missing, or is not a number.
LONGEST_NS = 7 * 24 * 3600 * 10**9  # No profiler records for a week.
ROUNDING_NS = 1_000  # Rounding the two ends of a short event can leave it this far below zero.
APART_NS = 3600 * 10**9  # A recording seldom pauses for an hour, and a wrong clock is off by far more.
CLOCK_SKEW_NS = 10**8  # The GPU's and the host's clocks may differ by milliseconds, but not by this much.
OVERRUN_NS = 100_000  # Programmatic dependent launch overlaps neighbours on a stream, but does not reorder their ends.
TRAILING_NS = 10**9  # Stopping a profiler waits for the GPU, so no work ends this long after all else.
ALONE_NS = 60 * 10**9  # Work that has no namesakes to compare with needs to trail by this much.
UNUSUAL = 10  # So many times its median makes a launch's duration suspect, given a contradiction as well.
WITNESSES = 3  # So many other events that contradict one are no accident.
NAME_WIDTH = 120  # Enough of a name to search the file for.
NAMED = 3  # The note names so many events, and counts the rest.

_GPU = ("kernels", "copies", "memsets", "graphs")
_WAITING_CALLS = ("cudaDeviceSynchronize", "hipDeviceSynchronize")
_TABLES = (*_GPU, "calls", "ops", "ranges", "frames")


class _Events(Table):
    """The rows with a clock of all those tables, with the work on the GPU first."""

    table: Ids = column(np.int32)
    row: Ids = column(np.int32)
    start_ns: Ints = number()
    duration_ns: Ints = number()
    waits: Flags = column(np.bool_, False)
    """It is a call that returns only when the GPU has ended all its work."""


def set_aside(tables: Tables, strings: Sequence[str]) -> list[str]:
    """Changes the tables, which are not linked yet, and returns a note if there was anything to change.

    Such GPU work is removed, and kernels and graphs go to `excluded`. Such an event on the host loses its times.
    """
    events, causes, suspects = _events(tables, strings), [], []
    for cause, rule in _RULES.items():
        if len(events) and (found := rule(events, tables)).any():
            suspects.append(events.take(found))
            causes += [cause] * len(suspects[-1])
            events = events.take(~found)
    found_events = _Events.concatenate(suspects)
    note = _note(found_events, causes, tables, strings)
    if causes and not len(events):
        raise GpuperfError(f"it is damaged. {note}")
    for index, name in enumerate(_TABLES):
        _remove(tables, name, found_events.row[found_events.table == index])
    _clear_stray_allocations(tables, events)
    return [note] if causes else []


def _events(tables: Tables, strings: Sequence[str]) -> _Events:
    parts, waiting = [], [at for at, text in enumerate(strings) if text in _WAITING_CALLS]
    for index, spans in enumerate(tables[name] for name in _TABLES):
        rows = np.flatnonzero(spans.timed)
        times = {"start_ns": spans.start_ns[rows], "duration_ns": spans.duration_ns[rows]}
        waits = np.isin(spans.name[rows], waiting) & (_TABLES[index] == "calls")
        parts.append(_Events.of(len(rows), table=index, row=rows, waits=waits, **times))
    return _Events.concatenate(parts)


def _work(events: _Events, tables: Tables, name: str) -> Ints:
    """That column, for the events on the GPU."""
    parts = (getattr(tables[table], name)[events.row[events.table == index]] for index, table in enumerate(_GPU))
    return np.concatenate(list(parts))


def _unreadable(events: _Events, tables: Tables) -> Flags:
    found: Flags = (np.abs(events.start_ns) >= MAX_NS) | (events.duration_ns == UNREADABLE)
    return found


def _backward(events: _Events, tables: Tables) -> Flags:
    return events.duration_ns <= -ROUNDING_NS


def _endless(events: _Events, tables: Tables) -> Flags:
    return events.duration_ns > LONGEST_NS


def _on_another_clock(events: _Events, tables: Tables) -> Flags:
    """Events an hour from the bulk are a recording of their own if they have several times, and the host took part."""
    if np.ptp(events.start_ns) < APART_NS:
        return np.zeros(len(events), np.bool_)
    order = np.argsort(events.start_ns)
    starts_ns = events.start_ns[order]
    pauses_ns = starts_ns[1:] - np.maximum.accumulate(starts_ns + events.duration_ns[order])[:-1]
    cluster = np.empty(len(events), np.int64)
    cluster[order] = np.cumsum(np.append(False, pauses_ns > APART_NS))
    moments = np.bincount(cluster[order], np.append(True, np.diff(starts_ns) > 0))
    has_host = np.bincount(cluster, events.table >= len(_GPU)) > 0
    main = int(np.argmax(moments))
    stray: Flags = (moments == 1) | (has_host[main] & ~has_host)
    stray[main] = False
    found: Flags = stray[cluster] & (moments[main] > 1)
    return found


def _launch_ns(events: _Events, tables: Tables, moment: str = "start_ns") -> Ints:
    """That moment of the launch call of each event on the GPU, if it has one."""
    calls, rows = tables["calls"], events.row[events.table == _TABLES.index("calls")]
    process, correlation = (_work(events, tables, name) for name in ("process", "correlation"))
    call = first_match((calls.process[rows], calls.correlation[rows]), (process, correlation))
    return np.where(correlation == UNKNOWN, UNKNOWN, look_up(getattr(calls, moment)[rows], call))


def _before_its_launch(events: _Events, tables: Tables) -> Flags:
    """If most work is early, it is the two clocks that differ, and the durations are still true."""
    launch_ns = _launch_ns(events, tables)
    work = events.take(slice(len(launch_ns)))
    early = (launch_ns != UNKNOWN) & (work.start_ns < launch_ns - CLOCK_SKEW_NS)
    zeros = (
        (work.start_ns == 0) & (launch_ns > ROUNDING_NS) & ((work.duration_ns == 0) | (work.duration_ns > launch_ns))
    )
    found = np.zeros(len(events), np.bool_)
    found[: len(work)] = zeros | (early & (2 * early.sum() < np.count_nonzero(launch_ns != UNKNOWN)))
    return found


def _unusual(events: _Events, tables: Tables, rows: Ints) -> Flags:
    """Whether each of those events on the GPU is far longer than the median of its name."""
    names = Groups(_work(events, tables, "name"))
    medians_ns = np.zeros(names.count)
    for group in np.unique(names.ids[rows]):
        medians_ns[group] = np.quantile(events.duration_ns[names.rows(group)], 0.5, method="lower")
    found: Flags = events.duration_ns[rows] > UNUSUAL * medians_ns[names.ids[rows]]
    return found


def _outlasting_its_stream(events: _Events, tables: Tables) -> Flags:
    """A stream ends its work in order. Only the branches of one graph, and migrations of unified memory, do not."""
    process, device, stream, correlation = (
        _work(events, tables, name) for name in ("process", "device", "stream", "correlation")
    )
    ordered = stream != UNKNOWN
    copies = np.flatnonzero(events.table == _TABLES.index("copies"))
    ordered[copies] &= ~tables["copies"].unified[events.row[copies]]
    suspect, certain = np.zeros((2, len(events)), np.bool_)
    for rows in Groups(process, device, stream):
        rows = rows[ordered[rows]]
        rows = rows[np.argsort(events.start_ns[rows], kind="stable")]
        starts_ns, ends_ns = events.start_ns[rows], events.start_ns[rows] + events.duration_ns[rows]
        late = np.flatnonzero(ends_ns[:-1] - OVERRUN_NS > np.minimum.accumulate(ends_ns[::-1])[::-1][1:])
        last = np.searchsorted(starts_ns, ends_ns[late]) - 1
        suspect[rows[late]] = (correlation[rows[last]] != correlation[rows[late]]) | (
            correlation[rows[late]] == UNKNOWN
        )
        room_ns = starts_ns[late + 1] - starts_ns[late]
        certain[rows[late]] = (last - late >= WITNESSES) & (events.duration_ns[rows[late]] > UNUSUAL * room_ns)
    if len(rows := np.flatnonzero(suspect & ~certain)):
        suspect[rows] = _unusual(events, tables, rows)
    return suspect


def _outlasting_a_synchronisation(events: _Events, tables: Tables) -> Flags:
    """The call does not say which GPU it waits for, so it is evidence only where there is one GPU and one process."""
    found, waits = np.zeros(len(events), np.bool_), events.take(events.waits)
    long = np.flatnonzero((events.table < len(_GPU)) & (events.duration_ns > CLOCK_SKEW_NS))
    if not len(long) or Groups(_work(events, tables, "process"), _work(events, tables, "device")).count > 1:
        return found
    waits = waits.take(np.argsort(waits.start_ns))
    launched_ns, starts_ns = _launch_ns(events, tables, "end_ns")[long], events.start_ns[long]
    following = np.searchsorted(waits.start_ns, np.where(launched_ns == UNKNOWN, starts_ns, launched_ns))
    returned_ns = np.append(waits.start_ns + waits.duration_ns, MAX_NS)[following]
    found[long] = (starts_ns < returned_ns) & (returned_ns < starts_ns + events.duration_ns[long] - CLOCK_SKEW_NS)
    return found


def _after_the_recording(events: _Events, tables: Tables) -> Flags:
    """The last work on a stream has no successor to contradict it, but it ends alone, long after everything else."""
    found, ends_ns = np.zeros(len(events), np.bool_), events.start_ns + events.duration_ns
    last = int(np.argmax(ends_ns))
    if len(events) <= WITNESSES or events.table[last] >= len(_GPU):
        return found
    others_end_ns = np.delete(ends_ns, last).max()
    if events.start_ns[last] - others_end_ns > max(TRAILING_NS, UNUSUAL * (others_end_ns - events.start_ns.min())):
        found[last] = _launch_ns(events, tables)[last] != UNKNOWN
    elif ends_ns[last] - others_end_ns > TRAILING_NS:
        alone_ns = max(ALONE_NS, UNUSUAL * (others_end_ns - events.start_ns.min()))
        found[last] = ends_ns[last] - others_end_ns > alone_ns or _unusual(events, tables, np.array([last]))[0]
    return found


_RULES: dict[str, Callable[[_Events, Tables], Flags]] = {
    "has no readable time": _unreadable,
    "ends before it starts": _backward,
    "claims to take {}": _endless,
    "lies hours from all other events": _on_another_clock,
    "starts before its launch call": _before_its_launch,
    "claims to take {}, though later work on its stream ended sooner": _outlasting_its_stream,
    "claims to take {}, though a synchronisation returned sooner": _outlasting_a_synchronisation,
    "claims to take {}, and ends long after the recording": _after_the_recording,
}


def _note(events: _Events, causes: list[str], tables: Tables, strings: Sequence[str]) -> str:
    examples = []
    for at, cause in enumerate(causes):
        name = tables[_TABLES[events.table[at]]].name[events.row[at]]
        label = strings[name][:NAME_WIDTH] if name != UNKNOWN else "an event"
        examples.append(f"{label} {cause.format(duration(events.duration_ns[at] / 1e9))}")
    named = listed(examples, NAMED, separator="; ")
    return f"The times of {counted(len(causes), 'event')} cannot be true, and are set aside: {named}."


def _remove(tables: Tables, name: str, rows: Ids) -> None:
    spans = tables[name]
    gone = np.zeros(len(spans), np.bool_)
    gone[rows] = True
    spans = spans.having(duration_ns=np.where(spans.timed, spans.duration_ns.clip(0), spans.duration_ns))
    if not len(rows):
        tables[name] = spans
    elif name in _GPU:
        tables[name] = spans.take(~gone)
        if name in ("kernels", "graphs"):
            kept = {spec.name: getattr(spans, spec.name)[gone] for spec in GpuWork.schema()}
            lost = GpuWork.of(len(rows), **kept | {"start_ns": UNKNOWN, "duration_ns": 0})
            tables["excluded"] = GpuWork.concatenate([tables["excluded"], lost])
    else:
        if name == "ranges" and (spans.kind[gone] == RangeKind.STEP).any():  # the steps can no longer be counted
            spans = spans.having(kind=np.where(spans.kind == RangeKind.STEP, RangeKind.ANNOTATION, spans.kind))
        times = {column: np.where(gone, UNKNOWN, getattr(spans, column)) for column in ("start_ns", "duration_ns")}
        tables[name] = spans.having(**times)


def _clear_stray_allocations(tables: Tables, events: _Events) -> None:
    """Their sizes still count, but their times must not move the profile's origin."""
    times_ns = tables["allocations"].time_ns
    first_ns = events.start_ns.min() - APART_NS if len(events) else UNREADABLE
    tables["allocations"] = tables["allocations"].having(time_ns=np.where(times_ns <= first_ns, UNKNOWN, times_ns))
