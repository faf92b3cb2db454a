"""How launches vary, by the gate's own statistics. Those import SciPy, so each function imports them itself."""

from typing import Annotated

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, Shape, notes_if, ratio, record
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.lookup import find_kernel, kernel_names
from pytest_gpuperf.profile.model import Kernels
from pytest_gpuperf.profile.table import Ints
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.statistics import Variance
from pytest_gpuperf.records.units import counted

MOST_SERIES = 200  # Each costs a call of the statistics; the 200 with most time hold nearly all of it.
FEWEST_LAUNCHES = 4  # The gate cannot tell a steady state from fewer.
_STATISTICS = ("min", "median", "mean", "p75", "p95", "p99", "max")


class _Series:
    """Launches that should take equally long: one kernel in one shape, on one device, in one process."""

    def __init__(self, launches: Kernels) -> None:
        self.groups = Groups(launches.name, launches.device, launches.process, *launches.grid.T, *launches.block.T)
        self._time_ns = self.groups.sum(launches.duration_ns)

    def costliest(self, n: int, fewest_launches: int = 1) -> list[Ints]:
        enough = np.flatnonzero(self.groups.sizes >= fewest_launches)
        return [self.groups.rows(enough[i]) for i in largest(self._time_ns[enough], n)]


def _measured_launches(data: Selection, kernel: str) -> tuple[str, Kernels, Notes]:
    name, notes = find_kernel(data, kernel)
    mine = data.kernels.name == name
    own = data.kernels.take(mine & ~data.kernels.warmup)
    if not len(own):
        raise requirements.LAUNCHES.unmet("This profile does not hold this kernel's launches one by one.")
    discarded = int(mine.sum()) - len(own)
    note = f"This leaves out {counted(discarded, 'launch')} that the gate discarded as warm-up."
    return data.name(name), own, notes + notes_if((discarded, note))


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)


def _in_ns(found: Variance) -> dict[str, int]:
    """Its percentiles and extremes, under the names that the records give them."""
    return {f"{name}_ns": _ns(getattr(found, f"{name}_s")) for name in _STATISTICS}


class ShapeVariance(Struct, frozen=True, kw_only=True):
    process: int
    device: int
    grid: Shape | None
    block: Shape | None
    launches: int
    median_ns: int
    spread: float | None
    """A robust standard deviation over the median."""
    min_ns: int
    p95_ns: Annotated[int, JSON_ONLY]
    max_ns: int
    mean_ns: Annotated[int, JSON_ONLY]
    bimodal: bool
    modes_ns: Annotated[tuple[int, ...], JSON_ONLY]


class KernelVariance(Struct, frozen=True):
    kernel: Kernel
    launches: int
    groups: int
    """Of shape, device and process."""
    shapes: tuple[ShapeVariance, ...]
    notes: Notes


def variance(view: View, kernel: Kernel, n: int = ROWS) -> KernelVariance:
    """Show how much a kernel's time varies from launch to launch.

    Each launch shape, GPU and process has its own row. The spread is a robust standard deviation divided by the median,
    as in the gate. Two modes in one row often mean that two problem sizes use the same grid.
    """

    data = select(view, requirements.LAUNCHES)
    name, own, notes = _measured_launches(data, kernel)
    series, shapes = _Series(own), []
    for rows in series.costliest(n):
        found = _variance(own.duration_ns[rows])
        spread = found.spread if found.count > 1 else None
        modes = {"bimodal": found.bimodal, "modes_ns": tuple(map(_ns, found.modes_s))}
        place = data.row(own, rows[0])
        shapes.append(record(ShapeVariance, place, _in_ns(found), modes, launches=found.count, spread=spread))
    return KernelVariance(name, len(own), series.groups.count, tuple(shapes), notes)


def _variance(each_ns: Ints) -> Variance:
    """With the plain median, as every command gives it. The gate's own is estimated between the steps of a timer."""
    from pytest_gpuperf import stats

    return replace(stats.variance(each_ns / 1e9), median_s=float(np.median(each_ns)) / 1e9)


class SlowLaunch(Struct, frozen=True):
    launch: int
    start_ns: int | None
    duration_ns: int
    grid: Shape | None
    times_median: float | None
    """Over the median of its own shape."""
    outlier: bool


class KernelOutliers(Struct, frozen=True, kw_only=True):
    kernel: Kernel
    launches: int
    median_ns: int
    p75_ns: int
    p95_ns: int
    p99_ns: int
    max_ns: int
    slow_outliers: int
    fast_outliers: int
    where: str
    """Early, middle, late, scattered or none, in the shape that has the most outliers; so too `clustered`."""
    clustered: bool
    slowest: tuple[SlowLaunch, ...]
    notes: Notes


def outliers(view: View, kernel: Kernel, n: int = ROWS) -> KernelOutliers:
    """Show a kernel's percentiles and its slowest launches.

    Each launch is compared with those of its own shape, so a larger problem is not an outlier. The answer also says
    whether the outliers come early, late or close together.
    """
    from pytest_gpuperf import stats

    data = select(view, requirements.LAUNCHES)
    name, own, notes = _measured_launches(data, kernel)
    each_ns, series = own.duration_ns, _Series(own)
    median_ns, flagged, results = np.zeros(len(own)), np.zeros(len(own), np.bool_), []
    for rows in series.costliest(MOST_SERIES):
        results.append(stats.outliers(each_ns[rows] / 1e9))
        median_ns[rows] = np.median(each_ns[rows])
        flagged[rows[list(results[-1].indices)]] = True
    whole, worst = _variance(each_ns), max(results, key=lambda found: found.count)
    slowest = largest(each_ns + (flagged & (each_ns > median_ns)) * each_ns.max(), n)
    listed = (
        record(SlowLaunch, data.row(own, i), launch=i + 1, times_median=times, outlier=bool(flagged[i]))
        for i, times in zip(slowest, map(ratio, each_ns[slowest], median_ns[slowest]), strict=True)
    )
    return record(
        KernelOutliers,
        _in_ns(whole),
        kernel=name,
        launches=len(own),
        slow_outliers=sum(found.slow for found in results),
        fast_outliers=sum(found.fast for found in results),
        where=worst.where,
        clustered=worst.clustered,
        slowest=tuple(listed),
        notes=notes + _only_the_costliest(series.groups.count),
    )


def _only_the_costliest(count: int) -> Notes:
    return notes_if((count > MOST_SERIES, f"Of {count} launch shapes, the {MOST_SERIES} with most time are judged."))


class KernelWarmup(Struct, frozen=True):
    kernel: Kernel
    process: int
    device: int
    grid: Annotated[Shape | None, JSON_ONLY]
    launches: int
    warmup: int
    """The launches before the steady state."""
    first_ns: int
    steady_ns: int
    cost_ns: int
    """Their time beyond as many steady launches; negative if they were faster."""


class Warmup(Struct, frozen=True):
    shapes_judged: int
    never_steady: int
    warmup_launches: int
    cost_ns: int
    kernels: tuple[KernelWarmup, ...]
    notes: Notes


def warmup(view: View, n: int = ROWS, pattern: str = "") -> Warmup:
    """Find the launches that come before each kernel's steady state, and what they cost.

    Each launch shape is judged separately, by the rule that the gate uses to end its own warm-up. A shape whose time
    never settles is counted under "never steady", and is given no cost.
    """
    from pytest_gpuperf import stats

    data = select(view, requirements.LAUNCHES)
    own = data.kernels
    if pattern:
        own = own.take(np.isin(own.name, kernel_names(data, pattern)))
    series, found, unsteady = _Series(own), [], 0
    judged = series.costliest(MOST_SERIES, FEWEST_LAUNCHES)
    for rows in judged:
        each_ns = own.duration_ns[rows]
        result = stats.warmup(each_ns / 1e9)
        unsteady += not result.steady
        if result.steady and result.launches:
            counts = {"launches": len(rows), "warmup": result.launches, "cost_ns": _ns(result.cost_s)}
            times = {"first_ns": int(each_ns[0]), "steady_ns": round(float(np.median(each_ns[len(rows) // 2 :])))}
            found.append(record(KernelWarmup, data.row(own, rows[0]), counts, times))
    found.sort(key=lambda entry: -entry.cost_ns)
    notes = _only_the_costliest(int((series.groups.sizes >= FEWEST_LAUNCHES).sum()))
    if not judged:
        notes += (f"No kernel has {FEWEST_LAUNCHES} launches of one shape, which it takes to find a steady state.",)
    launches, cost_ns = sum(entry.warmup for entry in found), sum(entry.cost_ns for entry in found)
    return Warmup(len(judged), unsteady, launches, cost_ns, tuple(found[:n]), notes)
