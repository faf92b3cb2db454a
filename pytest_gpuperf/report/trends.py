"""A history as text: a sparkline for each series, then its steps and its drift."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import DEFAULT_THRESHOLD
from pytest_gpuperf.records.trend import Drift, Point, Step, Trend
from pytest_gpuperf.report.text import short_names, table, wrapped
from pytest_gpuperf.report.view import heading

BLOCKS = "▁▂▃▄▅▆▇█"
PLAIN = "_.:-=+*#"
_MARKS = 24
_LEAST_RANGE = 2 * DEFAULT_THRESHOLD  # of a sparkline's height, so that noise looks flat


def trend_tables(trends: Sequence[Trend], marks: str) -> str:
    """`marks` are the characters of a sparkline, lowest first."""
    parts = []
    for target, members in groupby(trends, key=lambda trend: trend.target):
        found = list(members)
        names = short_names(trend.id for trend in found)
        rows = [_row(trend, names[trend.id], marks) for trend in found]
        listing = table(("benchmark", "points", "first", "latest", "change", "trend", "found"), rows, "lrrrrll")
        parts.append(f"{wrapped(heading(target))}\n{listing}")
        parts.append("\n".join(wrapped(f"{names[trend.id]}: {text}") for trend in found for text in _findings(trend)))
    return "\n\n".join(part for part in parts if part)


def _row(trend: Trend, name: str, marks: str) -> tuple[str, ...]:
    first_s, latest_s = trend.points[0].median_s, trend.points[-1].median_s
    change = latest_s / first_s - 1 if first_s and len(trend.points) > 1 else None
    found = [units.counted(len(trend.steps), "step")] * bool(trend.steps) + ["drift"] * bool(trend.drift)
    figures = units.duration(first_s), units.duration(latest_s), units.change(change)
    return name, str(len(trend.points)), *figures, _sparkline(trend.points, marks), "\n".join(found)


def _sparkline(points: Sequence[Point], marks: str) -> str:
    groups = np.array_split([point.median_s for point in points], min(len(points), _MARKS))
    times_s = np.array([np.median(group) for group in groups])
    range_s = max(np.ptp(times_s), _LEAST_RANGE * times_s.min()) or 1.0
    return "".join(marks[round(height)] for height in (times_s - times_s.min()) / range_s * (len(marks) - 1))


def _findings(trend: Trend) -> Iterator[str]:
    points = trend.points
    if trend.break_reason:
        yield f"starts afresh at {_place(points[0])}: {trend.break_reason}"
    for step in trend.steps:
        causes = f". Also changed: {', '.join(step.causes)}" if step.causes else ""
        yield f"step of {_move(step)} at {_place(points[step.index])}, after {_place(points[step.index - 1])}{causes}"
    if drift := trend.drift:
        aside = ", apart from its steps" if any(step.index > drift.first for step in trend.steps) else ""
        yield f"drift of {_move(drift)} from {_place(points[drift.first])} to {_place(points[drift.last])}{aside}"


def _move(move: Step | Drift) -> str:
    return f"{units.change(move.change)} ({units.duration(move.before_s)} -> {units.duration(move.after_s)})"


def _place(point: Point) -> str:
    commit = f"{point.commit[:10]}{' with changes' * point.dirty}" if point.commit else "no commit"
    return f"{commit} ({point.measured_at[:10]})"
