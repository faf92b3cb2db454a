"""The numbers behind one benchmark's plots, cut down to what a plot can show. Times are in nanoseconds."""

from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt
from msgspec import Struct

from pytest_gpuperf import stats
from pytest_gpuperf.records.benchmark import Benchmark, Environment, Run
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.statistics import Point
from pytest_gpuperf.report.facts import when
from pytest_gpuperf.report.history import Past
from pytest_gpuperf.report.text import printable

PAGE_POINTS = 750_000  # launches drawn in a whole page, which bounds its size
FEWEST_POINTS, MOST_POINTS = 150, 1500
_TRIM = 0.01  # the share of launches at each end that count in the end bins, so that a stray does not flatten the rest


def points_each(benchmarks: int) -> int:
    return min(max(PAGE_POINTS // max(benchmarks, 1), FEWEST_POINTS), MOST_POINTS)


class Histogram(Struct):
    name: str
    counts: list[int]
    median: float


class Distributions(Struct):
    low: float
    high: float
    sides: list[Histogram]


def distributions(sides: Mapping[str, Benchmark], bins: int = 48) -> Distributions | None:
    """Return histograms on one axis, of the sides that have real launches."""
    samples = {
        name: np.sort(np.concatenate(kept)).astype(float)
        for name, side in sides.items()
        if (kept := [run.samples_ns for run in side.runs if not run.summarized])
    }
    if not samples:
        return None
    ends = [each[end] for each in samples.values() for end in (int(_TRIM * len(each)), -1 - int(_TRIM * len(each)))]
    margin = max((max(ends) - min(ends)) / 20, max(ends) / 2000, 1.0)
    low, high = float(max(min(ends) - margin, 0)), float(max(ends) + margin)
    found = []
    for name, each in samples.items():
        counts, _ = np.histogram(np.clip(each, low, high), bins, (low, high))
        found.append(Histogram(name, counts.tolist(), _ns(sides[name].median_s)))
    return Distributions(round(low, 1), round(high, 1), found)


def launches(benchmark: Benchmark, points: int) -> dict[str, object] | None:
    """Every run's launches in order, one run after another."""
    kept = [run for run in benchmark.runs if not run.summarized]
    if not kept:
        return None
    share = max(points // len(kept), 8)
    return {
        "runs": [_run_launches(run, share) for run in kept],
        "total": sum(run.summary.count + run.warmup_launches for run in kept),
        "outlierCount": sum(run.outliers for run in kept),
        "thinned": any(map(_is_thinned, kept)),
    }


def runs(sides: Mapping[str, Benchmark], set_aside: Mapping[int, str]) -> list[dict[str, object]]:
    """Each run's figures, and the card's readings before, during and after it."""
    found: list[dict[str, object]] = []
    for name, side in sides.items():
        for index, run in enumerate(side.runs):
            states = (run.conditions.before, run.conditions.during, run.conditions.after)
            state = run.state
            remarks = [f"throttled: {', '.join(state.throttle_reasons)}"] if state and state.throttle_reasons else []
            remarks += [f"set aside: {set_aside[index]}"] if name == "now" and index in set_aside else []
            counts = (None if tool_of([side]) else run.warmup_launches, None if run.summarized else run.outliers)
            found.append(
                {
                    "side": name,
                    "label": f"{index + 1}, {run.origin}",
                    "median": _ns(run.summary.median_s),
                    "counts": (run.summary.count, *counts),
                    "clock": [each and each.sm_clock_mhz for each in states],
                    "temperature": [each and each.temperature_c for each in states],
                    "memoryClock": state and state.memory_clock_mhz,
                    "power": state and state.power_w,
                    "remarks": printable("; ".join(remarks)),
                }
            )
    return found


def history(past: Past, new: Benchmark | None, name: str, points: int) -> dict[str, object] | None:
    """Return the latest points of a benchmark's series, with what was found in them, and `new` where it belongs."""
    every = [point for trend in past.series for point in trend.points]
    if len(every) < 2:
        return None
    hidden = max(len(every) - points, 0)
    events = []
    for event in past.events():
        at, line = event.at - hidden, None
        if drift := event.drift:
            line = [(at, _ns(drift.before_s)), (at + drift.last - drift.first, _ns(drift.after_s))]
        events.append({"kind": event.kind, "tone": event.tone, "at": at, "line": line, "text": event.text})
    own = None
    if new and new.runs and (place := _place(every, new.environment) - hidden) >= -0.5:
        own = {"name": name, "at": place, "value": _ns(new.median_s), "label": when(new.environment)}
    return {
        "values": [_ns(point.median_s) for point in every[hidden:]],
        "labels": list(map(when, every[hidden:])),
        "ticks": [printable(point.commit[:7] if point.commit else point.measured_at[:10]) for point in every[hidden:]],
        "hidden": hidden,
        "events": events,
        "own": own,
    }


def _place(points: Sequence[Point], environment: Environment) -> float:
    """On the point of its commit, or else between the points that were measured before and after it."""
    for index, point in reversed(list(enumerate(points))):
        same_code = point.commit == environment.commit and point.dirty == environment.dirty
        if same_code and ((point.commit and not point.dirty) or point.measured_at == environment.measured_at):
            return index
    earlier = sum(point.measured_at <= environment.measured_at for point in points)
    return earlier if earlier == len(points) else earlier - 0.5


def _run_launches(run: Run, share: int) -> dict[str, object]:
    """Evenly spaced launches, and beside them the farthest outliers. A thinned run no longer knows its outliers."""
    samples, warmup = np.array(run.samples_ns), np.array(run.warmup_ns)
    far = np.array([], dtype=int)
    if run.outliers and not _is_thinned(run):
        far = np.array(stats.outliers(samples * 1e-9).indices, dtype=int)
    farthest = np.sort(far[np.argsort(-np.abs(samples[far] - run.summary.median_s * 1e9))[: share // 2]])
    usual = _spaced(len(samples), share)
    usual = usual[~np.isin(usual, far)] if len(far) else usual
    early = _spaced(len(warmup), share // 3)
    scale = run.summary.count / len(samples)
    return {
        "warmups": len(warmup),
        "count": run.summary.count,
        "warmup": (early.tolist(), warmup[early].tolist()),
        "timed": ((usual * scale).astype(int).tolist(), samples[usual].tolist()),
        "outliers": (farthest.tolist(), samples[farthest].tolist()),
    }


def _is_thinned(run: Run) -> bool:
    return len(run.samples_ns) < run.summary.count


def _spaced(count: int, most: int) -> npt.NDArray[np.int_]:
    return np.arange(count) if count <= most else np.arange(most) * count // most


def _ns(seconds: float) -> float:
    return round(seconds * 1e9, 1)
