"""Shares the screen out between the sections, and draws the frame around them. Or prints them as plain text."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rich.segment import Segment
from rich.text import Text

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.view import compute, flow, kernels, memory
from pytest_gpuperf.monitor.view.parts import Detail, Panel, render, text
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.text import inert

Line = list[Segment]
SECTIONS = (compute.panel, memory.panel, flow.panel, kernels.panel)
MARGIN = 4  # a border and a space, on each side
_KERNEL_ROWS = 2  # kept free, so that the rest does not jump as benchmarks come and go
_CHARTS = ((compute.charts, 10), (memory.charts, 7))  # of the first two sections, with their greatest heights
_LOWEST_CHART = 4


def overview(snapshot: Snapshot, focus: int, width: int, height: int) -> list[Line]:
    """Draw every section with as much detail as fits. They share their borders, so that 8 GPUs fit in 24 lines."""
    inner, room = width - MARGIN, height - len(SECTIONS)
    panels = [section(snapshot, Detail.COMPACT, inner) for section in SECTIONS]

    def spare(tried: Sequence[Panel]) -> int:
        return room - sum(panel.height for panel in tried[:-1]) - max(_KERNEL_ROWS, tried[-1].height)

    for detail in (Detail.NORMAL, Detail.ROOMY):
        for at, section in enumerate(SECTIONS):
            if spare(panels) > 0:
                tried = [*panels[:at], section(snapshot, detail, inner), *panels[at + 1 :]]
                panels = tried if spare(tried) >= 0 else panels
    for at, (draw, highest) in enumerate(_CHARTS):
        if (rows := min(highest, spare(panels))) >= _LOWEST_CHART and not panels[at].charted:
            panels[at] = replace(panels[at], parts=panels[at].parts + draw(snapshot, rows))
    heights = [panel.height for panel in panels]
    heights[-1] = min(heights[-1], max(_KERNEL_ROWS, room - sum(heights[:-1])))
    while sum(heights) > max(room, 0):
        heights[heights.index(max(heights))] -= 1
    heights[-1] += room - sum(heights)
    lines = []
    for at, (panel, rows) in enumerate(zip(panels, heights, strict=True)):
        shown = render(panel.parts, inner)
        header = "".join(piece.text for piece in shown.pop(0)) if panel.shares_title else ""
        if len(shown) > rows > 1:
            shown[rows - 1 :] = render([text(f"and {len(shown) - rows + 1} more lines: Enter expands", "dim")], inner)
        lines += [_title(panel, header, at == focus, "├┤" if at else "╭╮", width), *_boxed(shown, width, rows)]
    return lines


def expanded(snapshot: Snapshot, focus: int, width: int, height: int) -> Panel:
    panel = SECTIONS[focus](snapshot, Detail.EXPANDED, width - MARGIN)
    rows = height - 1 - panel.height
    if focus < len(_CHARTS) and rows >= _LOWEST_CHART:
        return replace(panel, parts=panel.parts + _CHARTS[focus][0](snapshot, rows))
    return panel


def page(panel: Panel, scroll: int, width: int, height: int) -> tuple[list[Line], int]:
    """Draw one panel on the whole screen. Also return how far it could be scrolled, of what was asked."""
    rows, lines = max(0, height - 1), render(panel.parts, width - MARGIN)
    scroll = max(0, min(scroll, len(lines) - rows))
    if len(lines) > rows:
        place = text(f"↑↓ {scroll + 1}-{scroll + rows} of {len(lines)}", "accent")
        panel = replace(panel, note=panel.note + "  " + place if panel.note else place)
    return [_title(panel, "", True, "╭╮", width), *_boxed(lines[scroll:], width, rows)], scroll


def closing(keys: Sequence[tuple[str, str]], width: int) -> Line:
    """Draw the bottom of the frame, with the keys that work. The first ones give way on a narrow screen."""
    hints = [text(f" {key} ", "accent") + f"{action} " for key, action in keys]
    while len(hints) > 1 and sum(map(len, hints)) > width - 3:
        del hints[0]
    return _spread(text("╰─", "dim") + text().join(hints), text("╯", "dim"), "─", width)


def status(
    snapshot: Snapshot | None,
    paused: bool,
    stress: tuple[float | None, float] | None,
    notice: Text | None,
    failure: str | None,
    width: int,
) -> Line:
    """Draw the last line. `stress` is the running test's elapsed and planned seconds; `notice` answers a key."""
    parts, clock = [text()], text()
    if paused:
        parts.append(text(" PAUSED ", "badge"))
    if stress:
        elapsed_s, duration_s = stress
        progress = "starting" if elapsed_s is None else f"{min(elapsed_s, duration_s):.0f}/{duration_s:g} s"
        parts.append(text(f" STRESS {progress}, s stops ", "badge"))
    if notice:
        parts.append(notice)
    if errors := [*filter(None, [failure]), *(snapshot.errors if snapshot else ())]:
        parts.append(text(" ERROR " if len(errors) == 1 else f" {len(errors)} ERRORS ", "alarm"))
        parts.append(text("; ".join(errors), "bad"))
    elif snapshot and not notice:
        parts.append(text(f"{snapshot.host}  driver {snapshot.driver or UNKNOWN}", "dim"))
        clock = text(f" {snapshot.taken_at[11:19]} UTC ", "dim")
    return _spread(text(" ").join(parts), clock, " ", width)


def snapshot_text(snapshot: Snapshot) -> str:
    parts = [inert(f"{snapshot.host}, driver {snapshot.driver or UNKNOWN}, {snapshot.taken_at}")]
    parts += [panel_text(section(snapshot, Detail.EXPANDED, None)) for section in SECTIONS]
    if snapshot.errors:
        parts.append("\n".join(inert(f"Error: {error}") for error in snapshot.errors))
    return "\n\n".join(parts)


def panel_text(panel: Panel) -> str:
    """Write a panel for logs and pipes: no colour, no drawings, and nothing cut short."""
    title = f"{panel.title}: {panel.note.plain}" if panel.note else panel.title
    lines = ("".join(piece.text for piece in line) for line in render(panel.parts, None))
    return "\n".join([title, *(inert(f"  {line}".rstrip()) for line in lines)])


def _title(panel: Panel, header: str, focused: bool, corners: str, width: int) -> Line:
    left = text(f"{corners[0]}─", "dim") + text(f" {panel.title} ", "focus" if focused else "strong")
    if titles := header[len(left) - 2 : width - 3]:
        left += text(re.sub("(?<![^ ]) (?= )", "─", titles), "dim")
    right = text(corners[1], "dim")
    if panel.note:
        right = text(" ") + panel.note + text(" ─", "dim") + right
    return _spread(left, right, "─", width)


def _spread(left: Text, right: Text, fill: str, width: int) -> Line:
    """Put two texts at the ends of a line. The left one is cut if they do not fit."""
    left.truncate(max(1, width - right.cell_len), overflow="ellipsis")
    return render([left + text(fill * (width - left.cell_len - right.cell_len), "dim") + right], width)[0]


def _boxed(lines: list[Line], width: int, height: int) -> list[Line]:
    left, right = render([text("│", "dim"), text(" │", "dim")], 2)
    return [left + line + right for line in Segment.set_shape(lines[:height], width - MARGIN, height)[:height]]
