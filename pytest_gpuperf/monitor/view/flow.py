"""The Data flow section: each GPU's PCIe link and memory bus, and transfers in progress."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from pytest_gpuperf.monitor.snapshot import Link, Snapshot
from pytest_gpuperf.monitor.view.parts import (
    Column,
    Detail,
    Panel,
    Part,
    bar,
    figure,
    load_tone,
    table,
    text,
    tiles,
)
from pytest_gpuperf.records import units
from pytest_gpuperf.records.status import Transfer
from pytest_gpuperf.records.units import UNKNOWN

_METER = (Column("", 4), Column("", 3, "drawing"))
_LINKS = (
    Column("gpu", 3, "label"),
    Column("PCIe", 4, "label"),
    Column("peak"),
    Column("transmit", 10),
    *_METER,
    Column("receive", 10),
    *_METER,
    Column("mem bus"),
    Column("", 3, "drawing", from_width=100),
)
_TILE = (Column("", 1, "label"), Column("", 7), Column("", 7), Column("", 10), Column("", 8))
_TRANSFERS = (
    Column("transfer", kind="words"),
    Column("direction", 9, "label"),
    Column("done", 4),
    Column("", 6, "drawing"),
    Column("moved", 9),
    Column("of", 9),
)


def panel(snapshot: Snapshot, detail: Detail, width: int | None) -> Panel:
    links, transfers = snapshot.data_flow.links, snapshot.data_flow.transfers
    note = text(units.counted(len(transfers), "transfer"), "accent") if transfers else text("no transfers", "dim")
    if detail == Detail.COMPACT and width:
        rows = tiles(_TILE, [_tile(link) for link in links], width, 37)
    else:
        rows = [table(_LINKS, [_link_row(link) for link in links], width)] if links else []
    if transfers and detail >= Detail.ROOMY:
        rows += _transfers(transfers, width)
    elif transfers:
        first = transfers[0]
        more = f", and {len(transfers) - 1} more" if len(transfers) > 1 else ""
        note = text(f"{first.label[:24]}: {_direction(first)} {units.share(first.progress)}{more}", "accent")
    return Panel("Data flow", rows or [text("No PCIe links to show.", "dim")], note)


def _share(rate_bytes_per_s: int | None, link: Link) -> float | None:
    return None if rate_bytes_per_s is None or not link.peak_bytes_per_s else rate_bytes_per_s / link.peak_bytes_per_s


def _meter(share: float | None) -> list[RenderableType]:
    tone = load_tone(None if share is None else 100 * share)
    return [text(units.share(share), tone), bar(share, tone)]


def _link_row(link: Link) -> list[RenderableType]:
    """An idle GPU lowers its generation to save power; fewer lanes than it has are worth a look."""
    shape = f"{link.generation} x{link.width}" if link.generation and link.width else UNKNOWN
    best = (link.max_generation, link.max_width)
    if shape != UNKNOWN and None not in best and best != (link.generation, link.width):
        shape += f" of {link.max_generation} x{link.max_width}"
    narrowed = link.width and link.max_width and link.width < link.max_width
    cells: list[RenderableType] = [text(str(link.gpu), "accent"), text(shape, "warn" if narrowed else "plain")]
    cells.append(text(_rate(link.peak_bytes_per_s)))
    for rate_bytes_per_s in (link.transmit_bytes_per_s, link.receive_bytes_per_s):
        cells += [text(_rate(rate_bytes_per_s)), *_meter(_share(rate_bytes_per_s, link))]
    return cells + _meter(None if link.memory_bus_pct is None else link.memory_bus_pct / 100)


def _rate(bytes_per_s: int | None) -> str:
    if bytes_per_s is None:
        return UNKNOWN
    return f"{bytes_per_s / 1e9:.1f} GB/s" if bytes_per_s >= 1e9 else f"{bytes_per_s / 1e6:.1f} MB/s"


def _tile(link: Link) -> list[RenderableType]:
    def labelled(name: str, value: float | None, form: str, percent: float | None) -> Text:
        shown = text(" n/a", "dim") if value is None else figure(value, form, load_tone(percent or 0))
        return text(f"{name} ", "dim") + shown

    rates = [
        labelled(name, None if rate is None else rate / 1e9, "{:4.1f}", 100 * (_share(rate, link) or 0))
        for name, rate in (("tx", link.transmit_bytes_per_s), ("rx", link.receive_bytes_per_s))
    ]
    peak = f"of {link.peak_bytes_per_s / 1e9:2.0f} GB/s" if link.peak_bytes_per_s else "GB/s"
    bus = labelled("bus", link.memory_bus_pct, "{:3}%", link.memory_bus_pct)
    return [text(str(link.gpu), "accent"), *rates, text(peak, "dim"), bus]


def _direction(transfer: Transfer) -> str:
    return transfer.direction.replace("_", " ")


def _transfers(transfers: Sequence[Transfer], width: int | None) -> list[Part]:
    rows: list[list[RenderableType]] = [
        [
            text(transfer.label),
            text(_direction(transfer)),
            text(units.share(transfer.progress)),
            bar(transfer.progress, "accent"),
            text(units.size(transfer.done_bytes)),
            text(units.size(transfer.total_bytes)),
        ]
        for transfer in transfers
    ]
    return [table(_TRANSFERS, rows, width)]
