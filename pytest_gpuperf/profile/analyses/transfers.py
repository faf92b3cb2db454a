"""Copies: what they cost, and how much of that the kernels hide."""

import re
from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Notes, known, ratio, record
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.intervals import Intervals
from pytest_gpuperf.profile.model import Direction, Transfers
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids
from pytest_gpuperf.profile.view import Selection, View, select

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
    """Copies, hidden behind any kernel; or collectives (NCCL, RCCL), hidden behind other kernels."""
    time_ns: int
    hidden_ns: int
    exposed_ns: int
    hidden_share: float | None


class Overlap(Struct, frozen=True):
    copy_ns: int
    hidden_ns: int
    hidden_share: float | None
    devices: tuple[DeviceOverlap, ...]


def overlap(view: View) -> Overlap:
    """Show how much copy time is hidden behind kernels on the same GPU.

    NCCL's and RCCL's collectives get a row of their own. Two copies that run at the same time count once. Memsets do
    not count as copies.
    """
    data = select(view, requirements.TIMELINE)
    copies, collectives = [], []
    for device, work in data.activity.by_device().items():
        moving, running = work.only(Kind.COPY), work.only(Kind.KERNEL, Kind.GRAPH)
        if len(moving):
            copies.append(_device_overlap(device, "copies", moving.busy(), running.busy()))
        if (collective := _collectives(data, running.name)).any():
            sides = (
                Intervals.union(running.start_ns[rows], running.end_ns[rows]) for rows in (collective, ~collective)
            )
            collectives.append(_device_overlap(device, "collectives", *sides))
    copy_ns, hidden_ns = sum(row.time_ns for row in copies), sum(row.hidden_ns for row in copies)
    return Overlap(copy_ns, hidden_ns, ratio(hidden_ns, copy_ns), (*copies, *collectives))


def _collectives(data: Selection, names: Ids) -> Flags:
    groups = Groups(names)
    return np.isin(names, [name for name in names[groups.first] if _COLLECTIVE.match(data.name(name))])


def _device_overlap(device: int, work: str, moving: Intervals, cover: Intervals) -> DeviceOverlap:
    time_ns, hidden_ns = moving.length_ns, cover.shared_ns(moving)
    return DeviceOverlap(device, work, time_ns, hidden_ns, time_ns - hidden_ns, ratio(hidden_ns, time_ns))
