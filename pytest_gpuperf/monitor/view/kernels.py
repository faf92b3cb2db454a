"""The Kernels section: what gpuperf runs on this machine are measuring."""

from rich.console import RenderableType

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.view.compute import model
from pytest_gpuperf.monitor.view.parts import (
    Column,
    Detail,
    Panel,
    Part,
    bar,
    paragraph,
    table,
    text,
)
from pytest_gpuperf.records import units
from pytest_gpuperf.records.status import Kernel
from pytest_gpuperf.report.text import short_names

_COLUMNS = (
    Column("name", kind="words"),
    Column("device", kind="words"),
    Column("grid", 4),
    Column("phase", 9, "label", from_width=110),
    Column("done", 4),
    Column("", 6, "drawing"),
    Column("elapsed", 7),
    Column("estimate", 8),
)


def panel(snapshot: Snapshot, detail: Detail, width: int | None) -> Panel:
    kernels = snapshot.kernels
    if not kernels:
        return Panel("Kernels", [text("Nothing is being measured. Runs of pytest --gpuperf appear here.", "dim")])
    names = short_names(kernel.name for kernel in kernels)
    rows: list[Part] = [table(_COLUMNS, [_row(kernel, names[kernel.name]) for kernel in kernels], width)]
    if detail == Detail.EXPANDED:
        rows += [line for kernel in kernels for line in _details(kernel, width)]
    return Panel("Kernels", rows, shares_title=detail == Detail.COMPACT)


def _row(kernel: Kernel, name: str) -> list[RenderableType]:
    return [
        text(name, "strong"),
        (text(f"{kernel.gpu} ", "accent") if kernel.gpu else text()) + text(model(kernel.device)),
        text(units.shape(kernel.grid) if kernel.grid else units.UNKNOWN),
        text(kernel.phase),
        text(units.share(kernel.progress)),
        bar(kernel.progress, "accent"),
        text(f"{kernel.elapsed_s:.1f} s"),
        text(units.duration(kernel.estimate_s), "strong"),
    ]


def _details(kernel: Kernel, width: int | None) -> list[Part]:
    facts = [f"process {kernel.pid} on {kernel.device}", kernel.phase, units.counted(kernel.launches, "launch")]
    if kernel.kernel and kernel.block:
        facts.append(f"{kernel.kernel} in blocks of {units.shape(kernel.block)}")
    return [text(), *paragraph(kernel.name, width), *paragraph(", ".join(facts), width, "dim")]
