"""The cells of a table of speed-ups, in the words that the Markdown and the page share."""

from pytest_gpuperf.gate.speedups import times
from pytest_gpuperf.records import units
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.speedups import Cell, Mean, Table

_STANDING = {Verdict.REGRESSED: "misses", Verdict.UNCHANGED: "meets", Verdict.INCONCLUSIVE: "may miss"}


def lines(cell: Cell) -> tuple[str, list[str], str]:
    """The speed-up, the figures behind it, and how it stands against a required one. Any may be empty."""
    speedup = str(cell.speedup) if cell.speedup else units.UNKNOWN if cell.reason else ""
    figures = [] if cell.time_s is None else [units.duration(cell.time_s)]
    figures += [] if cell.peak_bytes is None else [units.size(cell.peak_bytes)]
    figures += [] if cell.items_per_s is None else [units.rate(cell.items_per_s, "items")]
    required = ""
    if cell.required and (found := cell.judgement):
        required = f"{_STANDING.get(found.verdict, 'not checked for')} {cell.required:g}x{', fails' * found.fails}"
    return speedup, figures, required


def mean(table: Table, found: Mean | None) -> str:
    if found is None:
        return ""
    return f"{times(found.speedup)}x" + f" ({found.rows} of {len(table.rows)} rows)" * (found.rows < len(table.rows))


def legend(table: Table) -> str:
    memory = any(cell.peak_bytes is not None for row in table.rows for cell in row.cells)
    return f"Speed-up over {table.columns[0]} with its interval, then the time{' and the peak memory' * memory}"
