"""One profile against another."""

from typing import Annotated, Literal

from msgspec import Struct, structs

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.overview import count_steps
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, notes_if, ratio
from pytest_gpuperf.profile.kernel_identity import normalise
from pytest_gpuperf.profile.scaling import Basis, KernelWork, Scale, scale_by_counts, timeline_ns, work_by_kernel
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.errors import GpuperfError

THRESHOLD_PCT = 5.0  # Two recordings of the same code often differ by a few percent.
THRESHOLD_US = 10.0  # A smaller change in a step's time is not worth a failed build, whatever its percentage.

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
            f"Most kernels launch {1 / scale.factor:.3g} times as often as in the baseline, which is taken as a "
            "different number of steps and scaled away. Span and idle time cannot be, without marked steps."
        )
    changes = sorted((_change(*pair, scale) for pair in pairs), key=lambda row: (-abs(row.delta_ns), row.kernel))
    old_ns, new_ns = sum(row.baseline_ns or 0 for row in changes), sum(row.current_ns or 0 for row in changes)
    old_gpus, new_gpus = (
        ", ".join(sorted({d.name for d in data.profile.devices.values() if d.name})) for data in (old, new)
    )
    notes = notes_if(
        (scale.factor != 1 or scale.basis == "launches", how),
        (
            old_gpus and new_gpus and old_gpus != new_gpus,
            f"The baseline ran on {old_gpus}, and this profile on {new_gpus}.",
        ),
    )
    totals = (_measure("GPU time", old_ns, new_ns), *_timeline_measures(old, new, scale, steps))
    return Difference(scale.basis, scale.factor, *steps, totals, tuple(changes[:n]), notes)


def _pairs(old: Selection, new: Selection) -> list[tuple[KernelWork, KernelWork]]:
    """By name; then what is left by normalised name, since tools spell one kernel differently."""
    sides = work_by_kernel(old), work_by_kernel(new)
    common = {work.name for work in sides[0]} & {work.name for work in sides[1]}
    found: dict[tuple[bool, str], list[KernelWork]] = {}
    for side, kernels in enumerate(sides):
        for work in kernels:
            key = (True, work.name) if work.name in common else (False, normalise(work.name))
            pair = found.setdefault(key, [KernelWork(work.name), KernelWork(work.name)])
            pair[side] = work + pair[side]
    return [(before, after) for before, after in found.values()]


def _relative(old: float | None, new: float | None) -> float | None:
    return None if old is None or new is None else ratio(new - old, old)


def _change(old: KernelWork, new: KernelWork, scale: Scale) -> KernelChange:
    before_ns, after_ns = old.time_ns if old.launches else None, scale.time_ns(old, new) if new.launches else None
    each = _relative(ratio(old.time_ns, old.launches), ratio(new.time_ns, new.launches))
    delta_ns, change = (after_ns or 0) - (before_ns or 0), _relative(before_ns, after_ns)
    return KernelChange(new.name, before_ns, after_ns, delta_ns, change, old.launches, new.launches, each)


def _measure(name: str, old_ns: int, new_ns: int) -> Measure:
    return Measure(name, old_ns, new_ns, new_ns - old_ns, _relative(old_ns, new_ns))


def _timeline_measures(old: Selection, new: Selection, scale: Scale, steps: tuple[int, int]) -> tuple[Measure, ...]:
    if not (old.kernels.timed.any() and new.kernels.timed.any()):
        return ()
    if scale.basis not in ("totals", "steps"):
        return tuple(map(_measure, _UNSCALED, timeline_ns(old), timeline_ns(new)))
    # One step shows no pause between steps, so the other side's pauses are left out too.
    common = None if scale.factor == 1 else steps[0] if min(steps) > 1 else 1
    repeat = steps[0] if common == 1 else 1
    (old_span_ns, old_idle_ns), (new_span_ns, new_idle_ns) = timeline_ns(old, common), timeline_ns(new, common)
    copies = new.copies
    copy_ns = copies.duration_ns.sum() + (scale.factor - 1) * copies.duration_ns[copies.step != UNKNOWN].sum()
    return (
        _measure("span", repeat * old_span_ns, repeat * new_span_ns),
        _measure("idle time", repeat * old_idle_ns, repeat * new_idle_ns),
        _measure("copy time", int(old.copies.duration_ns.sum()), round(copy_ns)),
    )


class JudgedMeasure(Measure, frozen=True):
    verdict: Literal["slower", "faster", "unchanged"] | None
    """None for a figure that could not be scaled."""


class Regressions(Struct, frozen=True):
    regressed: bool
    """A kernel, the whole GPU time or the span is slower."""
    totals: tuple[JudgedMeasure, ...]
    slower: tuple[KernelChange, ...]
    faster: tuple[KernelChange, ...]
    new: tuple[KernelChange, ...]
    gone: tuple[KernelChange, ...]
    notes: Notes


def regressions(view: View, baseline: View, pct: float = THRESHOLD_PCT, us: float = THRESHOLD_US) -> Regressions:
    """Compare this profile with a baseline, and exit with status 1 if it is slower.

    A change counts if it is over both PCT percent (5 unless you give it) and US microseconds (10). If both profiles
    mark their steps, US applies to each step. The profile is slower if a kernel, the total GPU time or the span is. A
    new kernel counts through the total.
    """
    found = diff(view, baseline, None)
    if not any(row.baseline_launches and row.current_launches for row in found.kernels):
        raise GpuperfError("the two profiles have no kernel in common, so nothing was compared; `diff` shows both")
    floor_ns = us * 1e3 * (found.baseline_steps if found.basis == "steps" else 1)

    def verdict(row: Measure | KernelChange) -> Literal["slower", "faster", "unchanged"]:
        past = abs(row.delta_ns) > max(floor_ns, pct / 100 * (row.baseline_ns or 0))
        return "unchanged" if not past else "slower" if row.delta_ns > 0 else "faster"

    totals = tuple(
        JudgedMeasure(**structs.asdict(row), verdict=None if row.measure in _UNSCALED else verdict(row))
        for row in found.totals
    )
    moved = [row for row in found.kernels if verdict(row) != "unchanged"]
    slower = tuple(row for row in moved if row.delta_ns > 0 and row.baseline_launches)
    faster = tuple(row for row in moved if row.delta_ns < 0 and row.current_launches)
    new = tuple(row for row in moved if not row.baseline_launches)
    gone = tuple(row for row in moved if not row.current_launches)
    regressed = bool(slower) or any(row.verdict == "slower" for row in totals if row.measure in ("GPU time", "span"))
    return Regressions(regressed, totals, slower, faster, new, gone, found.notes)
