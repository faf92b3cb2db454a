"""Work that costs more to launch than to run, and how it could be launched less often."""

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import ROWS, Kernel, Notes, notes_if, ratio, record
from pytest_gpuperf.profile.grouping import Groups, largest, sums
from pytest_gpuperf.profile.table import UNKNOWN, Ids, Ints, look_up
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.units import counted

LAUNCH_CALL_NS = 5_000  # What a launch call typically takes, for profiles that did not record it.
NEIGHBOUR_GAP_NS = 5_000  # A shorter gap is the cost of the launch alone: nothing else came between the two.
SEQUENCE_STREAMS = 16  # The busiest streams are searched for sequences; each search costs a few passes.


FEWEST_REPEATS = 3  # A short pattern occurs twice by chance.
LONG_PATTERN = 8  # One this long does not, so two repeats of it count.
SAMPLE = 1 << 16  # Periods are guessed from this many items, then checked against all of them.
PERIODS_PER_LENGTH = 4  # The commonest distances between equal windows of each length are tried.
WINDOW_LENGTHS = 11  # Windows of 1, 2, 4 ... 1,024 items: the long ones see past the layers to the whole step.


class SmallKernel(Struct, frozen=True):
    kernel: Kernel
    small: int
    """Its launches that were shorter than their calls. The times are of those."""
    launches: int
    mean_ns: float
    mean_call_ns: float
    calls_ns: int


class SmallKernels(Struct, frozen=True):
    small_launches: int
    share_of_launches: float | None
    gpu_time_ns: int
    launch_calls_ns: int
    kernels: tuple[SmallKernel, ...]
    notes: Notes


def small(view: View, n: int = ROWS) -> SmallKernels:
    """Find the kernels that take less time to run than to launch.

    Where the profile does not record a launch call, it is assumed to take 5 us. The kernels of a CUDA graph share the
    time of its one launch call.
    """
    data = select(view, requirements.KERNELS)
    tally, call = data.tally, data.kernels.call
    call_ns = LAUNCH_CALL_NS * tally.launches
    measured_ns = look_up(data.profile.calls.duration_ns, call)
    measured = np.flatnonzero(measured_ns != UNKNOWN)
    call_ns[measured] = measured_ns[measured] // _launches_per_call(data)[call[measured]]
    short = tally.duration_ns < call_ns
    count = len(data.profile.strings)
    launches = sums(tally.name, tally.launches, count)
    smalls, gpu_ns, calls_ns = (
        sums(tally.name, short * x, count) for x in (tally.launches, tally.duration_ns, call_ns)
    )
    rows = (
        SmallKernel(
            data.name(i),
            int(smalls[i]),
            int(launches[i]),
            float(gpu_ns[i] / smalls[i]),
            float(calls_ns[i] / smalls[i]),
            int(calls_ns[i]),
        )
        for i in largest(calls_ns, n)
        if smalls[i]
    )
    assumed = int(launches.sum()) - len(measured)
    note = f"No launch call is recorded for {counted(assumed, 'launch')}; {LAUNCH_CALL_NS / 1e3:g} us is assumed."
    totals = int(smalls.sum()), ratio(smalls.sum(), launches.sum()), int(gpu_ns.sum()), int(calls_ns.sum())
    return SmallKernels(*totals, tuple(rows), notes_if((assumed, note)))


def _launches_per_call(data: Selection) -> Ints:
    call = data.profile.kernels.call
    return sums(call, np.ones(len(call), np.int64), len(data.profile.calls))


class Neighbours(Struct, frozen=True):
    first: Kernel
    second: Kernel
    times: int
    gaps_ns: int
    mean_pair_ns: float
    """The two kernels' durations together."""


class Repetition(Struct, frozen=True):
    starts_with: Kernel
    process: int
    device: int
    stream: int
    kernels: int
    repeats: int
    gpu_ns: int
    idle_ns: int
    """On that stream, between the first launch and the last."""
    in_graph: bool
    """Most of them are launched as a graph already."""


class Fusion(Struct, frozen=True):
    close_pairs: int
    gaps_ns: int
    neighbours: tuple[Neighbours, ...]
    graph_candidates: tuple[Repetition, ...]


def fuse(view: View, n: int = ROWS) -> Fusion:
    """Find kernels that could be fused, and repeating sequences that could become CUDA graphs.

    Two kernels are neighbours if one follows the other on a stream within 5 us. The most frequent pairs come first.
    """
    data = select(view, requirements.TIMELINE)
    work, queues = data.activity, data.by_stream
    before, after = queues.groups.order[:-1], queues.groups.order[1:]
    gap_ns, is_kernel, each_ns = queues.gap_ns[after], work.kind == Kind.KERNEL, work.duration_ns
    close = is_kernel[before] & is_kernel[after] & (gap_ns != UNKNOWN) & (gap_ns < NEIGHBOUR_GAP_NS)
    before, after, gap_ns = before[close], after[close], gap_ns[close]
    pairs = Groups(work.name[before], work.name[after])
    gaps_ns, pair_ns = pairs.sum(gap_ns), pairs.sum(each_ns[before] + each_ns[after])
    neighbours = (
        Neighbours(
            data.name(work.name[before[pairs.first[i]]]),
            data.name(work.name[after[pairs.first[i]]]),
            int(pairs.sizes[i]),
            int(gaps_ns[i]),
            float(pair_ns[i] / pairs.sizes[i]),
        )
        for i in np.lexsort((pair_ns, -pairs.sizes))[:n]
    )
    return Fusion(len(after), int(gap_ns.sum()), tuple(neighbours), _sequences(data)[:n])


def _sequences(data: Selection) -> tuple[Repetition, ...]:
    work, queues, found = data.activity, data.by_stream, []
    each_ns, idle_ns, per_call = work.duration_ns, queues.gap_ns.clip(0), _launches_per_call(data)
    shares_call = look_up(per_call, work.call) > 1
    for queue in largest(queues.groups.sizes, SEQUENCE_STREAMS):
        rows = queues.groups.rows(queue)
        places = np.flatnonzero(work.kind[rows] == Kind.KERNEL)
        for start, length, times in repeats(work.name[rows[places]]):
            run = places[start : start + length * times]
            first = data.row(work, rows[run[0]])
            sums_ns = {
                "gpu_ns": int(each_ns[rows[run]].sum()),
                "idle_ns": int(idle_ns[rows[run[0] + 1 : run[-1] + 1]].sum()),
            }
            pattern = {"starts_with": first["kernel"], "kernels": length, "repeats": times}
            found.append(
                record(Repetition, first, pattern, sums_ns, in_graph=bool(shares_call[rows[run]].mean() > 0.5))
            )
    return tuple(sorted(found, key=lambda entry: -entry.kernels * entry.repeats))


def repeats(items: Ids) -> list[tuple[int, int, int]]:
    """The start, period and number of repeats of the longest run of each period. No two runs overlap."""
    runs = []
    for period in _periods(items):
        breaks = np.flatnonzero(np.concatenate(([True], items[period:] != items[:-period], [True])))
        longest = int(np.argmax(np.diff(breaks)))
        times = 1 + int(breaks[longest + 1] - breaks[longest] - 1) // period
        if times >= (2 if period >= LONG_PATTERN else FEWEST_REPEATS):
            runs.append((int(breaks[longest]), period, times))
    kept: list[tuple[int, int, int]] = []
    for start, period, times in sorted(runs, key=lambda run: (-run[1] * run[2], run[1])):
        if all(start + period * times <= other or other + size * count <= start for other, size, count in kept):
            kept.append((start, period, times))
    return kept


def _periods(items: Ids) -> set[int]:
    start = max(0, (len(items) - SAMPLE) // 2)
    windows, periods = Groups(items[start : start + SAMPLE]), set()
    for doubling in range(WINDOW_LENGTHS):
        order = windows.order
        distances = np.bincount(np.diff(order)[np.diff(windows.ids[order]) == 0])
        periods |= {period for period in largest(distances, PERIODS_PER_LENGTH) if distances[period]}
        windows = Groups(windows.ids[: -(1 << doubling)], windows.ids[1 << doubling :])
    return periods
