"""What hardware counters, or declared bytes and flops, say about each kernel."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.fields import JSON_ONLY, ROWS, Kernel, Notes, Prose, finite, notes_if, ratio, record
from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.lookup import find_kernel, kernel_names
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.table import Ints
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.units import counted

LATENCY_BOUND_PCT = 10.0  # With both throughputs under this share of their peaks, the kernel mostly waits.
NEAR_PEAK_PCT = 60.0  # Nsight Compute's own line: below it, stalls matter as well as the busier unit.
FULL_WAVE = 1.0  # A grid of fewer waves leaves some of the GPU without a block.

_BEYOND_PEAK = "A kernel that passes the FP32 peak runs on tensor cores, whose peak the profile does not give."

Bound = Literal["compute", "memory", "latency"]


class Roof(Struct, frozen=True):
    kernel: Kernel
    bound: Bound | None
    compute_pct: float | None
    memory_pct: float | None
    flops_per_byte: float | None
    achieved_flops_per_s: float | None
    roof_flops_per_s: float | None
    """The most that the GPU gives at this arithmetic intensity."""
    ridge_flops_per_byte: Annotated[float | None, JSON_ONLY]
    """The intensity at which the memory roof meets the compute roof."""


class Hardware:
    """The counters that pass the filters, as means over each kernel's launches, weighted by their durations."""

    def __init__(self, data: Selection) -> None:
        self._data = data
        self._counters = counters = data.profile.counters.take(data.counter_rows)
        self._groups = Groups(counters.name)
        self._group_of = {name: group for group, name in enumerate(counters.name[self._groups.first].tolist())}
        self._means: dict[str, list[float]] = {}

    def __contains__(self, name: int) -> bool:
        return name in self._group_of

    def rows(self, name: int) -> Ints:
        """Of the profile's counters."""
        return self._data.counter_rows[self._groups.rows(self._group_of[name])]

    def longest(self, name: int) -> int:
        rows = self.rows(name)
        return int(rows[np.argmax(self._data.profile.counters.duration_ns[rows])])

    def mean(self, name: int, column: str, *, per_s: bool = False) -> float | None:
        key = f"{column}/s" if per_s else column
        if key not in self._means:
            values, duration_ns = getattr(self._counters, column), self._counters.duration_ns
            if per_s:
                values = values * 1e9 / np.where(duration_ns > 0, duration_ns, np.nan)
            self._means[key] = self._groups.mean(values, duration_ns.clip(1)).tolist()
        return finite(self._means[key][self._group_of[name]])

    def bytes_per_s(self, name: int) -> float | None:
        pct, peak = self.mean(name, "dram_pct"), self.peak_bytes_per_s(name)
        return _first(self._counted_bytes_per_s(name), None if pct is None or peak is None else pct / 100 * peak)

    def _counted_bytes_per_s(self, name: int) -> float | None:
        return _first(self.mean(name, "dram_bytes_per_s"), self.mean(name, "bytes", per_s=True))

    def peak_bytes_per_s(self, name: int) -> float | None:
        implied = ratio(self._counted_bytes_per_s(name), ratio(self.mean(name, "dram_pct"), 100))
        return _first(self.mean(name, "peak_bytes_per_s"), implied, self._device(name).peak_bytes_per_s)

    def peak_flops_per_s(self, name: int) -> float | None:
        return _first(self.mean(name, "peak_flops_per_s"), self._device(name).peak_flops_per_s)

    def dram_pct(self, name: int) -> float | None:
        return _first(self.mean(name, "dram_pct"), _pct(self.bytes_per_s(name), self.peak_bytes_per_s(name)))

    def roof(self, name: int) -> Roof:
        flops, peak_flops = self.mean(name, "flops", per_s=True), self.peak_flops_per_s(name)
        intensity, peak_bytes = ratio(flops, self.bytes_per_s(name)), self.peak_bytes_per_s(name)
        beyond = bool(flops and peak_flops and flops > peak_flops)  # on tensor cores, whose peak is not known
        peak_flops = None if beyond else peak_flops
        compute_pct = _first(self.mean(name, "compute_pct"), _pct(flops, peak_flops))
        memory_pct = _first(self.mean(name, "memory_pct"), self.dram_pct(name))
        roof = min(peak_flops, intensity * peak_bytes) if peak_flops and intensity and peak_bytes else None
        verdict, ridge = _bound(compute_pct, memory_pct), ratio(peak_flops, peak_bytes)
        verdict = verdict or ("compute" if beyond else None)
        return Roof(self._data.name(name), verdict, compute_pct, memory_pct, intensity, flops, roof, ridge)

    def _device(self, name: int) -> Device:
        return self._data.profile.devices.get(int(self._data.profile.counters.device[self.rows(name)[0]]), Device())


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _pct(part: float | None, whole: float | None) -> float | None:
    return ratio(part, ratio(whole, 100))


def _bound(compute_pct: float | None, memory_pct: float | None) -> Bound | None:
    if compute_pct is None or memory_pct is None:  # one side decides alone only when it is near its peak
        if max(compute_pct or 0, memory_pct or 0) < NEAR_PEAK_PCT:
            return None
        return "memory" if compute_pct is None else "compute"
    if max(compute_pct, memory_pct) < LATENCY_BOUND_PCT:
        return "latency"
    return "compute" if compute_pct > memory_pct else "memory"


def _measured(data: Selection, hardware: Hardware, pattern: str) -> tuple[list[int], Notes]:
    names = kernel_names(data, pattern)
    measured = [name for name in names if name in hardware]
    lacking = len(names) - len(measured)
    return measured, notes_if((lacking, f"No counters are loaded for {counted(lacking, 'other kernel')}."))


class Roofline(Struct, frozen=True):
    peak_flops_per_s: float | None
    peak_bytes_per_s: float | None
    ridge_flops_per_byte: float | None
    """These three are of the GPU that ran the first kernel."""
    kernels: tuple[Roof, ...]
    notes: Notes


def roofline(view: View, pattern: str = "") -> Roofline:
    """Say whether each kernel is bound by compute, by memory or by latency.

    A kernel is bound by whichever of compute and memory is nearer to its peak, and by latency when both are under 10%
    of their peaks. The memory figure is for the busiest level, which may be a cache. The arithmetic intensity (FLOP/B)
    counts only the bytes that go to and from DRAM.
    """
    data = select(view, requirements.COUNTERS)
    hardware = Hardware(data)
    names, notes = _measured(data, hardware, pattern)
    roofs = tuple(map(hardware.roof, names))
    if not roofs:
        return Roofline(None, None, None, (), notes)
    if all(roof.flops_per_byte is None for roof in roofs):
        notes += ("Arithmetic intensity needs counts of flops and bytes, from the raw page of `ncu --set full`.",)
    if any(roof.bound == "compute" and roof.compute_pct is None for roof in roofs):
        notes += (_BEYOND_PEAK,)
    peaks = hardware.peak_flops_per_s(names[0]), hardware.peak_bytes_per_s(names[0])
    return Roofline(*peaks, ratio(*peaks), roofs, notes)


class KernelBandwidth(Struct, frozen=True):
    kernel: Kernel
    achieved_bytes_per_s: float
    peak_bytes_per_s: float | None
    of_peak_pct: float | None
    bound: Bound | None


class Bandwidth(Struct, frozen=True):
    kernels: tuple[KernelBandwidth, ...]
    notes: Notes


def bandwidth(view: View, n: int = ROWS, pattern: str = "") -> Bandwidth:
    """Rank the kernels by the DRAM bandwidth that they achieve, and compare it with the GPU's peak."""
    data = select(view, requirements.COUNTERS)
    hardware = Hardware(data)
    names, notes = _measured(data, hardware, pattern)
    rows = [
        KernelBandwidth(data.name(i), rate, hardware.peak_bytes_per_s(i), hardware.dram_pct(i), hardware.roof(i).bound)
        for i in names
        if (rate := hardware.bytes_per_s(i)) is not None
    ]
    if names and not rows:
        raise requirements.COUNTERS.unmet("This profile's counters give no DRAM traffic for these kernels.")
    return Bandwidth(tuple(sorted(rows, key=lambda row: -row.achieved_bytes_per_s)[:n]), notes)


class Rule(Struct, frozen=True):
    rule: str | None
    speedup_pct: float | None
    message: Prose | None


class Diagnosis(Struct, frozen=True, kw_only=True):
    kernel: Kernel
    bound: Bound | None
    reason: Prose
    measured_launches: int | None
    """None where the bytes and flops were declared, and nothing was measured."""
    compute_pct: float | None
    memory_pct: float | None
    dram_pct: float | None
    dram_bytes_per_s: float | None
    flops_per_byte: float | None
    ridge_flops_per_byte: float | None
    l1_hit_pct: float | None
    l2_hit_pct: float | None
    achieved_occupancy_pct: float | None
    theoretical_occupancy_pct: float | None
    waves: float | None
    advice: tuple[Rule, ...]
    """Nsight Compute's own, for the longest launch."""
    notes: Notes


def bound(view: View, kernel: Kernel) -> Diagnosis:
    """Explain what bounds one kernel, with the evidence and Nsight Compute's advice."""
    data = select(view, requirements.COUNTERS)
    name, notes = find_kernel(data, kernel)
    hardware = Hardware(data)
    if name not in hardware:
        raise requirements.COUNTERS.unmet("This profile has counters for other kernels, but not for this one.")
    return diagnose(data, hardware, name, notes)


def diagnose(data: Selection, hardware: Hardware, name: int, notes: Notes = ()) -> Diagnosis:
    roof, advice = hardware.roof(name), data.profile.advice
    rules = (record(Rule, data.row(advice, row)) for row in np.flatnonzero(advice.counter == hardware.longest(name)))
    declared = all(layer.kind in ("proton", "results") for layer in data.profile.layers)
    means = ("l1_hit_pct", "l2_hit_pct", "achieved_occupancy_pct", "theoretical_occupancy_pct", "waves")
    return record(
        Diagnosis,
        roof,
        reason=_reason(roof, hardware.dram_pct(name), hardware.mean(name, "waves")),
        measured_launches=None if declared else len(hardware.rows(name)),
        dram_pct=hardware.dram_pct(name),
        dram_bytes_per_s=hardware.bytes_per_s(name),
        **{column: hardware.mean(name, column) for column in means},
        advice=tuple(sorted(rules, key=lambda rule: -(rule.speedup_pct or 0))),
        notes=notes,
    )


def _reason(roof: Roof, dram_pct: float | None, waves: float | None) -> str:
    if roof.bound is None:
        return "The profile does not say how near both compute and memory came to their peaks."
    if roof.bound == "compute" and roof.compute_pct is None:
        return _BEYOND_PEAK
    busiest_pct = max(roof.compute_pct or 0, roof.memory_pct or 0)
    if roof.bound == "latency":
        sentences = [f"Compute and memory are both under {LATENCY_BOUND_PCT:g}% of their peaks."]
    else:
        sentences = [f"{roof.bound.capitalize()} is the nearer to its peak, at {busiest_pct:.0f}%."]
    if roof.bound == "memory" and dram_pct is not None and dram_pct < busiest_pct / 2:
        sentences.append(f"DRAM is at only {dram_pct:.2g}%, so the load is on the caches or shared memory.")
    if roof.bound != "latency" and busiest_pct < NEAR_PEAK_PCT:
        sentences.append(f"That is under {NEAR_PEAK_PCT:g}%, so stalls matter too: see `occupancy`.")
    if waves is not None and waves < FULL_WAVE:
        sentences.append(f"The grid is {waves:.2g} of a wave, which is too small to fill the GPU.")
    return " ".join(sentences)
