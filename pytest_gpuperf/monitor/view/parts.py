"""What the sections are made of: text, tables, bars and charts, as Rich's renderables."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from typing import Literal, NamedTuple

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.segment import Segment
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from pytest_gpuperf.monitor.snapshot import History
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.text import printable

Tone = Literal["plain", "dim", "strong", "accent", "good", "warn", "bad", "focus", "alarm", "badge"]
# The terminal's own palette, so that it suits light and dark themes. What matters also shows without colour.
_STYLES: dict[str, str] = {
    "plain": "none",
    "strong": "bold",
    "accent": "cyan",
    "good": "green",
    "warn": "yellow",
    "bad": "bold red",
    "focus": "bold reverse cyan",
    "alarm": "bold reverse red",
    "badge": "bold reverse yellow",
}
_CONSOLE = Console(file=io.StringIO(), color_system="standard", no_color=False, theme=Theme(_STYLES))
_BLOCKS = " ▁▂▃▄▅▆▇█"
_GAP = "."
_ROOMY = 100  # from this width, columns stand two apart
_ENDLESS = 1_000_000


class Detail(IntEnum):
    COMPACT = 0
    NORMAL = 1
    ROOMY = 2
    EXPANDED = 3


class Block(NamedTuple):
    """Several lines. Their number is known without drawing them, so that trying a layout costs little."""

    renderable: RenderableType
    height: int


Part = Text | Block


@dataclass(frozen=True)
class Panel:
    title: str
    parts: list[Part]
    note: Text = field(default_factory=Text)
    """Shown at the right of the title."""
    shares_title: bool = False
    """Whether its first line, a table's header, stands beside the title."""
    charted: bool = False
    """Whether it holds its chart already."""

    @property
    def height(self) -> int:
        return sum(part.height if isinstance(part, Block) else 1 for part in self.parts) - int(self.shares_title)


class Column(NamedTuple):
    title: str
    least: int = 0
    kind: Literal["figure", "label", "words", "drawing"] = "figure"
    """Words are cut first when room is short, and drawings take what is left."""
    from_width: int = 0
    """A narrower table does without it."""


def render(parts: Sequence[Part], width: int | None) -> list[list[Segment]]:
    """Draw the parts as lines of exactly that width. With no width, as in plain text, nothing is cut."""
    options = _CONSOLE.options.update(width=width or _ENDLESS, no_wrap=True, overflow="ellipsis")
    group = Group(*(part.renderable if isinstance(part, Block) else part for part in parts))
    return _CONSOLE.render_lines(group, options, pad=width is not None)


def text(words: str = "", tone: Tone = "plain") -> Text:
    """Show any text at all: it is never read as markup, and control characters are spelt out."""
    return Text(no_wrap=True).append(printable(words), "dim" if words == UNKNOWN else tone)


def figure(value: float | None, form: str, tone: Tone = "plain") -> Text:
    return text(UNKNOWN if value is None else form.format(value), tone)


def paragraph(words: str, width: int | None, tone: Tone = "plain") -> list[Part]:
    return list(text(words, tone).wrap(_CONSOLE, width or _ENDLESS, no_wrap=False))


def table(
    columns: Sequence[Column], rows: Sequence[Sequence[RenderableType]], width: int | None, header: bool = True
) -> Block:
    """Lay out rows under their titles. With no width, the drawings are left out."""
    if width is None:
        shown = [at for at, column in enumerate(columns) if column.kind != "drawing"]
    else:
        shown = [at for at, column in enumerate(columns) if width >= column.from_width]
    stretches = any(columns[at].kind == "drawing" for at in shown)
    gap = 1 if width and width < _ROOMY else 2
    grid = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, expand=stretches, show_header=header)
    for title, least, kind, _ in (columns[at] for at in shown):
        grid.add_column(
            text(title),
            header_style="not bold dim",
            justify="right" if kind == "figure" else "left",
            no_wrap=kind != "words",
            width=least if kind == "drawing" else None,
            min_width=max(1, least),
            ratio=1 if kind == "drawing" else None,
        )
    for row in rows:
        grid.add_row(*(row[at] for at in shown))
    return Block(grid, len(rows) + int(header))


def tiles(
    columns: Sequence[Column], rows: Sequence[Sequence[RenderableType]], width: int, narrowest: int
) -> list[Part]:
    """Put the rows side by side, as many across as fit, with no titles."""
    if not rows:
        return []
    down = math.ceil(len(rows) / max(1, (width + 2) // (narrowest + 2)))
    across = math.ceil(len(rows) / down)
    lines = [[cell for row in rows[line::down] for cell in row] for line in range(down)]
    for line in lines:
        line.extend(text() for _ in range(across * len(columns) - len(line)))
    apart = [Column(columns[0].title, columns[0].least + 1), *columns[1:]]
    return [table([*columns, *apart * (across - 1)], lines, min(width, _ROOMY - 1), header=False)]


def beside(*blocks: Block) -> Block:
    grid = Table.grid(padding=(0, 2, 0, 0), expand=True)
    for _ in blocks:
        grid.add_column(ratio=1)
    grid.add_row(*(block.renderable for block in blocks))
    return Block(grid, max(block.height for block in blocks))


def load_tone(percent: float | None) -> Tone:
    return "dim" if percent is None else "good" if percent < 50 else "warn" if percent < 85 else "bad"


def bar(share: float | None, tone: Tone) -> RenderableType:
    if share is None:
        return text()
    return ProgressBar(1.0, share, style="dim", complete_style=tone, finished_style=tone)


@dataclass(frozen=True)
class Sparkline:
    """Readings from 0 to 100%, the newest at the right. Zero is a low line, and an unknown reading a dot.

    Textual's own sparkline stretches to the least and greatest readings, and has no unknown.
    """

    history: History
    height: int = 1

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        recent = ((None,) * options.max_width + self.history)[-options.max_width :]
        for row in reversed(range(self.height)):
            for tone, cells in groupby((self._cell(percent, row) for percent in recent), key=lambda cell: cell[0]):
                yield Segment("".join(char for _, char in cells), console.get_style(tone))
            yield Segment.line()

    def _cell(self, percent: int | None, row: int) -> tuple[Tone, str]:
        if percent is None:
            return "dim", " " if row else _GAP
        if self.height == 1:  # it stops short of the top, so that those of neighbouring rows do not merge
            return load_tone(percent), _BLOCKS[1 + min(percent, 100) * 6 // 97]
        eighths = max(1, round(8 * self.height * percent / 100)) - 8 * row
        return load_tone(100 * (row + 0.5) / self.height), _BLOCKS[max(0, min(8, eighths))]


def chart(title: str, history: History, height: int) -> Block:
    now = text(f"{title} ", "dim") + figure(history[-1] if history else None, "{}%", "dim")
    return Block(Group(Rule(now, characters="┈", style="dim", align="left"), Sparkline(history, height - 1)), height)
