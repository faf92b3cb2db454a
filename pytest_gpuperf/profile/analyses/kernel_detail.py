"""All that the layers know of one kernel, or of two."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.callers import Caller, Site, callers_of, source_of
from pytest_gpuperf.profile.analyses.kernels import KernelTotal, kernel_totals
from pytest_gpuperf.profile.analyses.occupancy import occupancies
from pytest_gpuperf.profile.analyses.roofline import Bound, Diagnosis, Hardware, diagnose
from pytest_gpuperf.profile.fields import JSON_ONLY, Kernel, Notes, Prose, Role, Shape, finite, known, ratio, shape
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
    spread: float | None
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
    """All that every layer knows of a kernel; or the matches, if there are several.

    With --json it also gives every metric that Nsight Compute measured.
    """
    data = select(view, requirements.KERNELS)
    name, *others = found = matching_kernels(data, kernel)
    if others:
        return KernelMatches(
            kernel_totals(data, found[:MOST_MATCHES]), (f"{len(found)} kernels match: pick one by its row number.",)
        )
    hardware, profile, shapes = Hardware(data), data.profile, _shapes(data, name)
    metrics = profile.metrics.take(slice(0))
    if name in hardware:
        rows = hardware.rows(name)
        metrics = profile.metrics.take(profile.metrics.counter == rows[np.argmax(profile.counters.duration_ns[rows])])
    texts = (map(profile.text, column) for column in (metrics.section, metrics.name, metrics.unit))
    return KernelDetail(
        data.name(name),
        _summaries(data, {name: shapes})[name],
        shapes,
        callers_of(data, name, PART_ROWS) if requirements.OPERATORS.met_by(profile) else (),
        source_of(data, name, PART_ROWS).sites if requirements.STACKS.met_by(profile) else (),
        diagnose(data, hardware, name) if name in hardware else None,
        tuple(map(Metric, *texts, map(finite, metrics.value))),
    )


class KernelPair(Struct, frozen=True):
    kernels: Annotated[tuple[KernelSummary, ...], Role.SIDE_BY_SIDE]
    mean_ratio: float | None
    """The second's mean over the first's; `time_ratio` is the same for their totals."""
    time_ratio: float | None
    notes: Notes


def compare(view: View, a: Kernel, b: Kernel) -> KernelPair:
    """Two kernels side by side. The ratios are the second over the first."""
    data = select(view, requirements.KERNELS)
    (first, first_notes), (second, second_notes) = find_kernel(data, a), find_kernel(data, b)
    found = _summaries(data, {name: _shapes(data, name) for name in (first, second)})
    one, two = found[first], found[second]
    notes = tuple(dict.fromkeys(first_notes + second_notes))
    return KernelPair((one, two), ratio(two.mean_ns, one.mean_ns), ratio(two.time_ns, one.time_ns), notes)


def _shapes(data: Selection, name: int) -> tuple[LaunchShape, ...]:
    own = data.kernels.take(data.kernels.name == name)
    groups = Groups(*own.grid.T, *own.block.T, own.registers, own.shared_bytes)
    time_ns = groups.sum(own.duration_ns)
    return tuple(
        LaunchShape(
            shape(own.grid[row]),
            shape(own.block[row]),
            known(own.registers[row]),
            known(own.shared_bytes[row]),
            int(groups.sizes[i]),
            int(time_ns[i]),
            float(time_ns[i] / groups.sizes[i]),
        )
        for i in largest(time_ns, PART_ROWS)
        for row in [groups.first[i]]
    )


def _summaries(data: Selection, shapes: dict[int, tuple[LaunchShape, ...]]) -> dict[int, KernelSummary]:
    hardware, resident, found = Hardware(data), occupancies(data, list(shapes)), {}
    for name, total in zip(shapes, kernel_totals(data, list(shapes)), strict=True):
        each_ns = data.kernels.duration_ns[data.kernels.name == name]
        main, occupancy = next(iter(shapes[name]), None), resident.get(name)
        roof = hardware.roof(name) if name in hardware else None
        found[name] = KernelSummary(
            kernel=total.kernel,
            time_ns=total.time_ns,
            share=total.share,
            launches=total.launches,
            mean_ns=total.mean_ns,
            median_ns=float(np.median(each_ns)) if main else None,
            min_ns=int(each_ns.min()) if main else None,
            max_ns=int(each_ns.max()) if main else None,
            spread=total.spread,
            grid=main.grid if main else None,
            block=main.block if main else None,
            registers=main.registers if main else None,
            shared_bytes=main.shared_bytes if main else None,
            occupancy_pct=occupancy.occupancy_pct if occupancy else None,
            limiter=occupancy.limiter if occupancy else None,
            bound=total.bound,
            compute_pct=roof.compute_pct if roof else None,
            memory_pct=roof.memory_pct if roof else None,
            dram_bytes_per_s=hardware.bytes_per_s(name) if roof else None,
        )
    return found
