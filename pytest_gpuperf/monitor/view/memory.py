"""The Memory section."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter

from pytest_gpuperf.monitor.snapshot import GpuMemory, Pressure, Snapshot, Usage
from pytest_gpuperf.monitor.view.lines import Line, Tone, bar, chart, figure, glyphs, load_tone, sparkline, text
from pytest_gpuperf.monitor.view.table import Cell, Column, Detail, Panel, beside, table, tiles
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
_TILE = (Column("", 1, "label"), Column("", 4), Column("", 3, "drawing"), Column(""))
_HOST_LINE = (*_TILE[:2], Column(""), Column("", 4, "drawing"), *_TILE[:2], Column(""))


def panel(snapshot: Snapshot, detail: Detail, width: int | None) -> Panel:
    memory = snapshot.memory
    note = text("pressure ", "dim") + text(snapshot.pressure or UNKNOWN, _TONES.get(snapshot.pressure, "dim"))
    note += text(f" ({memory.scarcest})", "dim") if memory.scarcest else []
    history = partial(sparkline, memory.ram_history_pct)
    ram, swap = _cells("RAM", memory.ram), _cells("swap", memory.swap)
    if detail == Detail.COMPACT and width:
        gpus = [_cells(str(gpu), _whole(list(parts)), brief=True) for gpu, parts in groupby(memory.gpus, _GPU)]
        host = table(_HOST_LINE, [[*ram[:2], ram[3], history, *swap[:2], swap[3]]], width)[1]
        return Panel("Memory", [host, *tiles(_TILE, gpus, width, 17)], note)
    rows = [ram, swap, *(_cells(f"GPU {part.label}", part.usage) for part in memory.gpus)]
    if width and width >= _WIDE and len(rows) > 4 and detail < Detail.EXPANDED:
        half = width // 2 - 1
        bars = table(_COLUMNS[:-1], rows, half)[1:]
        return Panel("Memory", beside(bars, chart("RAM", memory.ram_history_pct, half, len(rows))), note, charted=True)
    return Panel("Memory", table(_COLUMNS, [[*ram, history], *([*row, []] for row in rows[1:])], width)[1:], note)


def charts(snapshot: Snapshot, width: int, height: int) -> list[Line]:
    return [[], *chart("RAM", snapshot.memory.ram_history_pct, width, height - 1)]


def _whole(parts: Sequence[GpuMemory]) -> Usage | None:
    """A GPU's own figures, or its instances' together: under MIG only a privileged user gets the GPU's."""
    known = [part.usage for part in parts if part.usage]
    if parts[0].usage or not known:
        return parts[0].usage
    return Usage.of(*map(sum, zip(*((it.total_bytes, it.used_bytes, it.free_bytes) for it in known), strict=True)))


def _cells(label: str, usage: Usage | None, brief: bool = False) -> list[Cell]:
    if usage is None or usage.used_pct is None:
        return [text(label, "accent"), text("none" if usage else UNKNOWN, "dim"), [], []]
    used_gib, total_gib, tone = usage.used_bytes / _GIB, usage.total_bytes / _GIB, load_tone(usage.used_pct)
    amount = f"{used_gib:.0f}/{total_gib:.0f}GiB" if brief else f"{used_gib:.1f}/{total_gib:.1f} GiB"
    percent = figure(usage.used_pct, "{:.0f}%", tone)
    return [text(label, "accent"), percent, partial(bar, usage.used_pct / 100, tone), glyphs(amount)]
