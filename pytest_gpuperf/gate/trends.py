"""From the entries of a history to one series for each benchmark, with its steps and its drift, or to its builds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import log, sqrt
from statistics import median, stdev

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate import comparability
from pytest_gpuperf.gate.comparability import GPU_SPREAD
from pytest_gpuperf.gate.resources import kernel_changes
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.statistics import Point, Trend
from pytest_gpuperf.store.gpu_entries import same_gpu

MEDIAN_ERROR = 1.25  # the median of normal noise is off by this many times as much as the mean


@dataclass(frozen=True)
class Build:
    """One recording of a benchmark that was only compiled."""

    entry: Benchmark
    reason: str | None
    """What differs from the recording before."""
    harmful: bool
    worse_than_first: bool


def builds(entries: Sequence[Benchmark]) -> Iterator[Build]:
    """Yield the entries that were only compiled, in their order, each with what it changed."""
    first: dict[Key, Benchmark] = {}
    previous: dict[Key, Benchmark] = {}
    for entry in entries:
        if not entry.runs and not entry.test_failed:
            step = kernel_changes(previous.get(entry.key, entry).footprint, entry.footprint)
            total = kernel_changes(first.setdefault(entry.key, entry).footprint, entry.footprint)
            previous[entry.key] = entry
            yield Build(entry, step.reason if step else None, bool(step and step.harm), bool(total and total.harm))


def trends(entries: Sequence[Benchmark]) -> list[Trend]:
    """Return the series of a history, by target and id. Points keep the order of the entries."""
    histories: dict[tuple[Target, str], list[Benchmark]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.method.revision):  # an old commit may have been refreshed
        if entry.runs and not entry.test_failed:
            histories[entry.key].append(entry)
    return [_trend(series, reason) for key in sorted(histories) for reason, series in _comparable(histories[key])]


def _comparable(history: Sequence[Benchmark]) -> Iterator[tuple[str | None, list[Benchmark]]]:
    reason, series = None, [history[0]]
    for entry in history[1:]:
        found = comparability.mismatches(series[-1], entry)
        if entry.version > series[-1].version:
            found.append(f"version {series[-1].version} -> {entry.version}")
        if series[-1].method.revision != entry.method.revision:
            found = [f"timing method revision {series[-1].method.revision} -> {entry.method.revision}"]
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
    points = tuple(_point(group, {}) for group in groups)
    factors = _gpu_factors(series)
    levels_s = [_point(group, factors).median_s for group in groups]
    threshold, noise = latest.policy.threshold, _point_noise(groups)
    steps, drift = stats.change_points(levels_s, threshold=threshold, noise=noise)
    steps = tuple(replace(step, causes=_causes(groups[step.index - 1][0], groups[step.index][0])) for step in steps)
    start = steps[-1].index if steps else 0
    newest = stats.latest_change(levels_s[start:], threshold=threshold, noise=noise)
    return Trend(
        id=latest.id,
        target=latest.target,
        points=points,
        threshold=threshold,
        steps=steps,
        drift=drift,
        latest=replace(newest, index=len(points) - 1) if newest else None,
        break_reason=break_reason,
    )


def _point_noise(groups: Sequence[Sequence[Benchmark]]) -> float:
    """Return how far a point may be off by chance, from the scatter between the processes of one commit."""
    errors = []
    for group in groups:
        times_s = [summary.median_s for entry in group for summary in observations(entry.runs)]
        if len(times_s) > 1 and min(times_s) > 0:
            errors.append(stdev(map(log, times_s)) / sqrt(len(times_s)))
    return MEDIAN_ERROR * median(errors) if errors else 0.0


def _gpu_factors(series: Sequence[Benchmark]) -> dict[str | None, float]:
    """How much longer each GPU takes than the latest, from the entries next to each other, so that it makes no step.

    A GPU that was seen once is left as noise. So is a difference beyond what two GPUs of a model can have.
    """
    counts = Counter(entry.environment.card for entry in series)
    factors: dict[str | None, float] = {series[-1].environment.card: 1.0}
    ratios = defaultdict(list)
    for one, other in pairwise(entry for entry in series if entry.median_s):
        ratios[one.environment.card].append((other.environment.card, one.median_s / other.median_s))
        ratios[other.environment.card].append((one.environment.card, other.median_s / one.median_s))
    for gpu in dict.fromkeys(entry.environment.card for entry in reversed(series)):
        if gpu not in factors:
            factor = median([ratio * factors[other] for other, ratio in ratios[gpu] if other in factors] or [1.0])
            plausible = gpu and counts[gpu] > 1 and max(factor, 1 / factor) <= 1 + GPU_SPREAD
            factors[gpu] = factor if plausible else 1.0
    return factors


def _causes(old: Benchmark, new: Benchmark) -> tuple[str, ...]:
    versions = comparability.changes(old.environment.versions, new.environment.versions)
    return tuple(versions) if same_gpu(old, new) else (*versions, "another GPU")


def _point(entries: Sequence[Benchmark], factors: Mapping[str | None, float]) -> Point:
    first = entries[0].environment
    medians_s = [
        summary.median_s / factors.get(entry.environment.card, 1.0)
        for entry in entries
        for summary in observations(entry.runs)
    ]
    return Point(
        commit=first.commit,
        dirty=first.dirty,
        measured_at=first.measured_at,
        median_s=median(medians_s),
        runs=len(medians_s),
    )
