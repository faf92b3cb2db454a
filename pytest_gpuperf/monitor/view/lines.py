"""Lines of toned text, and the bars and charts that are drawn with them."""

import textwrap
from itertools import groupby
from typing import Literal, NamedTuple

from wcwidth import wcswidth

from pytest_gpuperf.monitor.snapshot import History
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.text import printable

Tone = Literal["plain", "dim", "strong", "accent", "good", "warn", "bad", "focus", "alarm", "badge"]
_BLOCKS = " ▁▂▃▄▅▆▇█"
_GAP = "."


class Span(NamedTuple):
    text: str
    tone: Tone
    cells: int


Line = list[Span]


def text(words: str, tone: Tone = "plain") -> Line:
    """Any text at all: it is never read as markup, and control characters are spelt out."""
    words = words if words.isprintable() else printable(words)
    return [Span(words, "dim" if words == UNKNOWN else tone, _cells(words))]


def glyphs(drawing: str, tone: Tone = "plain") -> Line:
    """Our own characters, each one cell wide."""
    return [Span(drawing, tone, len(drawing))]


def figure(value: float | None, form: str, tone: Tone = "plain") -> Line:
    return text(UNKNOWN if value is None else form.format(value), tone)


def paragraph(words: str, width: int | None, tone: Tone = "plain") -> list[Line]:
    return [text(line, tone) for line in (textwrap.wrap(printable(words), max(width, 1)) if width else [words])]


def width_of(line: Line) -> int:
    return sum([span.cells for span in line])


def plain(line: Line) -> str:
    return "".join([span.text for span in line])


def fit(line: Line, width: int, right: bool = False, fill: str = " ") -> Line:
    """Exactly that wide: padded, or cut with an ellipsis."""
    spare = width - width_of(line)
    if spare >= 0:
        padding = glyphs(fill * spare, "plain" if fill == " " else "dim") if spare else []
        return padding + line if right else line + padding
    kept: Line = []
    room = width - 1
    for span in line:
        if span.cells > room and room >= 0:
            words = span.text[:room]
            while _cells(words) > room:
                words = words[:-1]
            return fit([*kept, Span(f"{words}…", span.tone, _cells(words) + 1)], width)
        kept.append(span)
        room -= span.cells
    return []


def load_tone(percent: float | None) -> Tone:
    return "dim" if percent is None else "good" if percent < 50 else "warn" if percent < 85 else "bad"


def bar(share: float | None, tone: Tone, width: int) -> Line:
    halves = round(2 * width * max(0.0, min(1.0, share or 0.0)))
    filled = "━" * (halves // 2) + "╸" * (halves % 2)
    return glyphs(filled, tone) + glyphs(("┈" if share is not None else " ") * (width - len(filled)), "dim")


def sparkline(history: History, width: int) -> Line:
    """It stops short of the top, so that those of neighbouring rows do not merge."""
    recent = _recent(history, width)
    return [
        span
        for tone, run in groupby(recent, key=load_tone)
        for span in glyphs("".join([_GAP if it is None else _BLOCKS[1 + min(it, 100) * 6 // 97] for it in run]), tone)
    ]


def chart(title: str, history: History, width: int, height: int) -> list[Line]:
    """From 0 to 100%, the newest at the right. Zero is a low line, and an unknown reading a dot."""
    rows = height - 1
    eighths = [0 if percent is None else max(1, round(8 * rows * percent / 100)) for percent in _recent(history, width)]
    now = figure(history[-1] if history else None, "{}%", "dim")
    lines = [fit(text(f"{title} ", "dim") + now + glyphs(" "), width, fill="┈")]
    for row in range(rows - 1, 0, -1):
        drawing = "".join([_BLOCKS[max(0, min(8, level - 8 * row))] for level in eighths])
        lines.append(glyphs(drawing, load_tone(100 * (row + 0.5) / rows)))
    floor = "".join([_BLOCKS[min(8, level)] if level else _GAP for level in eighths])
    runs = groupby(floor, key=_GAP.__eq__)
    return [*lines, [span for gap, run in runs for span in glyphs("".join(run), "dim" if gap else "good")]]


def _recent(history: History, width: int) -> History:
    return (None,) * (width - len(history)) + history[max(0, len(history) - width) :]


def _cells(words: str) -> int:
    return len(words) if words.isascii() else max(0, wcswidth(words))
