"""From the entries of a history to one series for each benchmark, with its steps and its drift."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate import comparability, revisions
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.gate.warnings import on_other_gpu
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.trend import Point, Trend


def trends(entries: Sequence[Benchmark]) -> list[Trend]:
    """In order of target and id; the series of one benchmark, oldest first."""
    histories: dict[tuple[Target, str], list[Benchmark]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.environment.measured_at):
        if entry.runs and not entry.test_failed:
            histories[entry.key].append(entry)
    return [_trend(series, reason) for key in sorted(histories) for reason, series in _comparable(histories[key])]


def _comparable(history: Sequence[Benchmark]) -> Iterator[tuple[str | None, list[Benchmark]]]:
    reason, series = None, [history[0]]
    for entry in history[1:]:
        found = comparability.mismatches(series[-1], entry)
        if entry.version > series[-1].version:
            found.append(f"version {series[-1].version} -> {entry.version}")
        if revisions.differ(series[-1], entry):
            found.append(f"timing method revision {series[-1].method.revision} -> {entry.method.revision}")
        if found:
            yield reason, series
            reason, series = "; ".join(found), []
        series.append(entry)
    yield reason, series


def _trend(series: Sequence[Benchmark], break_reason: str | None) -> Trend:
    commits: dict[str | int, list[Benchmark]] = defaultdict(list)
    for index, entry in enumerate(series):
        commit = None if entry.environment.dirty else entry.environment.commit
        commits[commit or index].append(entry)
    groups, latest = list(commits.values()), series[-1]
    points = tuple(map(_point, groups))
    steps, drift = stats.change_points([point.median_s for point in points], threshold=latest.policy.threshold)
    steps = tuple(replace(step, causes=_causes(groups[step.index - 1][0], groups[step.index][0])) for step in steps)
    return Trend(id=latest.id, target=latest.target, points=points, steps=steps, drift=drift, break_reason=break_reason)


def _causes(old: Benchmark, new: Benchmark) -> tuple[str, ...]:
    versions = comparability.changes(old.environment.versions, new.environment.versions)
    return (*versions, "another card") if on_other_gpu(old, new) else tuple(versions)


def _point(entries: Sequence[Benchmark]) -> Point:
    first = entries[0].environment
    medians_s = [summary.median_s for entry in entries for summary in observations(entry.runs)]
    return Point(
        commit=first.commit,
        dirty=first.dirty,
        measured_at=first.measured_at,
        median_s=median(medians_s),
        runs=len(medians_s),
    )
