"""A table of speed-ups for a terminal."""

from collections.abc import Sequence

from pytest_gpuperf.records import units
from pytest_gpuperf.report.speedups import Cell, Table
from pytest_gpuperf.report.text import WIDTH, aligned, printable, short_names, table, wrap_lines, wrapped

_RIVALS_SIDE_BY_SIDE = 2  # in the narrow layout; more go to another table
_NARROW = 22
_MEAN = "geometric mean"


def speedup_table(found: Table) -> str:
    """A parameter that has one value goes into the title."""
    varying = [index for index in range(len(found.parameters)) if len({row.labels[index] for row in found.rows}) > 1]
    fixed = [
        pair
        for index, pair in enumerate(zip(found.parameters, found.rows[0].labels, strict=True))
        if index not in varying
    ]
    setting = f" ({', '.join(f'{name}={label}' for name, label in fixed)})" if fixed else ""
    title = f"{short_names([found.test])[found.test]}{setting}: speed-up over {found.columns[0]}"
    labels = [
        [found.parameters[index] for index in varying],
        *([row.labels[index] for index in varying] for row in found.rows),
    ]
    labels = [[printable(text) for text in line] or [""] for line in labels]
    body = _wide(found, labels) or "\n\n".join(
        _narrow(found, labels, [0, *range(start, min(start + _RIVALS_SIDE_BY_SIDE, len(found.columns)))])
        for start in range(1, len(found.columns) + (len(found.columns) == 1), _RIVALS_SIDE_BY_SIDE)
    )
    return "\n".join([wrapped(title), body, *map(wrapped, found.notes)])


def _wide(found: Table, labels: Sequence[Sequence[str]]) -> str | None:
    """A column for each figure. None if that does not fit."""
    lines = [list(line) if any(labels[0]) else [] for line in labels]
    means = [_MEAN, *[""] * (len(labels[0]) - 1)]
    for index, name in enumerate(found.columns):
        headers = [printable(name), *list(_figures(found, found.rows[0].cells[index], index))[1:]]
        figures = [list(_figures(found, row.cells[index], index).values()) for row in found.rows]
        for line, cells in zip(lines, [headers, *figures], strict=True):
            line += cells
        means += [*[""] * (len(headers) - 1), found.mean(index)]
    if _has_means(found):
        lines.append(means)
    text = aligned(lines, "l" * sum(map(bool, labels[0])) + "r" * len(means))
    return "\n".join(text) if len(text[1]) <= WIDTH else None


def _narrow(found: Table, labels: Sequence[Sequence[str]], columns: Sequence[int]) -> str:
    """A column for each implementation, with its speed-up below its time and memory."""

    def stacked(cell: Cell, index: int) -> str:
        figures = _figures(found, cell, index)
        speedup = figures.pop("speed-up", "")
        return f"{', '.join(figures.values())}\n{speedup}"

    headers = [", ".join(labels[0]), *(found.columns[index] for index in columns)]
    rows = [
        [", ".join(line), *(stacked(row.cells[index], index) for index in columns)]
        for line, row in zip(labels[1:], found.rows, strict=True)
    ]
    if _has_means(found):
        rows.append([_MEAN, *map(found.mean, columns)])
    return table(["\n".join(wrap_lines(header, _NARROW)) for header in headers], rows, "l" + "r" * len(columns))


def _figures(found: Table, cell: Cell, column: int) -> dict[str, str]:
    figures = {"time": units.duration(cell.time_s)}
    if found.has_memory:
        figures["memory"] = units.size(cell.peak_bytes)
    if column:
        figures["speed-up"] = str(cell.speedup or units.UNKNOWN)
    return figures


def _has_means(found: Table) -> bool:
    return len({row.labels for row in found.rows}) > 1 and any(cell.speedup for row in found.rows for cell in row.cells)
