"""One page that needs no other file. It holds the data; the scripts in page/ draw what is in view."""

import base64
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Launch
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.trend import Trend
from pytest_gpuperf.report import plots, resources
from pytest_gpuperf.report.explanation import explanation
from pytest_gpuperf.report.model import flags, headline, ranked, standing
from pytest_gpuperf.report.scaling import curves
from pytest_gpuperf.report.summary import change_with_interval, heading, race_line
from pytest_gpuperf.report.text import printable

CHUNK = 50  # benchmarks whose details are compressed, and later unpacked, together
FIRST_ROWS = 100  # drawn at the start; also all that is shown without scripts
_SCRIPTS = ("dom.js", "chart.js", "plots.js", "detail.js", "table.js")


def page(report: Report, history: Callable[[], Sequence[Benchmark]] = tuple) -> str:
    past: dict[tuple[Target, str], list[Trend]] = defaultdict(list)
    try:
        shown = {(result.target, result.id) for result in report.results}
        for trend in trends([entry for entry in history() if entry.key in shown]):
            past[trend.target, trend.id].append(trend)
    except (GpuperfError, OSError, ValueError, ArithmeticError) as error:  # the rest of the page is still worth having
        report = replace(report, warnings=[*report.warnings, f"the history is not plotted: {error}"])
    targets = sorted({result.target for result in report.results})
    scaling, curves_of = curves(report)
    points = plots.points_each(len(report.results))
    rows = [_row(report, result, targets.index(result.target)) for result in ranked(report)]
    chunks = [
        _packed(
            [
                _detail(report, result, points, past[result.target, result.id])
                | {"curves": curves_of.get((result.target, result.id), ())}
                for result in ranked(report)[start : start + CHUNK]
            ]
        )
        for start in range(0, len(rows), CHUNK)
    ]
    names = [" ".join(heading(target).split()) for target in targets]
    data = {"rows": rows, "targets": names, "curves": scaling, "chunk": CHUNK, "firstRows": FIRST_ROWS}
    style, script = _source("page.css"), "\n".join(map(_source, _SCRIPTS))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "race_line": race_line}
    return environment.from_string(_source("page.html")).render(
        report=report,
        headline=headline(report),
        standing=standing(report),
        tone="bad" if report.fails else "good" if headline(report).startswith("No regression") else "plain",
        targets=names,
        measured=_measured(report),
        rows=rows,
        first_rows=FIRST_ROWS,
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),  # so no text can end its element
        chunks=chunks,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _source(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(details: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(details))).decode()


def _measured(report: Report) -> str | None:
    environments = [result.benchmark.environment for result in report.results if result.benchmark]
    latest = max(environments, key=lambda environment: environment.measured_at, default=None)
    return plots.when(latest) if latest and latest.measured_at else None


def _row(report: Report, result: Result, target: int) -> dict[str, object]:
    """Each figure is its text, and the number that it sorts by."""
    new, old, comparison = result.benchmark, report.old(result), result.comparison
    old_s, new_s = (side.median_s if side and side.runs else None for side in (old, new))
    if comparison:
        old_s, new_s = comparison.baseline_s, comparison.candidate_s
    spread = new.spread if new and new.runs else None
    row: dict[str, object] = {
        "id": printable(result.id),
        "target": target,
        "verdict": result.verdict,
        "fails": result.fails,
        "old": (units.duration(old_s), old_s),
        "now": (units.duration(new_s), new_s),
        "change": (change_with_interval(comparison), comparison.change if comparison else None),
        "spread": (units.percent(spread), spread),
        "flags": printable(", ".join(flags(result))),
    }
    if not result.target.timed:
        for key, side in (("old", old), ("now", new)):
            found = side.footprint.resources if side else None
            row[key] = (f"{found.registers} regs" if found else units.UNKNOWN, None)
    return row


def _detail(report: Report, result: Result, points: int, past: Sequence[Trend]) -> dict[str, object]:
    new, old = result.benchmark, report.old(result)
    why = explanation(result, old)
    sides = {name: side for name, side in (("baseline", old), ("now", new)) if side}
    facts = {name: _facts(side) for name, side in sides.items()}
    labels = dict.fromkeys(label for found in facts.values() for label, fact in found.items() if fact)
    return {
        "findings": list(map(printable, why.findings)),
        "causes": list(map(printable, why.causes)),
        "warnings": list(map(printable, why.warnings)),
        "accept": why.accept,
        "sides": list(sides),
        "facts": [
            [label, *(printable(each.get(label) or units.UNKNOWN) for each in facts.values())] for label in labels
        ],
        "summarized": any(run.summarized for side in sides.values() for run in side.runs),
        "distributions": plots.distributions(sides),
        "launches": plots.launches(new, points) if new else None,
        "runs": plots.runs(sides, result.set_aside),
        "history": plots.history(past, new, points),
    }


def _launch(launch: Launch) -> str:
    return f"{launch.kernel}, grid {units.shape(launch.grid)}, block {units.shape(launch.block)}"


def _facts(benchmark: Benchmark) -> dict[str, str | None]:
    environment = benchmark.environment
    peak = f" ({units.percent(benchmark.peak_share)} of peak)" if benchmark.peak_share else ""
    return {
        "measured": plots.when(environment),
        "group": benchmark.group,
        "method": f"{benchmark.method.timer} timer, {benchmark.method.cache} cache" if benchmark.runs else None,
        "parameters": ", ".join(map("=".join, benchmark.workload.parameters.items())),
        "arguments": ", ".join(benchmark.workload.arguments),
        "launch": _launch(benchmark.launch) if benchmark.launch else None,
        **resources.facts(benchmark),
        "host time": units.duration(benchmark.host_s) if benchmark.host_s else None,
        "bandwidth": units.rate(benchmark.bytes_per_s, "B") + peak if benchmark.bytes_per_s else None,
        "compute": units.rate(benchmark.flops_per_s, "FLOP") if benchmark.flops_per_s else None,
        "versions": ", ".join(map(" ".join, environment.versions.items())),
        "metadata": ", ".join(map("=".join, environment.metadata.items())),
    }
