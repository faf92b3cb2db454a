"""What a history shows of each benchmark, in the words that the terminal, the Markdown and the page share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.trends import Build, builds, trends
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import DEFAULT_THRESHOLD, Benchmark, Environment, Key
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import Drift, Point, Step, Trend, Verdict
from pytest_gpuperf.report import facts
from pytest_gpuperf.report.text import printable, short_names, table, wrapped
from pytest_gpuperf.report.view import Headline, heading, headline

BLOCKS = "▁▂▃▄▅▆▇█"
PLAIN = "_.:-=+*#"
_MARKS = 24
_LEAST_RANGE = 2 * DEFAULT_THRESHOLD  # of a sparkline's height, so that noise looks flat


@dataclass(frozen=True)
class Event:
    kind: str
    """One of "break", "step", "drift", "latest" and "code"."""
    tone: str
    at: int
    """The index of its point, among all of the benchmark's."""
    commit: str | None
    brief: str
    text: str
    drift: Drift | None = None


@dataclass
class Past:
    """One benchmark's history: its series of times, or if it was only compiled, the commits that changed it."""

    series: list[Trend] = field(default_factory=list)
    builds: list[Build] = field(default_factory=list)

    @property
    def points(self) -> Sequence[Point]:
        """Since it last changed in a way that cannot be compared."""
        return self.series[-1].points if self.series else ()

    @property
    def change(self) -> float | None:
        """From the first of those points to the latest."""
        points = self.points
        return points[-1].median_s / points[0].median_s - 1 if len(points) > 1 and points[0].median_s else None

    def events(self) -> list[Event]:
        """Return all that was found, oldest first."""
        found: list[Event] = []
        start = 0
        for trend in self.series:
            found += _events(trend, start)
            start += len(trend.points)
        for index, build in enumerate(self.builds):
            if build.reason:
                environment = build.entry.environment
                tone = "regressed" if build.harmful else "changed"
                text = f"{tone} at {_place(environment)}: {build.reason}"
                found.append(Event("code", tone, index, environment.commit, f"code {tone}", text))
        return found

    def moves(self) -> list[Event]:
        """Return the events of its latest series, or of its builds."""
        start = sum(len(trend.points) for trend in self.series[:-1])
        return [event for event in self.events() if event.at >= start and event.kind != "break"]

    @property
    def label(self) -> str:
        """A word for its first and latest figures, which never contradicts them."""
        if self.builds:
            tones = [event.tone for event in self.moves()]
            return "steady" if not tones else "regressed" if self.builds[-1].worse_than_first else "changed"
        moved = abs(self.change or 0) > self.series[-1].threshold
        if not self.moves():
            return "within noise" if moved else "steady"
        return _direction(self.change or 0) if moved else "no net change"

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """Sorts a slower latest point first, then whatever moved, by how much slower it got."""
        moves = self.moves()
        fresh = any(event.kind == "latest" and event.tone == "slower" for event in moves)
        return not (fresh or self.label == "regressed"), not moves, -(self.change or 0)


def pasts(entries: Sequence[Benchmark]) -> dict[Key, Past]:
    """Return each benchmark's history, by target and id."""
    found: dict[Key, Past] = defaultdict(Past)
    for trend in trends(entries):
        found[trend.target, trend.id].series.append(trend)
    for build in builds(entries):
        found[build.entry.key].builds.append(build)
    return dict(sorted(found.items()))


def of_report(report: Report, recorded: Callable[[], Sequence[Benchmark]]) -> tuple[Report, dict[Key, Past]]:
    """Return the history of a report's benchmarks. If it cannot be read, the report gains a warning."""
    shown = {(result.target, result.id) for result in report.results}
    try:
        return report, pasts([entry for entry in recorded() if entry.key in shown])
    except (GpuperfError, OSError, ValueError, ArithmeticError) as error:
        return report.adding(warnings=[f"the history is not shown: {error}"]), {}


def compares_nothing(report: Report) -> bool:
    return not report.baseline and all(result.verdict is Verdict.NEW for result in report.results)


def overview(report: Report, found: Mapping[Key, Past]) -> tuple[Headline, str] | None:
    """Return a headline and the line below it, if the report has no verdicts and its history takes their place."""
    if not compares_nothing(report) or not any(len(past.points or past.builds) > 1 for past in found.values()):
        return None
    title = headline(report) if report.fails else Headline(f"History of {units.counted(len(found), 'benchmark')}")
    moved = f"{sum(bool(past.moves()) for past in found.values())} with a change"
    return title, f"{moved}. Saved as {report.saved}" if report.saved else moved


def cells(past: Past, marks: str = BLOCKS) -> dict[str, str]:
    """Return a table's cells by header. `marks` are the characters of a sparkline, lowest first."""
    if past.builds:
        ends = (facts.resource_cells(build.entry) for build in (past.builds[0], past.builds[-1]))
        pairs = zip(facts.RESOURCES, *ends, strict=True)
        figures = {name: last if first == last else f"{first} -> {last}" for name, first, last in pairs}
        return {"points": str(len(past.builds)), **figures, "found": past.label}
    return {
        "points": str(len(past.points)),
        "first": units.duration(past.points[0].median_s),
        "latest": units.duration(past.points[-1].median_s),
        "change": units.change(past.change),
        "trend": _sparkline(past.points, marks),
        "found": past.label,
    }


def history_tables(found: Mapping[Key, Past], marks: str) -> str:
    """Lay out a table for each target, with what was found below it."""
    parts = []
    for target, keys in groupby(found, key=lambda key: key[0]):
        members = {name: found[target, name] for _, name in keys}
        names = short_names(members)
        rows = [{"benchmark": names[name], **cells(past, marks)} for name, past in members.items()]
        align = "".join("l" if header in ("benchmark", "trend", "found") else "r" for header in rows[0])
        parts.append(f"{wrapped(heading(target))}\n{table([*rows[0]], [[*row.values()] for row in rows], align)}")
        told = (f"{names[name]}: {event.text}" for name, past in members.items() for event in past.events())
        parts.append("\n".join(map(wrapped, told)))
    return "\n\n".join(part for part in parts if part)


def _events(trend: Trend, start: int) -> Iterator[Event]:
    points = trend.points

    def event(kind: str, name: str, move: Step | Drift, index: int, where: str) -> Event:
        change = units.change(move.change)
        text = f"{name} of {change} ({units.duration(move.before_s)} -> {units.duration(move.after_s)}) {where}"
        drift = move if isinstance(move, Drift) else None
        tone, commit = _direction(move.change), points[index].commit
        return Event(kind, tone, start + index, commit, f"{name} {change}", printable(text), drift)

    if trend.break_reason:
        text = printable(f"starts afresh at {_place(points[0])}: {trend.break_reason}")
        yield Event("break", "break", start, points[0].commit, "", text)
    for step in trend.steps:
        where = f"at {_place(points[step.index])}, after {_place(points[step.index - 1])}"
        doubtful = min(abs(step.low), abs(step.high)) < max(trend.threshold, abs(step.change) / 2)
        if doubtful:
            where += f". Noise leaves it between {units.change(step.low)} and {units.change(step.high)}"
        if step.causes:
            where += f". Also changed: {', '.join(step.causes)}"
        yield event("step", "possible step" if doubtful else "step", step, step.index, where)
    if drift := trend.drift:
        where = f"from {_place(points[drift.first])} to {_place(points[drift.last])}"
        if any(step.index > drift.first for step in trend.steps):
            where += ", apart from its steps"
        yield event("drift", "drift", drift, drift.first, where)
    if latest := trend.latest:
        where = f"at {_place(points[-1])}. Another point will show whether it lasts"
        yield event("latest", "latest change", latest, latest.index, where)


def _direction(change: float) -> str:
    return "slower" if change > 0 else "faster"


def _sparkline(points: Sequence[Point], marks: str) -> str:
    groups = np.array_split([point.median_s for point in points], min(len(points), _MARKS))
    times_s = np.array([np.median(group) for group in groups])
    range_s = max(np.ptp(times_s), _LEAST_RANGE * times_s.min()) or 1.0
    return "".join(marks[round(height)] for height in (times_s - times_s.min()) / range_s * (len(marks) - 1))


def _place(point: Point | Environment) -> str:
    commit = point.commit[:10] if point.commit else "no commit"
    if point.commit and point.dirty:
        commit += " with changes"
    return f"{commit} ({point.measured_at[:10]})"
