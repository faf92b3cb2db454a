"""One row for each benchmark, with plain numbers in the units that the columns name. Unknown is an empty cell."""

import csv
import io
import json
import re

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.warnings import shown
from pytest_gpuperf.records.benchmark import Benchmark, parameter_value
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import ranked

_MEASURED = ("median_s", "spread", "host_s", "bytes_per_s", "flops_per_s")
_COMPARED = ("statistic", "baseline_s", "candidate_s", "change", "low", "high", "detectable", "threshold")
_RESOURCES = ("registers", "local_bytes", "spill_store_bytes", "occupancy")
COLUMNS = (
    *("id", "backend", "model", "tag", "group", "verdict", "fails"),
    *(*_MEASURED, *_COMPARED, *_RESOURCES, "peak_bytes"),
    *("runs", "launches", "timer", "cache", "commit", "measured_at", "warnings", "reason"),
)
# These follow a `param:NAME` for each parameter, and an `extra:KEY` for each key of `extra_info` follows them.
_LATER = ("measurement", "speedup", "items_per_s", "speedup_low", "speedup_high", "reference", "test", "fails_on")
# What a spreadsheet would run as a formula, or turn into a number, a truth value or a date.
_NOT_TEXT = re.compile(
    r"[\W\d]|(?:true|false)\s*$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ .,\d]+$", re.IGNORECASE
)


def spreadsheet(report: Report) -> str:
    page = io.StringIO()
    references = speedups.References(filter(None, (result.benchmark for result in report.results)), report.absences)
    rows = [_row(row.result, references) for row in ranked(report)]
    parameters, extras = (
        sorted({name for row in rows for name in row if name.startswith(kind)}) for kind in ("param:", "extra:")
    )
    writer = csv.DictWriter(page, (*COLUMNS, *parameters, *_LATER, *extras), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    text = page.getvalue()
    return text if text.isascii() else f"\ufeff{text}"  # without the mark, Excel reads UTF-8 in the local code page


def _row(result: Result, references: speedups.References) -> dict[str, object]:
    target, benchmark = result.target, result.benchmark
    row: dict[str, object] = {
        "id": result.id,
        "backend": target.backend,
        "model": target.model,
        "tag": target.tag,
        "verdict": result.verdict.value,
        "fails": int(result.fails),
        "fails_on": ", ".join(judgement.metric for judgement in result.judgements if judgement.fails),
        "warnings": ", ".join(_warnings(result)),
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
        row |= _own_facts(benchmark) | _speedup(benchmark, references)
    if benchmark and benchmark.runs:
        row |= {name: getattr(benchmark, name) for name in _MEASURED}
        row |= {"timer": benchmark.method.timer, "cache": benchmark.method.cache, "items_per_s": benchmark.items_per_s}
        row["launches"] = sum(run.summary.count for run in benchmark.runs)
    return {name: _text(name, value) if isinstance(value, str) else value for name, value in row.items()}


def _warnings(result: Result) -> list[str]:
    """Return the codes of the warnings, after a word for each thing that the main verdict does not say."""
    words = [f"{other.metric} {other.verdict}" for other in result.judgements[1:] if other.verdict != Verdict.UNCHANGED]
    if result.judgements[0].kind == "changed":
        words.append("code changed")
    if result.benchmark and not result.benchmark.policy.gate:
        words.append("not gated")
    if result.benchmark and result.benchmark.test_failed and not result.fails:
        words.append("test failed")
    return list(dict.fromkeys([*words, *(note.code for note in shown(result))]))


def _own_facts(benchmark: Benchmark) -> dict[str, object]:
    """A parameter that is no plain value, such as a function, has a label only in a table of speed-ups."""
    labels = benchmark.relative.row | benchmark.relative.column if benchmark.relative else {}
    values = {name: parameter_value(text) for name, text in benchmark.workload.parameters.items()}
    facts: dict[str, object] = {"measurement": benchmark.measurement, "test": TestId.parse(benchmark.test).function}
    for name, value in (labels | values).items():
        facts[printable(f"param:{name}")] = labels.get(name, value) if isinstance(value, str) else value
    for key, fact in benchmark.extra_info.items():
        facts[printable(f"extra:{key}")] = json.dumps(fact) if isinstance(fact, list | dict) else fact
    return facts


def _speedup(benchmark: Benchmark, references: speedups.References) -> dict[str, object]:
    if not (benchmark.relative and benchmark.runs):
        return {}
    figures: dict[str, object] = {"reference": benchmark.relative.reference}
    if speedups.is_reference(benchmark):
        figures["speedup"] = 1.0
    elif isinstance(found := references.of(benchmark), Benchmark) and not speedups.unlike(benchmark, found):
        ratio = speedups.ratio(benchmark, found)
        figures |= {"speedup": ratio.value, "speedup_low": ratio.low, "speedup_high": ratio.high}
    return figures


def _text(column: str, value: str) -> str:
    """An apostrophe goes before what would not stay text. A commit, a time and a shape are left for programs."""
    usual = {"commit": r"[0-9a-f]{40,64}", "measured_at": r"\d[-\d:T.+]+Z?"}.get(column, r"\(\d+(, \d+)+\)")
    text = printable(value)
    return f"'{text}" if _NOT_TEXT.match(text) and not re.fullmatch(usual, text) else text
