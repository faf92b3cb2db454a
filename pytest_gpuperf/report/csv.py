"""One row for each benchmark, with plain numbers in the units that the columns name. Unknown is an empty cell."""

import csv
import io
import re

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.report.model import flags, ranked
from pytest_gpuperf.report.text import printable

_MEASURED = ("median_s", "spread", "host_s", "bytes_per_s", "flops_per_s")
_COMPARED = ("statistic", "baseline_s", "candidate_s", "change", "low", "high", "detectable", "threshold")
_RESOURCES = ("registers", "local_bytes", "spill_store_bytes", "occupancy")
COLUMNS = (
    *("id", "backend", "model", "tag", "group", "verdict", "fails"),
    *(*_MEASURED, *_COMPARED, *_RESOURCES, "peak_bytes"),
    *("runs", "launches", "timer", "cache", "commit", "measured_at", "warnings", "reason"),
)
# What a spreadsheet would run as a formula, or turn into a number, a truth value or a date.
_NOT_TEXT = re.compile(
    r"[\W\d]|(?:true|false)\s*$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ .,\d]+$", re.IGNORECASE
)


def spreadsheet(report: Report) -> str:
    page = io.StringIO()
    writer = csv.DictWriter(page, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(map(_row, ranked(report)))
    text = page.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # without the mark, Excel reads UTF-8 in the local code page


def _row(result: Result) -> dict[str, object]:
    target, benchmark = result.target, result.benchmark
    row: dict[str, object] = {
        "id": result.id,
        "backend": target.backend,
        "model": target.model,
        "tag": target.tag,
        "verdict": result.verdict.value,
        "fails": int(result.fails),
        "warnings": ", ".join(flags(result)),
        "reason": "; ".join(judgement.reason for judgement in result.judgements if judgement.reason),
    }
    if result.comparison:
        row |= {name: getattr(result.comparison, name) for name in _COMPARED}
    if benchmark:
        footprint = benchmark.footprint
        row |= {name: getattr(footprint.resources, name, None) for name in _RESOURCES}
        row |= {"group": benchmark.group, "commit": benchmark.environment.commit, "runs": len(benchmark.runs)}
        row["peak_bytes"] = footprint.peak_bytes
        row["measured_at"] = benchmark.environment.measured_at
    if benchmark and benchmark.runs:
        row |= {name: getattr(benchmark, name) for name in _MEASURED}
        row |= {"timer": benchmark.method.timer, "cache": benchmark.method.cache}
        row["launches"] = sum(run.summary.count for run in benchmark.runs)
    return {name: _text(name, value) if isinstance(value, str) else value for name, value in row.items()}


def _text(column: str, value: str) -> str:
    """An apostrophe goes before what would not stay text. A real commit and a real time are left for programs."""
    usual = {"commit": r"[0-9a-f]{40,64}", "measured_at": r"\d[-\d:T.+]+Z?"}.get(column)
    text = printable(value)
    return f"'{text}" if _NOT_TEXT.match(text) and not (usual and re.fullmatch(usual, text)) else text
