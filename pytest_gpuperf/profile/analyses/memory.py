"""GPU memory: its peak, what is never freed, and what is allocated again and again."""

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.fields import ROWS, Notes, Operator, known, notes_if
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.model import Allocations
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ints, look_up
from pytest_gpuperf.profile.view import Selection, View, select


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
