"""The Memory section."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from rich.console import RenderableType

from pytest_gpuperf.monitor.snapshot import GpuMemory, Pressure, Snapshot, Usage
from pytest_gpuperf.monitor.view.parts import (
    Column,
    Detail,
    Panel,
    Part,
    Sparkline,
    Tone,
    bar,
    beside,
    chart,
    figure,
    load_tone,
    table,
    text,
    tiles,
)
from pytest_gpuperf.records.units import UNKNOWN

_GIB = 2**30
_WIDE = 110  # from here the history has a chart beside the bars
_GPU = attrgetter("gpu")
_TONES: dict[Pressure | None, Tone] = {"ok": "good", "elevated": "warn", "warning": "bad", "critical": "alarm"}
_COLUMNS = (
    Column("", 3, "label"),
    Column("", 4),
    Column("", 8, "drawing"),
    Column("", 15),
    Column("", 8, "drawing"),
)
_TILE = (Column("", 1, "label"), Column("", 4), Column(""))
_HOST_LINE = (*_TILE, Column("", 4, "drawing"), *_TILE)


def panel(snapshot: Snapshot, detail: Detail, width: int | None) -> Panel:
    memory = snapshot.memory
    note = text("pressure ", "dim") + text(snapshot.pressure or UNKNOWN, _TONES.get(snapshot.pressure, "dim"))
    if memory.scarcest:
        note += text(f" ({memory.scarcest})", "dim")
    history = Sparkline(memory.ram_history_pct)
    ram, swap = _cells("RAM", memory.ram), _cells("swap", memory.swap)
    if detail == Detail.COMPACT and width:
        gpus = [_cells(str(gpu), _whole(list(parts)), brief=True) for gpu, parts in groupby(memory.gpus, _GPU)]
        host = table(_HOST_LINE, [[*_unbarred(ram), history, *_unbarred(swap)]], width, header=False)
        return Panel("Memory", [host, *tiles(_TILE, [_unbarred(cells) for cells in gpus], width, 17)], note)
    rows = [ram, swap, *(_cells(f"GPU {part.label}", part.usage) for part in memory.gpus)]
    if width and width >= _WIDE and len(rows) > 4 and detail < Detail.EXPANDED:
        bars = table(_COLUMNS[:-1], rows, width // 2, header=False)
        return Panel("Memory", [beside(bars, chart("RAM", memory.ram_history_pct, len(rows)))], note, charted=True)
    rows = [[*ram, history], *([*row, text()] for row in rows[1:])]
    return Panel("Memory", [table(_COLUMNS, rows, width, header=False)], note)


def charts(snapshot: Snapshot, height: int) -> list[Part]:
    return [text(), chart("RAM", snapshot.memory.ram_history_pct, height - 1)]


def _unbarred(cells: list[RenderableType]) -> list[RenderableType]:
    label, percent, _, amount = cells
    return [label, percent, amount]


def _whole(parts: Sequence[GpuMemory]) -> Usage | None:
    """A GPU's own figures, or its instances' together: under MIG only a privileged user gets the GPU's."""
    known = [part.usage for part in parts if part.usage]
    if parts[0].usage or not known:
        return parts[0].usage
    return Usage.of(*map(sum, zip(*((it.total_bytes, it.used_bytes, it.free_bytes) for it in known), strict=True)))


def _cells(label: str, usage: Usage | None, brief: bool = False) -> list[RenderableType]:
    if usage is None or usage.used_pct is None:
        return [text(label, "accent"), text("none" if usage else UNKNOWN, "dim"), text(), text()]
    used_gib, total_gib, tone = usage.used_bytes / _GIB, usage.total_bytes / _GIB, load_tone(usage.used_pct)
    amount = f"{used_gib:.0f}/{total_gib:.0f}GiB" if brief else f"{used_gib:.1f}/{total_gib:.1f} GiB"
    percent = figure(usage.used_pct, "{:.0f}%", tone)
    return [text(label, "accent"), percent, bar(usage.used_pct / 100, tone), text(amount)]
