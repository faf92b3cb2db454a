"""Text for a terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from pytest_gpuperf.records.units import UNKNOWN

WIDTH = 100
RUNNER_COMMAND = re.compile(r"(##\w*)\[")  # GitHub, Azure and TeamCity obey these anywhere in a line
_GITHUB_COMMAND = re.compile(r"^(\s*):(?=:.*::)")
_GAP = 2
_NARROWEST = 11


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal or a CI runner."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    return RUNNER_COMMAND.sub(r"\1\\x5b", text)


def wrapped(text: str, indent: str = "") -> str:
    """A paragraph within the page's width. Its later lines are indented further than its first."""
    return "\n".join(wrap_lines(text, WIDTH, indent, f"{indent}  "))


def wrap_lines(text: str, width: int = WIDTH, indent: str = "", later_indent: str = "") -> list[str]:
    """Broken at spaces where that will do, and within a word that is wider than a line."""
    lines, line = [], indent
    for word in printable(text).split(" "):
        for piece in _pieces(word, width - len(later_indent)):
            if line.strip() and _width(f"{line} {piece}") > width:
                lines.append(line)
                line = later_indent
            line += f" {piece}" if line.strip() else piece
    return [*map(_inert, lines), _inert(line)]


def short_names(ids: Iterable[str]) -> dict[str, str]:
    """Each id without its file, where that leaves it distinct."""
    short = {name: name.partition(".py::")[2] or name for name in ids}
    uses = Counter(short.values())
    return {name: cut if uses[cut] == 1 else name for name, cut in short.items()}


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str, wrap: int = 0) -> str:
    """A table within the page's width, for which column `wrap` gives way. `align` has an l or an r for each column."""
    cells = [["\n".join(map(printable, cell.strip().split("\n"))) for cell in row] for row in rows]
    padded = [f"  {header}" if side == "r" else f"{header}  " for header, side in zip(headers, align, strict=False)]
    widths = _column_widths([padded, *cells])
    room = max(_NARROWEST, WIDTH - sum(_GAP + width for width in widths) + _GAP + widths[wrap])
    for row in cells:
        row[wrap] = "\n".join(piece for line in row[wrap].split("\n") for piece in _pieces(line, room))
    return "\n".join(aligned([padded, *cells], align))


def aligned(rows: Sequence[Sequence[str]], align: str, ruled: bool = True) -> list[str]:
    """The rows as lines, in columns that are as wide as their cells, with a rule under the first if `ruled`."""
    widths = _column_widths(rows)
    if ruled:
        rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = (line for row in rows for line in zip_longest(*(cell.split("\n") for cell in row), fillvalue=""))
    return [_inert((" " * _GAP).join(map(_padded, line, widths, align)).rstrip()) for line in lines]


def known_columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of names and figures, without the columns in which no figure is known; empty if it has no rows."""
    kept = [index for index in range(len(headers)) if any(row[index] != UNKNOWN for row in rows)]
    cut = [[row[index] for index in kept] for row in (headers, *rows)]
    return table(cut[0], cut[1:], "l" + "r" * (len(kept) - 1)) if rows else ""


def _inert(line: str) -> str:
    """A name that starts a line, or that was shortened, may have become a runner's command."""
    return _GITHUB_COMMAND.sub(r"\1\\x3a", printable(line))


def _column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    return [max(_width(line) for cell in column for line in cell.split("\n")) for column in zip(*rows, strict=True)]


def _padded(text: str, width: int, side: str) -> str:
    padding = " " * (width - _width(text))
    return padding + text if side == "r" else text + padding


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # its tables take as long to import as NumPy

    return max(wcswidth(text), 0)


def _pieces(text: str, room: int) -> list[str]:
    """Cut to fit, after a separator if there is one in the second half of a piece."""
    pieces = []
    while _width(text) > room:
        end = next(end for end in range(min(room, len(text)), 0, -1) if _width(text[:end]) <= room)
        end = next((cut for cut in range(end, end // 2, -1) if text[cut - 1] in "_-:/, "), end)
        pieces.append(text[:end])
        text = text[end:]
    return [*pieces, text]
