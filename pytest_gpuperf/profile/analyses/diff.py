"""One profile against another."""

from typing import Annotated, Literal

from msgspec import Struct

from pytest_gpuperf.profile import requirements, scaling
from pytest_gpuperf.profile.analyses.overview import count_steps
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, notes_if, ratio, record
from pytest_gpuperf.profile.kernel_pairing import paired
from pytest_gpuperf.profile.model import GpuWork
from pytest_gpuperf.profile.scaling import Basis, KernelWork, Pair, Scale, scale_by_counts, work_by_kernel
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted, duration

THRESHOLD_PCT = 5.0  # Two recordings of the same code often differ by a few percent.
THRESHOLD_US = 10.0  # A smaller change in a step's time is not worth a failed build, whatever its percentage.

NAME_WIDTH = 80  # Enough of a name, in a note, to tell which kernel it is.

_FAILING = ("GPU time", "graph time", "span")
_UNSCALED = ("span, unscaled", "idle time, unscaled")


class Measure(Struct, frozen=True):
    measure: str
    baseline_ns: int
    current_ns: int
    """Scaled to the baseline's amount of work, here and for each kernel."""
    delta_ns: int
    change: float | None


class KernelChange(Struct, frozen=True):
    kernel: Kernel
    baseline_ns: int | None
    current_ns: int | None
    delta_ns: int
    change: float | None
    baseline_launches: Annotated[int, JSON_ONLY]
    current_launches: Annotated[int, JSON_ONLY]
    per_launch_change: float | None
    baseline_kernel: Annotated[str | None, JSON_ONLY]
    """Its name in the baseline, if that is another."""


class Difference(Struct, frozen=True):
    basis: Annotated[Basis, JSON_ONLY]
    scale: Annotated[float, JSON_ONLY]
    baseline_steps: Annotated[int, JSON_ONLY]
    current_steps: Annotated[int, JSON_ONLY]
    totals: tuple[Measure, ...]
    kernels: tuple[KernelChange, ...]
    notes: Notes


def diff(view: View, baseline: View, n: int | None = ROWS) -> Difference:
    """Compare this profile with a baseline, which is a saved profile or a file.

    It shows GPU time, span and idle time, and then the kernels that changed the most. If the two hold different amounts
    of work, this profile is scaled to the baseline's amount, and a note says how.
    """
    new, old = select(view, requirements.KERNELS), select(baseline, requirements.KERNELS)
    pairs, steps = _pairs(old, new), (count_steps(old), count_steps(new))
    if any(layer.kind in ("results", "trace") for data in (old, new) for layer in data.profile.layers):
        scale = Scale("launches")
        how = "The number of samples varies between runs, so each kernel is compared launch for launch."
    elif all(steps):
        scale = Scale("steps", steps[0] / steps[1])
        how = f"The baseline has {steps[0]} steps and this profile {steps[1]}, so it is scaled to {steps[0]}."
    else:
        scale = scale_by_counts(pairs)
        how = (
            f"Most kernels launch {1 / scale.factor:.3g} times as often as in the baseline. That is taken as another "
            "number of steps, and scaled away. The span and the idle time are those of the same number of launches."
        )
    changes = [_change(*pair, scale, scaling.uncertainty_ns(old, new, pair)) for pair in pairs]
    changes.sort(key=lambda row: (-abs(row.delta_ns), row.kernel))
    old_ns, new_ns = sum(row.baseline_ns or 0 for row in changes), sum(row.current_ns or 0 for row in changes)
    old_gpus, new_gpus = (
        ", ".join(sorted({d.name for d in data.profile.devices.values() if d.name})) for data in (old, new)
    )
    renamed = [row for row in changes if row.baseline_kernel]
    notes = notes_if(
        (scale.factor != 1 or scale.basis == "launches", how),
        (
            old_gpus and new_gpus and old_gpus != new_gpus,
            f"The baseline ran on {old_gpus}, and this profile on {new_gpus}.",
        ),
    )
    if scale.basis == "launch counts" and scale.factor > 1 and any(not was.launches for was, _ in pairs):
        recorded = duration(sum(now.time_ns for _, now in pairs) * 1e-9)
        notes += (
            "The new kernels are scaled up too. If they replace the missing launches, as fusion does, this is no "
            f"shorter recording, and its GPU time is {recorded}. To settle it, mark the steps or use `region`.",
        )
    if renamed:
        example = f"{renamed[0].kernel[:NAME_WIDTH]} was {(renamed[0].baseline_kernel or '')[:NAME_WIDTH]}"
        notes += (f"The baseline has other names for {counted(len(renamed), 'kernel')}. For example, {example}.",)
    for side, data in (("The baseline", old), ("This profile", new)):
        if len(data.excluded):
            lost, example = counted(len(data.excluded), "launch"), data.name(data.excluded.name[0])[:NAME_WIDTH]
            notes += (f"{side} has impossible times for {lost}, such as {example}. Each counts at its usual time.",)
    totals = (_measure("GPU time", old_ns, new_ns), *_timeline_measures(old, new, scale, steps, pairs))
    return Difference(scale.basis, scale.factor, *steps, totals, tuple(changes[:n]), notes)


def _pairs(old: Selection, new: Selection) -> list[Pair]:
    """Without a kernel of which one side has only launches that were set aside: it is neither new nor gone."""
    lost = [{data.name(name) for name in data.excluded.name} for data in (old, new)]
    pairs = paired(work_by_kernel(old), work_by_kernel(new))
    return [
        pair
        for pair in pairs
        if all(side.launches or side.name not in names for side, names in zip(pair, lost, strict=True))
    ]


def _relative(old: float | None, new: float | None) -> float | None:
    return None if old is None or new is None else ratio(new - old, old)


def _change(old: KernelWork, new: KernelWork, scale: Scale, uncertainty_ns: int) -> KernelChange:
    before_ns, after_ns = old.time_ns if old.launches else None, scale.time_ns(old, new) if new.launches else None
    if before_ns is not None and after_ns is not None:
        after_ns = min(max(before_ns, after_ns - uncertainty_ns), after_ns + uncertainty_ns)
    each = _relative(ratio(old.time_ns, old.launches), ratio(new.time_ns, new.launches))
    delta_ns, change = (after_ns or 0) - (before_ns or 0), _relative(before_ns, after_ns)
    renamed = old.name if old.name != new.name else None
    return KernelChange(new.name, before_ns, after_ns, delta_ns, change, old.launches, new.launches, each, renamed)


def _measure(name: str, old_ns: int, new_ns: int) -> Measure:
    return Measure(name, old_ns, new_ns, new_ns - old_ns, _relative(old_ns, new_ns))


def _timeline_measures(
    old: Selection, new: Selection, scale: Scale, steps: tuple[int, int], pairs: list[Pair]
) -> list[Measure]:
    if not (old.kernels.timed.any() and new.kernels.timed.any()):
        return []
    times = whole = [scaling.whole_timeline_ns(data) for data in (old, new)]
    if scale.basis == "launches":
        return list(map(_measure, _UNSCALED, *whole))
    if scale.basis == "launch counts":
        times = scaling.equal_work_timelines_ns(old, new, [pair for pair in pairs if scale.fits(*pair)])
    elif scale.factor != 1:
        # One step shows no pause between steps, so the other side's pauses are left out too.
        common, repeat = (steps[0], 1) if min(steps) > 1 else (1, steps[0])
        each = (scaling.steps_timeline_ns(data, common) for data in (old, new))
        times = [(repeat * span_ns, repeat * idle_ns) for span_ns, idle_ns in each]
    found = list(map(_measure, ("span", "idle time"), *times)) if times else []
    if scale.basis == "launch counts":
        found += map(_measure, _UNSCALED, *whole)
    found.append(_summed("copy time", old.copies, new.copies, scale))
    if len(old.graphs) or len(new.graphs):
        found.append(_summed("graph time", scaling.graphs_with_excluded(old), scaling.graphs_with_excluded(new), scale))
    return found


def _summed(name: str, old: GpuWork, new: GpuWork, scale: Scale) -> Measure:
    repeated_ns = new.duration_ns[new.step != UNKNOWN] if scale.basis == "steps" else new.duration_ns
    new_ns = int(new.duration_ns.sum()) + round((scale.factor - 1) * int(repeated_ns.sum()))
    return _measure(name, int(old.duration_ns.sum()), new_ns)


class JudgedMeasure(Measure, frozen=True):
    verdict: Literal["slower", "faster", "unchanged"] | None
    """None for a figure that could not be scaled, or that impossible times have changed."""


class Regressions(Struct, frozen=True):
    regressed: bool
    """A kernel, the total GPU time, the time in graphs or the span is slower."""
    totals: tuple[JudgedMeasure, ...]
    slower: tuple[KernelChange, ...]
    faster: tuple[KernelChange, ...]
    new: tuple[KernelChange, ...]
    gone: tuple[KernelChange, ...]
    notes: Notes


def regressions(view: View, baseline: View, pct: float = THRESHOLD_PCT, us: float = THRESHOLD_US) -> Regressions:
    """Compare this profile with a baseline, and exit with status 1 if it is slower.

    A change counts if it is over both PCT percent (5 unless you give it) and US microseconds (10). If both profiles
    mark their steps, US applies to each step. The profile is slower if a kernel, the total GPU time, the time in CUDA
    graphs or the span is. A new kernel counts through the total.
    """
    found = diff(view, baseline, None)
    floor_ns = us * 1e3 * (found.baseline_steps if found.basis == "steps" else 1)

    def verdict(row: Measure | KernelChange) -> Literal["slower", "faster", "unchanged"]:
        past = abs(row.delta_ns) > max(floor_ns, pct / 100 * (row.baseline_ns or 0))
        return "unchanged" if not past else "slower" if row.delta_ns > 0 else "faster"

    sides = select(view), select(baseline)
    unjudged = [*_UNSCALED]
    if any(len(data.excluded) for data in sides):  # the time that they really took now looks idle
        unjudged += ["idle time"] if all(map(scaling.span_is_whole, sides)) else ["idle time", "span"]
    totals = tuple(
        record(JudgedMeasure, row, verdict=None if row.measure in unjudged else verdict(row)) for row in found.totals
    )
    moved = [row for row in found.kernels if verdict(row) != "unchanged"]
    slower = tuple(row for row in moved if row.delta_ns > 0 and row.baseline_launches)
    faster = tuple(row for row in moved if row.delta_ns < 0 and row.current_launches)
    new = tuple(row for row in moved if not row.baseline_launches)
    gone = tuple(row for row in moved if not row.current_launches)
    regressed = bool(slower) or any(row.verdict == "slower" for row in totals if row.measure in _FAILING)
    compared = any(row.baseline_launches and row.current_launches for row in found.kernels)
    if not compared and not (regressed and totals[0].baseline_ns):
        raise GpuperfError("the two profiles have no kernel in common, so nothing was compared; `diff` shows both")
    return Regressions(regressed, totals, slower, faster, new, gone, found.notes)
