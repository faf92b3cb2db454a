"""One page that needs no other file. It holds the data; the scripts in page/ draw what is in view."""

import base64
import hashlib
import zlib
from collections.abc import Callable, Sequence
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.report import facts, history, plots, speedups, view
from pytest_gpuperf.report.explanation import explanation
from pytest_gpuperf.report.history import Past
from pytest_gpuperf.report.scaling import charts
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import Row

CHUNK = 50  # benchmarks whose details are compressed, and later unpacked, together
FIRST_ROWS = 100  # drawn at the start; also all that is shown without scripts
_SCRIPTS = ("dom.js", "chart.js", "plots.js", "detail.js", "table.js")


def page(report: Report, recorded: Callable[[], Sequence[Benchmark]] = tuple) -> str:
    report, pasts = history.of_report(report, recorded)
    overview = history.overview(report, pasts)
    of_history = overview is not None
    found = [(row, pasts.get((row.result.target, row.result.id), Past())) for row in view.ranked(report)]
    if of_history:
        found.sort(key=lambda pair: (not pair[0].result.fails, pair[1].urgency))
    targets = sorted({result.target for result in report.results})
    tables = speedups.tables(report)
    curves, curves_of = charts([row for row, _ in found], tables)
    points, side = plots.points_each(len(found)), "saved" if of_history else "now"
    table = [_row(row, past, of_history) | {"target": targets.index(row.result.target)} for row, past in found]
    chunks = [
        _packed(
            [
                _detail(row, past, side, points) | {"curves": curves_of.get(row.key, ())}
                for row, past in found[start : start + CHUNK]
            ]
        )
        for start in range(0, len(found), CHUNK)
    ]
    names = list(map(view.heading, targets))
    sides = ("first", "latest") if of_history else ("baseline", "now")
    data = {"rows": table, "targets": names, "sides": sides, "curves": curves, "chunk": CHUNK, "firstRows": FIRST_ROWS}
    title, subtitle = overview or (view.headline(report), view.standing(report))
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


def _row(row: Row, past: Past, of_history: bool) -> dict[str, object]:
    """Each figure is its text, and the number that it sorts by."""
    result = row.result
    new, comparison = result.benchmark, result.comparison
    label, tone, old_s, new_s = row.label, str(view.deciding(result).verdict), row.old_s, row.new_s
    if label == "changed":
        tone = label
    change = view.change_with_interval(comparison), comparison.change if comparison else None
    if of_history and (len(past.points) > 1 or len(past.builds) > 1):
        if past.points:
            old_s, new_s = past.points[0].median_s, past.points[-1].median_s
            change = units.change(past.change), past.change
        if not result.fails:
            label = tone = past.label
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
        "moves": [_move(event, None if of_history else new) for event in past.moves()],
    }
    if not result.target.timed:
        sides = (past.builds[0].entry, past.builds[-1].entry) if of_history and past.builds else (row.old, new)
        for key, side in zip(("old", "now"), sides, strict=True):
            registers = facts.resource_cells(side)[0]
            found[key] = (registers if registers == units.UNKNOWN else f"{registers} regs", None)
    return found


def _move(event: history.Event, judged: Benchmark | None) -> tuple[str, str, str]:
    """Return an event's kind, tone and words. Beside a verdict, one from another commit is not that verdict's."""
    if judged and (judged.environment.dirty or not event.commit or event.commit != judged.environment.commit):
        return event.kind, "muted", f"earlier {event.brief}, not from this change"
    return event.kind, event.tone, event.brief


def _builds(past: Past) -> list[list[str]]:
    """Return a header, and a line for the first build and for each that changed something."""
    lines = [
        [facts.when(build.entry.environment), *facts.resource_cells(build.entry), printable(build.reason or "")]
        for build in past.builds
        if build.reason or build is past.builds[0]
    ]
    return [["recorded", *facts.RESOURCES, "what changed"], *lines] if len(past.builds) > 1 else []


def _detail(row: Row, past: Past, side: str, points: int) -> dict[str, object]:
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
        "history": plots.history(past, new, side, points),
        "builds": _builds(past),
    }
