"""Occupancy: how many warps a kernel keeps on each SM, and what stops it from keeping more."""

import math
from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.kernels.code import occupancy as calculator
from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.roofline import FULL_WAVE
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, Shape, finite, known, notes_if, record
from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.model import Counters, Device, Kernels
from pytest_gpuperf.profile.table import UNKNOWN, Ints
from pytest_gpuperf.profile.view import Selection, View, select

AT_CEILING = 0.9  # So near its ceiling, a larger grid cannot raise the occupancy: only using less of a resource can.
_LIMITS = {
    "limit_warps": "block size",
    "limit_blocks": "block size",  # the SM's cap on blocks only bites when they are small
    "limit_registers": "registers",
    "limit_shared": "shared memory",
}


class KernelOccupancy(Struct, frozen=True, kw_only=True):
    kernel: Kernel
    occupancy_pct: float
    """Measured if `measured`, else estimated from the launch."""
    ceiling_pct: float | None
    """The theoretical occupancy, which a large enough grid would allow."""
    limiter: str | None
    time_ns: int
    regs: int | None
    shared_bytes: Annotated[int | None, JSON_ONLY]
    grid: Annotated[Shape | None, JSON_ONLY]
    block: Annotated[Shape | None, JSON_ONLY]
    measured: Annotated[bool, JSON_ONLY]


class Occupancy(Struct, frozen=True):
    kernels: tuple[KernelOccupancy, ...]
    notes: Notes


def occupancy(view: View, n: int = ROWS, pattern: str = "") -> Occupancy:
    """Rank the kernels by occupancy, lowest first, and say what limits each.

    The ceiling is the theoretical occupancy, which registers, shared memory or the block size set. The limiter is the
    grid only if that is too small to reach the ceiling. Each kernel is shown at the launch shape in which it spends the
    most time. Nsight Compute measures occupancy on the SMs that have work. Without it, occupancy is estimated from the
    launch as an average over all SMs, as PyTorch does.
    """
    data = select(view, requirements.KERNELS)
    found = occupancies(data).values()
    if len(data.tally) and not found:
        raise requirements.COUNTERS.unmet("This profile has neither measured occupancy nor enough to estimate it.")
    matching = (row for row in found if pattern.casefold() in row.kernel.casefold())
    rows = sorted(matching, key=lambda row: (row.occupancy_pct, -row.time_ns))[:n]
    note = "Where no counters are loaded, occupancy is estimated from the launch; Nsight Compute measures it."
    return Occupancy(tuple(rows), notes_if((not all(row.measured for row in rows), note)))


def occupancies(data: Selection, only: list[int] | None = None) -> dict[int, KernelOccupancy]:
    """By kernel name. Counters win over launches."""
    time_ns = sums(data.tally.name, data.tally.duration_ns, len(data.profile.strings))
    found = {}
    tables: list[Kernels | Counters] = [data.kernels, data.profile.counters.take(data.counter_rows)]
    for table in tables if only is None else (table.take(np.isin(table.name, only)) for table in tables):
        for row in _costliest_shapes(table).tolist():
            name = int(table.name[row])
            if result := _occupancy(data, table, row, int(time_ns[name])):
                found[name] = result
    return found


def _costliest_shapes(table: Kernels | Counters) -> Ints:
    """One row for each kernel."""
    shapes = Groups(table.name, table.device, *table.grid.T, *table.block.T, table.registers, table.shared_bytes)
    rows = shapes.first[np.argsort(-shapes.sum(table.duration_ns), kind="stable")]
    return rows[Groups(table.name[rows]).first]


def _occupancy(data: Selection, table: Kernels | Counters, row: int, time_ns: int) -> KernelOccupancy | None:
    ceiling_pct, limiter, waves = _from_launch(data.profile.devices.get(int(table.device[row]), Device()), table, row)
    if isinstance(table, Counters):
        given_pct, waves = finite(table.achieved_occupancy_pct[row]), finite(table.waves[row]) or waves
        ceiling_pct = finite(table.theoretical_occupancy_pct[row]) or ceiling_pct
        limits = [(blocks, cause) for name, cause in _LIMITS.items() if (blocks := finite(getattr(table, name)[row]))]
        if limits:
            limiter = None if ceiling_pct == 100 else min(limits, key=lambda limit: limit[0])[1]
    else:
        # PyTorch's estimate is 0 for a kernel that opts in to more shared memory, so ours comes first.
        given_pct = (finite(table.occupancy_pct[row]) or None) if ceiling_pct is None else None
    estimate_pct = None if ceiling_pct is None else ceiling_pct * min(waves or FULL_WAVE, FULL_WAVE)
    if (occupancy_pct := estimate_pct if given_pct is None else given_pct) is None:
        return None
    small_grid = waves is not None and waves < FULL_WAVE
    at_ceiling = ceiling_pct is not None and occupancy_pct >= AT_CEILING * ceiling_pct
    return record(
        KernelOccupancy,
        data.row(table, row),
        occupancy_pct=occupancy_pct,
        ceiling_pct=ceiling_pct,
        limiter="grid" if small_grid and not (limiter and at_ceiling) else limiter,
        time_ns=time_ns,
        regs=known(table.registers[row]),
        measured=isinstance(table, Counters) and given_pct is not None,
    )


def _from_launch(device: Device, table: Kernels | Counters, row: int) -> tuple[float | None, str | None, float | None]:
    """The theoretical occupancy, its limiter, and the waves in the grid."""
    arch = "sm_{}{}".format(*device.compute_capability) if device.compute_capability else ""
    registers, shared_bytes = int(table.registers[row]), int(table.shared_bytes[row])
    threads, blocks = (math.prod(sizes[row].clip(0).tolist()) for sizes in (table.block, table.grid))
    limits = calculator.multiprocessor(arch)
    if limits is None or not threads or registers == UNKNOWN or device.warp_size not in (None, calculator.WARP_THREADS):
        return None, None, None
    share, limiter = calculator.occupancy(arch, registers, max(shared_bytes, 0), 0, threads) or (0.0, None)
    if not share:  # it ran, so the table does not describe this GPU
        return None, None, None
    resident_blocks = round(share * limits.warps) // math.ceil(threads / calculator.WARP_THREADS)
    waves = blocks / (resident_blocks * device.sm_count) if blocks and device.sm_count else None
    return 100 * share, "block size" if limiter == "blocks" else limiter, waves
