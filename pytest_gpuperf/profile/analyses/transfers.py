"""Device memory: what is allocated, what copies cost, and how much of that the kernels hide."""

import re
from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Notes, Operator, known, notes_if, ratio, record
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.intervals import Intervals
from pytest_gpuperf.profile.lookup import kernel_names
from pytest_gpuperf.profile.model import Allocations, Direction, Transfers
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, look_up
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.errors import GpuperfError

TINY_COPY_BYTES = 4096  # PCIe moves this in a fraction of the microsecond that any copy costs.
_ADVICE = {
    "pageable": "A pageable copy goes through a staging buffer and blocks the host. Pin the memory.",
    "tiny": "A tiny copy spends its time on overhead. Batch such copies, or keep the data on the GPU.",
    "unified": "Unified memory migrates when it is touched. Prefetch it.",
}
_COLLECTIVE = re.compile(r"^(?:void )?[nr]ccl", re.IGNORECASE)


class DirectionTotal(Struct, frozen=True):
    direction: str | None
    copies: int
    time_ns: int
    total_bytes: int | None
    rate_bytes_per_s: float | None
    pageable: int
    tiny: int


class Copy(Struct, frozen=True):
    start_ns: int | None
    device: int
    stream: Annotated[int | None, JSON_ONLY]
    direction: str | None
    duration_ns: int
    size_bytes: int | None
    rate_bytes_per_s: float | None
    flags: tuple[str, ...]
    operator: Annotated[str | None, JSON_ONLY]


class CopyCosts(Struct, frozen=True):
    copies: int
    time_ns: int
    directions: tuple[DirectionTotal, ...]
    costliest: tuple[Copy, ...]
    notes: Notes


def transfers(view: View, n: int = ROWS) -> CopyCosts:
    """Sum the copies by direction, and list those that take the longest.

    A copy is flagged if it uses pageable or unified memory, or if it is tiny (under 4 KiB).
    """
    data = select(view, requirements.TIMELINE)
    copies = data.copies
    groups = Groups(copies.direction)
    directions = sorted((_direction_total(copies.take(rows)) for rows in groups), key=lambda total: -total.time_ns)
    flags = {"pageable": copies.pageable == 1, "tiny": _tiny(copies), "unified": copies.unified}
    costliest = (
        record(
            Copy,
            data.row(copies, row),
            direction=_direction(copies, row),
            size_bytes=known(copies.bytes[row]),
            rate_bytes_per_s=ratio(known(copies.bytes[row]), copies.duration_ns[row] / 1e9),
            flags=tuple(flag for flag, raised in flags.items() if raised[row]),
            operator=data.operators.name_of(data.operators.owner(copies)[row]),
        )
        for row in largest(copies.duration_ns, n)
    )
    notes = tuple(_ADVICE[flag] for flag, raised in flags.items() if raised.any())
    return CopyCosts(len(copies), int(copies.duration_ns.sum()), tuple(directions), tuple(costliest), notes)


def _tiny(copies: Transfers) -> Flags:
    tiny: Flags = (copies.bytes != UNKNOWN) & (copies.bytes < TINY_COPY_BYTES)
    return tiny


def _direction(copies: Transfers, row: int) -> str | None:
    code = int(copies.direction[row])
    return Direction(code).name.lower().replace("_", " ") if 0 <= code <= max(Direction) else None


def _direction_total(copies: Transfers) -> DirectionTotal:
    sized = copies.bytes != UNKNOWN
    total_bytes = int(copies.bytes[sized].sum()) if sized.any() else None
    return DirectionTotal(
        _direction(copies, 0),
        len(copies),
        int(copies.duration_ns.sum()),
        total_bytes,
        ratio(total_bytes, copies.duration_ns[sized].sum() / 1e9),
        int((copies.pageable == 1).sum()),
        int(_tiny(copies).sum()),
    )


class DeviceOverlap(Struct, frozen=True):
    device: int
    work: str
    """Copies, hidden behind any kernel; or collectives (NCCL, RCCL, or as named), hidden behind other kernels."""
    time_ns: int
    hidden_ns: int
    exposed_ns: int
    hidden_share: float | None


class Overlap(Struct, frozen=True):
    copy_ns: int
    hidden_ns: int
    hidden_share: float | None
    devices: tuple[DeviceOverlap, ...]


def overlap(view: View, pattern: str = "") -> Overlap:
    """Show how much copy time is hidden behind kernels on the same GPU.

    NCCL's and RCCL's collectives get a row of their own. PATTERN names other communication kernels to count with
    them; write `|` between several, as in `cross_device_reduce|deep_ep`. Two copies that run at the same time count
    once. Memsets do not count as copies.
    """
    data = select(view, requirements.TIMELINE)
    named = {name for part in pattern.split("|") if part for name in kernel_names(data, part)}
    if pattern and not named:
        raise GpuperfError(f"no kernel matches {pattern!r}; `kernels` lists them")
    copies, collectives = [], []
    for device, work in data.activity.by_device().items():
        moving, running = work.only(Kind.COPY), work.only(Kind.KERNEL, Kind.GRAPH)
        if len(moving):
            copies.append(_device_overlap(device, "copies", moving.busy(), running.busy()))
        if (collective := _collectives(data, running.name, named)).any():
            sides = (
                Intervals.union(running.start_ns[rows], running.end_ns[rows]) for rows in (collective, ~collective)
            )
            collectives.append(_device_overlap(device, "collectives", *sides))
    copy_ns, hidden_ns = sum(row.time_ns for row in copies), sum(row.hidden_ns for row in copies)
    return Overlap(copy_ns, hidden_ns, ratio(hidden_ns, copy_ns), (*copies, *collectives))


def _collectives(data: Selection, names: Ids, named: set[int]) -> Flags:
    groups = Groups(names)
    return np.isin(names, [name for name in names[groups.first] if name in named or _COLLECTIVE.match(data.name(name))])


def _device_overlap(device: int, work: str, moving: Intervals, cover: Intervals) -> DeviceOverlap:
    time_ns, hidden_ns = moving.length_ns, cover.shared_ns(moving)
    return DeviceOverlap(device, work, time_ns, hidden_ns, time_ns - hidden_ns, ratio(hidden_ns, time_ns))


class DeviceMemory(Struct, frozen=True):
    process: int
    device: int
    peak_bytes: int
    peak_at_ns: int | None
    reserved_bytes: int | None
    allocations: int
    frees: int
    never_freed: int
    never_freed_bytes: int


class Allocation(Struct, frozen=True):
    at_ns: int | None
    device: int
    size_bytes: int
    freed: bool
    operator: Operator | None
    """The outermost."""


class Churn(Struct, frozen=True):
    device: int
    size_bytes: int
    times: int
    """That it was allocated, and then freed."""
    total_bytes: int


class Memory(Struct, frozen=True):
    devices: tuple[DeviceMemory, ...]
    largest: tuple[Allocation, ...]
    never_freed: tuple[Allocation, ...]
    churn: tuple[Churn, ...]
    notes: Notes


def memory(view: View, n: int = ROWS) -> Memory:
    """Show the peak of GPU memory, the largest allocations, and those that are never freed.

    "Never freed" means not freed before the profile ends. "Churn" lists the sizes that are allocated and freed again
    and again. `focus` and `ignore` select an allocation by the kernels of the operator that made it.
    """
    data = select(view, requirements.ALLOCATIONS)
    events = data.profile.allocations
    events = events.take(events.device != UNKNOWN)
    kept, unfreed, made = _passing(data, events), _never_freed(events), events.bytes > 0
    devices = tuple(
        _device_memory(events.take(rows), kept[rows], unfreed[rows])
        for rows in Groups(events.device, events.process)
        if kept[rows].any()
    )
    cycled = events.take(kept & made & ~unfreed)
    sizes = Groups(cycled.device, cycled.bytes)
    total_bytes = sizes.sum(cycled.bytes) * (sizes.sizes > 1)
    top = [i for i in largest(total_bytes, n) if total_bytes[i]]
    columns = cycled.device[sizes.first], cycled.bytes[sizes.first], sizes.sizes, total_bytes
    churn = map(Churn, *(column[top].tolist() for column in columns))

    def biggest(chosen: Flags) -> tuple[Allocation, ...]:
        rows = np.flatnonzero(chosen)
        rows = rows[largest(events.bytes[rows], n)]
        operators = map(data.operators.name_of, look_up(data.operators.root, events.op[rows]))
        columns = events.device[rows].tolist(), events.bytes[rows].tolist(), (~unfreed[rows]).tolist()
        return tuple(map(Allocation, map(known, events.time_ns[rows]), *columns, operators))

    notes = notes_if(
        (not len(events), "Every allocation in this profile is of host memory."),
        ((events.allocated_bytes == UNKNOWN).any(), "The peak leaves out memory allocated before the profile began."),
        ((events.address == UNKNOWN).any(), "No addresses are recorded, so a free is matched by its size."),
    )
    return Memory(devices, biggest(kept & made), biggest(kept & unfreed), tuple(churn), notes)


def _passing(data: Selection, events: Allocations) -> Flags:
    owner_shown = np.append(data.shown(data.operators)[data.operators.root], data.filters.focus is None)
    by_name = owner_shown[events.op] | (data.filters.focus is None and not data.filters.ignore)
    passing: Flags = by_name & data.in_region(events.time_ns, events.process)
    return passing


def _never_freed(events: Allocations) -> Flags:
    """A free undoes the latest allocation at its address; with no addresses, the latest of its size."""
    size = np.where(events.address == UNKNOWN, np.abs(events.bytes), 0)
    blocks = Groups(events.device, events.process, events.address, size)
    order = blocks.order
    # Each block's count of live allocations, lifted above all earlier blocks' so that one pass serves them all.
    live: Ints = np.cumsum(np.sign(events.bytes[order])) + blocks.ids[order] * (2 * len(order) + 1)
    unfreed = np.zeros(len(order), np.bool_)
    unfreed[order] = np.minimum.accumulate(live[::-1])[::-1] == live
    return unfreed & (events.bytes > 0)


def _device_memory(events: Allocations, kept: Flags, unfreed: Flags) -> DeviceMemory:
    held = np.where(events.allocated_bytes == UNKNOWN, np.cumsum(events.bytes), events.allocated_bytes)[kept]
    events, unfreed, peak = events.take(kept), unfreed[kept], int(np.argmax(held))
    return DeviceMemory(
        int(events.process[0]),
        int(events.device[0]),
        max(0, int(held[peak])),
        known(events.time_ns[peak]),
        known(events.reserved_bytes.max()),
        int((events.bytes > 0).sum()),
        int((events.bytes < 0).sum()),
        int(unfreed.sum()),
        int(events.bytes[unfreed].sum()),
    )
