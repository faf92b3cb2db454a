"""One page that needs no other file. It holds the data; the scripts in page/ draw what is in view."""

import base64
import hashlib
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.trend import Drift, Step, Trend
from pytest_gpuperf.report import facts, plots, speedups, view
from pytest_gpuperf.report.explanation import explanation
from pytest_gpuperf.report.scaling import charts
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import Row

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
        report = report.adding(warnings=[f"the history is not plotted: {error}"])
    # With nothing to compare with, every verdict is "new", and what the history shows takes its place.
    of_history = (
        not report.baseline
        and all(result.verdict is Verdict.NEW for result in report.results)
        and any(len(series[-1].points) > 1 for series in past.values())
    )
    found = [(row, past.get((row.result.target, row.result.id), [])) for row in view.ranked(report)]
    if of_history:
        found.sort(key=lambda pair: (not pair[0].result.fails, -max(_changes(pair[1]), default=-math.inf)))
    targets = sorted({result.target for result in report.results})
    tables = speedups.tables(report)
    curves, curves_of = charts([row for row, _ in found], tables)
    points, side = plots.points_each(len(found)), "saved" if of_history else "now"
    table = [_row(row, series, of_history) | {"target": targets.index(row.result.target)} for row, series in found]
    chunks = [
        _packed(
            [
                _detail(row, series, side, points) | {"curves": curves_of.get(row.key, ())}
                for row, series in found[start : start + CHUNK]
            ]
        )
        for start in range(0, len(found), CHUNK)
    ]
    names = list(map(view.heading, targets))
    sides = ("first", "latest") if of_history else ("baseline", "now")
    data = {"rows": table, "targets": names, "sides": sides, "curves": curves, "chunk": CHUNK, "firstRows": FIRST_ROWS}
    title, subtitle = view.headline(report), view.standing(report)
    if of_history:
        moved = sum(bool(_changes(series)) for _, series in found)
        subtitle = f"{moved} with a step or drift" + (f". Saved as {report.saved}" if report.saved else "")
        title = title if report.fails else view.Headline(f"History of {units.counted(len(found), 'benchmark')}")
    style, script = _source("page.css"), "\n".join(map(_source, _SCRIPTS))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "heading": view.heading}
    return environment.from_string(_source("page.html")).render(
        report=report,
        headline=title,
        standing=subtitle,
        missing=view.missing(report),
        sides=sides,
        tables=tables,
        targets=names,
        measured=_measured(report),
        rows=table,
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
    return facts.when(latest) if latest and latest.measured_at else None


def _moves(series: Sequence[Trend]) -> list[tuple[str, Step | Drift]]:
    """Since the benchmark last changed in a way that cannot be compared."""
    steps: list[tuple[str, Step | Drift]] = [("step", step) for trend in series[-1:] for step in trend.steps]
    return steps + [("drift", trend.drift) for trend in series[-1:] if trend.drift]


def _changes(series: Sequence[Trend]) -> list[float]:
    return [move.change for _, move in _moves(series)]


def _row(row: Row, series: Sequence[Trend], of_history: bool) -> dict[str, object]:
    """Each figure is its text, and the number that it sorts by."""
    result, moves = row.result, _moves(series)
    new, comparison = result.benchmark, result.comparison
    label, tone, old_s, new_s = row.label, str(view.deciding(result).verdict), row.old_s, row.new_s
    change = view.change_with_interval(comparison), comparison.change if comparison else None
    if of_history and series and len(points := series[-1].points) > 1:
        old_s, new_s = points[0].median_s, points[-1].median_s
        moved = new_s / old_s - 1 if old_s else None
        change = units.change(moved), moved
        if not result.fails:
            label = plots.direction(max(moves, key=lambda pair: abs(pair[1].change))[1]) if moves else "steady"
            tone = label
    spread = new.spread if new and new.runs else None
    memory = next((each.verdict for each in result.judgements if each.metric == "memory"), "")
    found: dict[str, object] = {
        "id": row.name,
        "key": "" if row.key == row.name else row.key,
        "group": printable((side.group or "") if (side := new or row.old) else ""),
        "label": label,
        "tone": tone,
        "fails": result.fails,
        "old": (units.duration(old_s), old_s),
        "now": (units.duration(new_s), new_s),
        "change": change,
        "changeTone": tone if of_history else result.verdict,
        "otherChanges": row.other_changes,
        "spread": (units.percent(spread), spread),
        "memory": (units.size(row.peak_bytes), row.peak_bytes),
        "memoryTone": memory,
        "flags": ", ".join(row.flags()),
        "moves": [(plots.direction(move), f"{kind} {units.change(move.change)}") for kind, move in moves],
    }
    if not result.target.timed:
        for key, side in (("old", row.old), ("now", new)):
            used = side.footprint.resources if side else None
            found[key] = (f"{used.registers} regs" if used else units.UNKNOWN, None)
    return found


def _detail(row: Row, series: Sequence[Trend], side: str, points: int) -> dict[str, object]:
    result, new = row.result, row.result.benchmark
    why = explanation(result, row.old)
    sides = {name: each for name, each in (("baseline", row.old), (side, new)) if each}
    unjudged = side == "saved" and not result.fails
    return {
        "findings": [] if unjudged else [printable(str(each)) for each in why.statements],
        "causes": list(map(printable, why.causes)),
        "warnings": list(map(printable, why.warnings)),
        "accept": why.accept,
        "sides": list(sides),
        "facts": facts.side_by_side(list(sides.values())),
        "summarized": any(run.summarized for each in sides.values() for run in each.runs),
        "distributions": plots.distributions(sides),
        "launches": plots.launches(new, points) if new else None,
        "runs": plots.runs(sides, result.set_aside),
        "history": plots.history(series, new, side, points),
    }
