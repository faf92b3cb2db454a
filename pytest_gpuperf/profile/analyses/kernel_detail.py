"""All that the layers know of one kernel, or of two."""

from typing import Annotated, Any

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.callers import Caller, Site, callers_of, source_of
from pytest_gpuperf.profile.analyses.kernels import KernelTotal, kernel_totals
from pytest_gpuperf.profile.analyses.occupancy import occupancies
from pytest_gpuperf.profile.analyses.roofline import Bound, Diagnosis, Hardware, diagnose
from pytest_gpuperf.profile.fields import (
    JSON_ONLY,
    Heading,
    Kernel,
    Notes,
    Prose,
    Role,
    Shape,
    ratio,
    record,
    time_and_launches,
)
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.lookup import find_kernel, matching_kernels
from pytest_gpuperf.profile.view import Selection, View, select

MOST_MATCHES = 50  # A longer list calls for a narrower pattern.
PART_ROWS = 5  # Each part has a command of its own, which shows more.


class KernelSummary(Struct, frozen=True, kw_only=True):
    kernel: Kernel
    time_ns: int
    share: float | None
    launches: int
    mean_ns: float | None
    median_ns: float | None
    min_ns: int | None
    max_ns: int | None
    spread: Annotated[float | None, Heading("sd/mean")]
    grid: Shape | None
    """Of the launch shape with the most time, like the fields down to `limiter`."""
    block: Shape | None
    registers: int | None
    shared_bytes: int | None
    occupancy_pct: float | None
    limiter: str | None
    bound: Bound | None
    compute_pct: float | None
    memory_pct: float | None
    dram_bytes_per_s: float | None


class LaunchShape(Struct, frozen=True):
    grid: Shape | None
    block: Shape | None
    registers: int | None
    shared_bytes: int | None
    launches: int
    time_ns: int
    mean_ns: float


class Metric(Struct, frozen=True):
    section: str | None
    name: str | None
    unit: str | None
    value: float | None


class KernelDetail(Struct, frozen=True):
    full_name: Prose
    summary: KernelSummary
    shapes: tuple[LaunchShape, ...]
    callers: tuple[Caller, ...]
    source: tuple[Site, ...]
    counters: Diagnosis | None
    metrics: Annotated[tuple[Metric, ...], JSON_ONLY]
    """Every metric of its longest measured launch."""


class KernelMatches(Struct, frozen=True):
    matches: tuple[KernelTotal, ...]
    notes: Notes


def inspect(view: View, kernel: Kernel) -> KernelDetail | KernelMatches:
    """Show everything that the profile holds about one kernel.

    If several kernels match, it lists them instead. With --json it also gives every metric that Nsight Compute
    measured.
    """
    data = select(view, requirements.KERNELS)
    name, *others = found = matching_kernels(data, kernel)
    if others:
        note = f"{len(found)} kernels match. Pick one by its row number, as in `inspect 1`."
        return KernelMatches(kernel_totals(data, found[:MOST_MATCHES]), (note,))
    hardware, profile, shapes = Hardware(data), data.profile, _shapes(data, name)
    metrics = np.flatnonzero(profile.metrics.counter == hardware.longest(name)).tolist() if name in hardware else []
    return KernelDetail(
        data.name(name),
        _summary(data, name),
        shapes,
        callers_of(data, name, PART_ROWS) if requirements.OPERATORS.met_by(profile) else (),
        source_of(data, name, PART_ROWS).sites if requirements.STACKS.met_by(profile) else (),
        diagnose(data, hardware, name) if name in hardware else None,
        tuple(record(Metric, data.row(profile.metrics, row)) for row in metrics),
    )


class KernelPair(Struct, frozen=True):
    kernels: Annotated[tuple[KernelSummary, ...], Role.SIDE_BY_SIDE]
    mean_ratio: float | None
    """The second's mean over the first's; `time_ratio` is the same for their totals."""
    time_ratio: float | None
    notes: Notes


def compare(view: View, a: Kernel, b: Kernel) -> KernelPair:
    """Show two kernels side by side.

    Each ratio is the second kernel's figure divided by the first kernel's.
    """
    data = select(view, requirements.KERNELS)
    (first, first_notes), (second, second_notes) = find_kernel(data, a), find_kernel(data, b)
    one, two = _summary(data, first), _summary(data, second)
    notes = tuple(dict.fromkeys(first_notes + second_notes))
    return KernelPair((one, two), ratio(two.mean_ns, one.mean_ns), ratio(two.time_ns, one.time_ns), notes)


def _shapes(data: Selection, name: int) -> tuple[LaunchShape, ...]:
    own = data.kernels.take(data.kernels.name == name)
    groups = Groups(*own.grid.T, *own.block.T, own.registers, own.shared_bytes)
    time_ns, launches = groups.sum(own.duration_ns), groups.sizes
    return tuple(
        record(LaunchShape, data.row(own, groups.first[i]), time_and_launches(time_ns[i], launches[i]))
        for i in largest(time_ns, PART_ROWS)
    )


def _summary(data: Selection, name: int) -> KernelSummary:
    hardware, each_ns = Hardware(data), data.kernels.duration_ns[data.kernels.name == name]
    sources: list[Struct | dict[str, Any] | None] = [occupancies(data, [name]).get(name), *_shapes(data, name)[:1]]
    if len(each_ns):
        median_ns = float(round(np.median(each_ns)))
        sources.append({"median_ns": median_ns, "min_ns": int(each_ns.min()), "max_ns": int(each_ns.max())})
    if name in hardware:
        sources += [hardware.roof(name), {"dram_bytes_per_s": hardware.bytes_per_s(name)}]
    return record(KernelSummary, *sources, *kernel_totals(data, [name]))
