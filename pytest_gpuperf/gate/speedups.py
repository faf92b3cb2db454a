"""A benchmark's speed-up over its reference, and the verdict on a required one. Neither needs a baseline."""

from collections.abc import Iterable
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate.comparability import changes
from pytest_gpuperf.gate.timing import OTHER_GPU_MARGIN, observations
from pytest_gpuperf.gate.warnings import on_other_gpu
from pytest_gpuperf.records.benchmark import Benchmark, split_case
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.records.statistics import Comparison, RunSummary

UNNAMED = "default"
NOT_SELECTED = "it was deselected, or belongs to another shard or run"
_NO_THRESHOLD = 1e12  # nothing passes it, so the rule reports the median and its interval
_SHORTEST_S = 1e-9


class Ratio(Struct, frozen=True, kw_only=True):
    """The reference's time over a benchmark's, with the interval that the gate's rule gives it."""

    value: float
    low: float
    high: float
    processes: int
    """On the side that has fewer. With one, the noise between processes is assumed and not measured."""

    def __str__(self) -> str:
        return f"{times(self.value)}x [{times(self.low)}, {times(self.high)}]"


def times(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def column(benchmark: Benchmark) -> str:
    assert benchmark.relative
    return ", ".join(benchmark.relative.column.values()) or benchmark.measurement or UNNAMED


def reference_name(benchmark: Benchmark) -> tuple[str, str] | None:
    """The test and the measurement of its reference. None if the test has no such case."""
    relative = benchmark.relative
    if relative is None or relative.reference_case is None:
        return None
    measurement = (benchmark.measurement or UNNAMED) if relative.column else relative.reference
    return split_case(benchmark.test)[0] + relative.reference_case, measurement


def is_reference(benchmark: Benchmark) -> bool:
    return reference_name(benchmark) == (benchmark.test, benchmark.measurement or UNNAMED)


class References:
    """Finds each benchmark's reference among the results of a run, or the reason why it is not there."""

    def __init__(self, benchmarks: Iterable[Benchmark], absences: Iterable[Absence] = ()) -> None:
        self._timed: dict[tuple[str, str], list[Benchmark]] = {}
        for each in benchmarks:
            if each.runs:
                self._timed.setdefault((each.test, each.measurement or UNNAMED), []).append(each)
        self._tests = {test for test, _ in self._timed}
        self._absences = {(each.test, each.measurement): each for each in absences}

    def of(self, benchmark: Benchmark) -> Benchmark | Absence:
        if (name := reference_name(benchmark)) is None:
            return Absence(test=benchmark.test, reason="no case of the test has it with the same other parameters")
        measured = self._timed.get(name, [])
        if alike := [each for each in measured if each.target == benchmark.target]:
            return min(alike, key=lambda each: on_other_gpu(each, benchmark))
        if absence := self._absences.get(name) or self._absences.get((name[0], None)):
            return absence
        if measured:
            return Absence(test=name[0], reason=f"it was measured on another device ({measured[0].target})")
        ran = name[0] in self._tests
        return Absence(test=name[0], reason=f"its test made no measurement called {name[1]}" if ran else NOT_SELECTED)


def unlike(benchmark: Benchmark, reference: Benchmark) -> str | None:
    """What keeps the ratio of their times from being a speed-up."""
    sides = (reference, benchmark)
    methods = [{"timer": each.method.timer, "cache": each.method.cache, "load": each.method.load} for each in sides]
    if found := changes(*methods):
        return f"it was not timed as its reference was ({'; '.join(found)})"
    if any(each.runs[0].idle or each.median_s < _SHORTEST_S for each in sides):
        return "it or its reference did no work that the timer could see"
    return None


def ratio(benchmark: Benchmark, reference: Benchmark) -> Ratio:
    own, theirs = _observations(benchmark, reference)
    found = _compare(benchmark, reference, 1.0, _NO_THRESHOLD)
    assert found.low is not None
    assert found.high is not None
    value = median(run.median_s for run in theirs) / max(median(run.median_s for run in own), _SHORTEST_S)
    low, high = (1 / max(1 + end, 1 / _NO_THRESHOLD) for end in (found.high, found.low))
    return Ratio(value=value, low=min(low, value), high=max(high, value), processes=min(len(own), len(theirs)))


def _observations(benchmark: Benchmark, reference: Benchmark) -> tuple[list[RunSummary], list[RunSummary]]:
    relative = benchmark.relative
    assert relative
    return observations((*benchmark.runs, *relative.runs)), observations((*reference.runs, *relative.reference_runs))


def _compare(benchmark: Benchmark, reference: Benchmark, speedup: float, threshold: float) -> Comparison:
    """With the time that it would take at this speed-up. No other benchmark has a say, so selections agree."""
    own, theirs = _observations(benchmark, reference)
    goal = [
        replace(run, **{name: getattr(run, name) / speedup for name in ("median_s", "p10_s", "p99_s", "tie_s")})
        for run in theirs
    ]
    margin = OTHER_GPU_MARGIN * on_other_gpu(reference, benchmark)
    return stats.compare(goal, own, stats.suite_noise({reference.id: goal}), threshold=threshold, margin=margin)
