"""What a profile holds, at a glance."""

from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.activity import Kind
from pytest_gpuperf.profile.fields import JSON_ONLY, Heading, Kernel, Notes, Prose, notes_if, ratio
from pytest_gpuperf.profile.grouping import Groups, sums
from pytest_gpuperf.profile.intervals import extent_ns
from pytest_gpuperf.profile.lookup import kernel_names
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.units import counted, duration


class DeviceUse(Struct, frozen=True):
    device: int
    name: str | None
    launches: int
    busy_ns: Annotated[int | None, Heading("in kernels")]
    busy_share: float | None


class Stats(Struct, frozen=True, kw_only=True):
    layers: tuple[str, ...]
    device_names: tuple[str, ...] | None
    span_ns: Annotated[int | None, Heading("kernel span")]
    """From the first kernel's start to the last one's end."""
    kernel_time_ns: int
    busy_ns: Annotated[int | None, Heading("in kernels")]
    """The time in which any device ran a kernel."""
    work_span_ns: int | None
    """From a GPU's first work of any kind to its last, summed over the GPUs."""
    idle_ns: int | None
    """As `gaps` gives it: the time in which a GPU ran no work of any kind, summed over the GPUs."""
    busy_share: float | None
    """The share of the GPUs' work spans that is not idle."""
    kernel_launches: int
    distinct_kernels: int
    top_kernel: Kernel | None
    top_kernel_time_ns: Annotated[int | None, JSON_ONLY]
    top_kernel_launches: Annotated[int | None, JSON_ONLY]
    devices: Annotated[int, JSON_ONLY]
    streams: Annotated[int | None, Heading("kernel streams")]
    steps: int | None
    memcpy_count: int | None
    memcpy_bytes: int | None
    """Of the copies whose size is known."""
    memcpy_without_bytes: Annotated[int | None, JSON_ONLY]
    memset_count: int | None
    busy_ns_by_device: Annotated[dict[int, int] | None, JSON_ONLY]
    by_device: tuple[DeviceUse, ...]
    """Empty for one device."""
    notes: Notes


def stats(view: View) -> Stats:
    """Summarise the profile: its GPUs, its span, its GPU time and how many launches it holds.

    The kernel span runs from the first kernel's start to the last kernel's end. Kernel time is the sum of the kernels'
    durations, and "in kernels" counts overlapping kernels once. The work span, the idle time and the busy share also
    count copies, memsets and graphs as work, as `gaps` does.
    """
    data = select(view)
    profile, kernels, tally, copies = data.profile, data.kernels, data.tally, data.copies
    traced = any(layer.kind in ("kineto", "nsys", "trace") for layer in profile.layers)
    clocked = traced and (kernels.timed.any() or not len(tally))
    running = data.activity.only(Kind.KERNEL)
    span_ns, busy_ns = extent_ns(running.start_ns, running.end_ns), running.busy().length_ns
    busy_by_device = {device: work.busy().length_ns for device, work in running.by_device().items()}
    idle = data.activity.idle_and_span_ns()
    idle_ns, work_span_ns = (sum(pair[at] for pair in idle.values()) for at in (0, 1))
    uses = _device_uses(data, busy_by_device, idle)
    names = kernel_names(data) if len(tally) else []
    top = tally.name == (names[0] if names else UNKNOWN)
    on_streams = kernels.stream != UNKNOWN
    streams = Groups(kernels.device[on_streams], kernels.stream[on_streams]).count
    unsized, graph_ns = int((copies.bytes == UNKNOWN).sum()), int(data.graphs.duration_ns.sum())
    listed = [profile.devices.get(use.device) for use in uses] or profile.devices.values()
    return Stats(
        layers=tuple(f"{layer.path} ({layer.kind})" for layer in profile.layers),
        device_names=tuple(dict.fromkeys(device.name for device in listed if device and device.name)) or None,
        span_ns=span_ns if clocked else None,
        kernel_time_ns=int(tally.duration_ns.sum()),
        busy_ns=busy_ns if clocked else None,
        work_span_ns=work_span_ns if idle else None,
        idle_ns=idle_ns if idle else None,
        busy_share=ratio(work_span_ns - idle_ns, work_span_ns),
        kernel_launches=int(tally.launches.sum()),
        distinct_kernels=Groups(tally.name).count,
        top_kernel=data.name(names[0]) if names else None,
        top_kernel_time_ns=int(tally.duration_ns[top].sum()) if names else None,
        top_kernel_launches=int(tally.launches[top].sum()) if names else None,
        devices=len(uses),
        streams=streams if streams or clocked else None,
        steps=count_steps(data) or None,
        memcpy_count=len(copies) if traced else None,
        memcpy_bytes=int(copies.bytes.clip(0).sum()) if traced else None,
        memcpy_without_bytes=unsized if traced else None,
        memset_count=len(data.memsets) if traced else None,
        busy_ns_by_device=busy_by_device if clocked else None,
        by_device=uses if len(uses) > 1 else (),
        notes=_layer_notes(data)
        + notes_if(
            (unsized, f"The size of {counted(unsized, 'memcpy')} is not recorded, and not counted."),
            (graph_ns, f"Kernel time leaves out {duration(graph_ns / 1e9)} of graphs whose kernels are not listed."),
        ),
    )


def count_steps(data: Selection) -> int:
    """The profiler steps that launched a kernel."""
    return int(np.count_nonzero(sums(data.tally.step, data.tally.launches, len(data.profile.ranges))))


def _device_uses(data: Selection, busy_ns: dict[int, int], idle: dict[int, tuple[int, int]]) -> tuple[DeviceUse, ...]:
    device = np.concatenate((data.kernels.device, data.totals.device[data.totals.counted]))
    groups, uses = Groups(device), []
    for number, launches in zip(device[groups.first].tolist(), groups.sum(data.tally.launches).tolist(), strict=True):
        name = data.profile.devices.get(number, Device()).name
        idle_ns, span_ns = idle.get(number, (0, 0))
        uses.append(DeviceUse(number, name, launches, busy_ns.get(number), ratio(span_ns - idle_ns, span_ns)))
    return tuple(uses)


def _layer_notes(data: Selection) -> Notes:
    return tuple(note for layer in data.profile.layers for note in layer.notes)


class LoadedFile(Struct, frozen=True):
    kind: str
    launches: int
    path: Prose


class LayerStatus(Struct, frozen=True):
    layer: str
    loaded: bool
    gives: str
    collect: Annotated[tuple[str, ...], JSON_ONLY]


class Layers(Struct, frozen=True):
    files: tuple[LoadedFile, ...]
    layers: tuple[LayerStatus, ...]
    notes: Notes


def layers(view: View) -> Layers:
    """List the files that are loaded, and the kinds of data that they hold or lack."""
    data = select(view)
    files = (LoadedFile(layer.kind, layer.launches, layer.path) for layer in data.profile.layers)
    kinds = (LayerStatus(r.layer, bool(r.met_by(data.profile)), r.meaning, r.collect) for r in requirements.ALL)
    return Layers(tuple(files), tuple(kinds), _layer_notes(data))


class Region(Struct, frozen=True):
    name: str
    calls: int | None
    cpu_ns: int | None
    gpu_ns: int
    launches: int


class Regions(Struct, frozen=True):
    regions: tuple[Region, ...]


def regions(view: View) -> Regions:
    """List the ranges and profiler steps in order of first appearance, with the kernels launched inside each."""
    data = select(view, requirements.RANGES)
    scopes, tally = data.ranges, data.tally
    spans, outer = scopes.spans, ~scopes.recursive
    # A step also owns what other threads launch during it, under ranges of their own.
    elsewhere = np.flatnonzero(tally.step != UNKNOWN)
    in_step = np.append(scopes.outermost(np.isin(np.arange(len(scopes)), tally.step[elsewhere])), UNKNOWN)
    elsewhere = elsewhere[in_step[tally.range[elsewhere]] == UNKNOWN]
    gpu_ns, launches = (
        scopes.by_label(
            outer * scopes.with_nested(scopes.own(tally, values))
            + sums(tally.step[elsewhere], values[elsewhere], len(scopes))
        )
        for values in (tally.duration_ns, tally.launches)
    )
    shown = data.shown(scopes)
    calls, timed = scopes.by_label(shown), scopes.by_label(spans.timed)
    cpu_ns = scopes.by_label(spans.duration_ns.clip(0) * (outer & shown))
    rows = (
        Region(
            scopes.labels[i],
            int(calls[i]) if timed[i] else None,
            int(cpu_ns[i]) if timed[i] else None,
            int(gpu_ns[i]),
            int(launches[i]),
        )
        for i in np.argsort(Groups(scopes.label).first).tolist()
        if calls[i]
    )
    return Regions(tuple(rows))
