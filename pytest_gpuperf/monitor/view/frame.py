"""Shares the screen out between the sections, and draws the frame around them."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.view import compute, flow, kernels, memory
from pytest_gpuperf.monitor.view.lines import Line, Span, fit, glyphs, plain, text, width_of
from pytest_gpuperf.monitor.view.table import Detail, Panel

SECTIONS = (compute.panel, memory.panel, flow.panel, kernels.panel)
MARGIN = 4  # a border and a space, on each side
_KERNEL_ROWS = 2  # kept free, so that the rest does not jump as benchmarks come and go
_CHARTS = ((compute.charts, 10), (memory.charts, 7))  # of the first two sections, with their greatest heights
_LOWEST_CHART = 4


def overview(snapshot: Snapshot, focus: int, width: int, height: int) -> list[Line]:
    """Every section, each with as much detail as there is room for. `height` lines, less the closing one."""
    inner, room = width - MARGIN, height - len(SECTIONS)
    panels = [section(snapshot, Detail.COMPACT, inner) for section in SECTIONS]

    def spare(tried: Sequence[Panel]) -> int:
        return room - sum(len(panel.rows) for panel in tried[:-1]) - max(_KERNEL_ROWS, len(tried[-1].rows))

    for detail in (Detail.NORMAL, Detail.ROOMY):
        for at, section in enumerate(SECTIONS):
            if spare(panels) > 0:
                tried = [*panels[:at], section(snapshot, detail, inner), *panels[at + 1 :]]
                panels = tried if spare(tried) >= 0 else panels
    for at, (draw, highest) in enumerate(_CHARTS):
        if (rows := min(highest, spare(panels))) >= _LOWEST_CHART and not panels[at].charted:
            panels[at] = replace(panels[at], rows=panels[at].rows + draw(snapshot, inner, rows))
    heights = [len(panel.rows) for panel in panels]
    heights[-1] = min(heights[-1], max(_KERNEL_ROWS, room - sum(heights[:-1])))
    while sum(heights) > max(room, 0):
        heights[heights.index(max(heights))] -= 1
    heights[-1] += room - sum(heights)
    lines = []
    for at, (panel, rows) in enumerate(zip(panels, heights, strict=True)):
        shown = panel.rows
        if len(shown) > rows > 1:
            shown = [*shown[: rows - 1], text(f"and {len(shown) - rows + 1} more lines: Enter expands", "dim")]
        lines += [_rule(panel, at == focus, at == 0, width), *_boxed(shown, width, rows)]
    return lines


def expanded(snapshot: Snapshot, focus: int, width: int, height: int) -> Panel:
    panel = SECTIONS[focus](snapshot, Detail.EXPANDED, width - MARGIN)
    rows = height - 1 - len(panel.rows)
    if focus < len(_CHARTS) and rows >= _LOWEST_CHART:
        return replace(panel, rows=panel.rows + _CHARTS[focus][0](snapshot, width - MARGIN, rows))
    return panel


def page(panel: Panel, scroll: int, width: int, height: int) -> tuple[list[Line], int]:
    """One panel on the whole screen, and how far it could be scrolled of what was asked."""
    rows = max(0, height - 1)
    scroll = max(0, min(scroll, len(panel.rows) - rows))
    if len(panel.rows) > rows:
        place = text(f"↑↓ {scroll + 1}-{scroll + rows} of {len(panel.rows)}", "accent")
        panel = replace(panel, note=panel.note + glyphs("  ") + place if panel.note else place)
    return [_rule(panel, True, True, width), *_boxed(panel.rows[scroll:], width, rows)], scroll


def closing(keys: Sequence[tuple[str, str]], width: int) -> Line:
    """The bottom of the frame, with the keys that work. The first ones give way on a narrow screen."""
    hints = [text(f" {key} ", "accent") + text(f"{action} ") for key, action in keys]
    while len(hints) > 1 and sum(map(width_of, hints)) > width - 3:
        del hints[0]
    return (
        glyphs("╰─", "dim") + fit([span for hint in hints for span in hint], width - 3, fill="─") + glyphs("╯", "dim")
    )


def _rule(panel: Panel, focused: bool, first: bool, width: int) -> Line:
    left, right = "╭╮" if first else "├┤"
    line = glyphs(f"{left}─", "dim") + text(f" {panel.title} ", "focus" if focused else "strong")
    if panel.heading:
        titles = f"{plain(panel.heading):{width}}"[width_of(line) - 2 : width - 3]
        padded = f" {titles} "
        drawn = "".join("─" if padded[at : at + 3] == "   " else char for at, char in enumerate(titles))
        line.append(Span(drawn, "dim", len(drawn)))
    note = [*glyphs(" "), *panel.note, *glyphs(" "), *glyphs("─", "dim")] if panel.note else []
    note = fit(note, max(0, width - 1 - width_of(line)), right=True, fill="─")
    return fit(line + note, width - 1) + glyphs(right, "dim")


def _boxed(rows: Sequence[Line], width: int, height: int) -> list[Line]:
    left, right = glyphs("│ ", "dim"), glyphs(" │", "dim")
    return [left + fit(rows[at] if at < len(rows) else [], width - MARGIN) + right for at in range(height)]
