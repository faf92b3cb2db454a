"""Text for a terminal."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.units import UNKNOWN

WIDTH = 100
RUNNER_COMMAND = re.compile(r"(##\w*)\[")  # GitHub, Azure and TeamCity obey these anywhere in a line
_GITHUB_COMMAND = re.compile(r"^(\s*):(?=:.*::)")
_GAP = 2
_NARROWEST = 11


def printable(text: str) -> str:
    """Escape what could steer a terminal or a CI runner, since names come from users' files."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    return RUNNER_COMMAND.sub(r"\1\\x5b", text)


def wrapped(text: str, indent: str = "") -> str:
    """Wrap a paragraph to the page's width, and indent its later lines further than its first."""
    return "\n".join(wrap_lines(text, WIDTH, indent, f"{indent}  "))


def wrap_lines(text: str, width: int = WIDTH, indent: str = "", later_indent: str = "") -> list[str]:
    """Break the text at spaces, and within any word that is wider than a line."""
    lines, line = [], indent
    for word in printable(text).split(" "):
        for piece in _pieces(word, width - len(later_indent)):
            if line.strip() and _width(f"{line} {piece}") > width:
                lines.append(line)
                line = later_indent
            line += f" {piece}" if line.strip() else piece
    return [*map(inert, lines), inert(line)]


def short_names(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to its name without the file, where that leaves it distinct."""
    short = {name: parts.local if (parts := TestId.parse(name)).in_python_file else name for name in ids}
    uses = Counter(short.values())
    return {name: cut if uses[cut] == 1 else name for name, cut in short.items()}


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str, wrap: int = 0) -> str:
    """Lay out a table within the page's width, wrapping column `wrap` if need be. `align` is as for `aligned`."""
    cells = [[_printable_lines(cell.strip()) for cell in row] for row in rows]
    padded = [f"  {header}" if side == "r" else f"{header}  " for header, side in zip(headers, align, strict=False)]
    others = [column for at, column in enumerate(zip(padded, *cells, strict=True)) if at != wrap]
    taken = sum(_GAP + max(_width(line) for cell in column for line in cell.split("\n")) for column in others)
    room = max(_NARROWEST, WIDTH - taken)
    for row in cells:
        row[wrap] = "\n".join(piece for line in row[wrap].split("\n") for piece in _pieces(line, room))
    return "\n".join(aligned([padded, *cells], align))


def aligned(rows: Sequence[Sequence[str]], align: str, ruled: bool = True) -> list[str]:
    """Lay out rows in columns, with a rule under the first if `ruled`. `align` has an l or an r for each column."""
    if not rows:
        return []
    from tabulate import tabulate  # it takes as long to import as NumPy

    # Given no headers, tabulate pads no column, and draws a rule above the rows and another below them.
    rule, first, *rest, _ = tabulate(
        [[_printable_lines(cell) for cell in row] for row in rows],
        colalign=["right" if side == "r" else "left" for side in align],
        disable_numparse=True,
        preserve_whitespace=True,
    ).split("\n")
    return [inert(line) for line in ([first, rule, *rest] if ruled else [first, *rest])]


def known_columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out names and figures, without the columns in which no figure is known. No rows give an empty text."""
    kept = [index for index in range(len(headers)) if any(row[index] != UNKNOWN for row in rows)]
    cut = [[row[index] for index in kept] for row in (headers, *rows)]
    return table(cut[0], cut[1:], "l" + "r" * (len(kept) - 1)) if rows else ""


def inert(line: str) -> str:
    """Escape a runner's command, which a name may have become by starting a line or by being shortened."""
    return _GITHUB_COMMAND.sub(r"\1\\x3a", printable(line))


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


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
