"""A benchmark's speed-up over its reference, and the verdict on a required one. Neither needs a baseline."""

from collections.abc import Collection, Iterable, Sequence
from statistics import median

from msgspec import Struct

from pytest_gpuperf import stats
from pytest_gpuperf.gate import controls
from pytest_gpuperf.gate.comparability import changes, method_facts
from pytest_gpuperf.gate.fails import NO_REFERENCE
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Absence, Judgement, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.store.gpu_entries import same_gpu

METRIC = "speed-up"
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
    return TestId.parse(benchmark.test).function + relative.reference_case, measurement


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
            return min(alike, key=lambda each: not same_gpu(each, benchmark))
        if absence := self._absences.get(name) or self._absences.get((name[0], None)):
            return absence
        if measured:
            return Absence(test=name[0], reason=f"it was measured on another device ({measured[0].target})")
        if name[0] not in self._tests:
            return Absence(test=name[0], reason=NOT_SELECTED)
        labels = benchmark.relative.row if benchmark.relative else {}
        reason = f"its test made no measurement called {name[1]}"
        if labels:
            reason += f'; for a parameter, write relative_to={{"NAME": "{name[1]}"}}'
        return Absence(test=name[0], reason=reason)


def unlike(benchmark: Benchmark, reference: Benchmark) -> str | None:
    """What keeps the ratio of their times from being a speed-up."""
    sides = (reference, benchmark)
    if found := changes(*map(method_facts, sides)):
        return f"it was not timed as its reference was ({'; '.join(found)})"
    if any(each.runs[0].idle or each.median_s < _SHORTEST_S for each in sides):
        return "it or its reference did no work that the timer could see"
    return None


def ratio(benchmark: Benchmark, reference: Benchmark) -> Ratio:
    own, theirs = observations(benchmark.runs), observations(reference.runs)
    found = _compare(benchmark, reference, 1.0, _NO_THRESHOLD)
    assert found.low is not None
    assert found.high is not None
    value = median(run.median_s for run in theirs) / max(median(run.median_s for run in own), _SHORTEST_S)
    low, high = (1 / max(1 + end, 1 / _NO_THRESHOLD) for end in (found.high, found.low))
    return Ratio(value=value, low=min(low, value), high=max(high, value), processes=min(len(own), len(theirs)))


def _compare(benchmark: Benchmark, reference: Benchmark, speedup: float, threshold: float) -> Comparison:
    """With the time that it would take at this speed-up. No other benchmark has a say, so selections agree."""
    own, theirs = observations(benchmark.runs), observations(reference.runs)
    goal = [run.scaled(1 / speedup) for run in theirs]
    margin = 0.0
    if not same_gpu(reference, benchmark):  # as in two shards
        margin = max(_slower_machine(reference, benchmark), _slower_machine(benchmark, reference)) - 1
    return stats.compare(goal, own, stats.suite_noise({reference.id: goal}), threshold=threshold, margin=margin)


def is_required(benchmark: Benchmark) -> bool:
    return bool(benchmark.policy.min_speedup and benchmark.relative and benchmark.runs and not is_reference(benchmark))


def judgement_of(result: Result) -> Judgement | None:
    return next((each for each in result.judgements if each.metric == METRIC), None)


def judge(new: Benchmark, reference: Benchmark | Absence) -> Judgement:
    """The verdict on a required speed-up. `unchanged` says that the speed-up was shown."""
    verdict, reason = _verdict(new, reference)
    kind = reference.kind if isinstance(reference, Absence) else None
    return Judgement(metric=METRIC, verdict=verdict, kind=kind, reason=reason)


def needs_run(benchmark: Benchmark, reference: Benchmark, done: int) -> bool:
    """Whether to measure both again, after `done` confirmations."""
    if done >= stats.MAX_CONFIRMATIONS or not benchmark.policy.gate or unlike(benchmark, reference):
        return False
    found = _against_required(benchmark, reference)
    # The rule expects only one side to gain runs, so it would give up on a shortfall that both can prove.
    shortfall = found.change or 0
    open_question = done == 0 or shortfall > found.systematic or (benchmark.policy.asserted and shortfall < 0)
    if found.verdict is Verdict.INCONCLUSIVE and open_question:
        return True
    return stats.needs_confirmation(found, done) or (done == 0 and _flattered(benchmark, reference))


def needs_no_baseline(results: Sequence[Result], allowed: Collection[str]) -> bool:
    """Whether every test of the run requires a speed-up, and any of those could be checked."""
    measured = [result.benchmark for result in results if result.benchmark]
    requiring = {TestId.parse(each.test).function for each in measured if each.relative and each.policy.min_speedup}
    gated = [each for each in measured if each.policy.gate] or measured
    if not gated or not all(each.relative and TestId.parse(each.test).function in requiring for each in gated):
        return False
    checked = (result for result in results if result.benchmark and result.benchmark.policy.gate)
    verdicts = {found.verdict for found in map(judgement_of, checked) if found} - {Verdict.MISSING}
    return bool(verdicts) or NO_REFERENCE in allowed


def _flattered(benchmark: Benchmark, reference: Benchmark) -> bool:
    """Whether it may only seem fast enough because the machine was slower for its reference."""
    slowed = _slower_machine(benchmark, reference)
    return slowed > 1 and ratio(benchmark, reference).value < slowed * (benchmark.policy.min_speedup or 0)


def _slower_machine(usual: Benchmark, other: Benchmark) -> float:
    return median(excuse.factor for excuse in controls.excuses(usual, other, {}))


def _against_required(benchmark: Benchmark, reference: Benchmark) -> Comparison:
    """Any shortfall counts, once it is proved: the requirement is itself the threshold."""
    assert benchmark.policy.min_speedup
    return _compare(benchmark, reference, benchmark.policy.min_speedup, 0.0)


def _verdict(new: Benchmark, reference: Benchmark | Absence) -> tuple[Verdict, str | None]:
    assert new.relative
    setting = "times" if new.policy.asserted else "min_speedup"
    name, required = new.relative.reference, f"{setting}={new.policy.min_speedup:g}"
    if isinstance(reference, Absence):
        return Verdict.MISSING, f"{required} was not checked, since {name} has no time: {reference.reason}"
    if flaw := unlike(new, reference):
        return Verdict.INCOMPARABLE, f"{required} cannot be checked, since {flaw}"
    verdict = _against_required(new, reference).verdict
    if verdict in (Verdict.UNCHANGED, Verdict.IMPROVED):
        return Verdict.UNCHANGED, None
    found = ratio(new, reference)
    figures = f"it is {found} as fast as {name} in {counted(found.processes, 'process')}"
    if verdict is Verdict.REGRESSED:
        return verdict, f"not fast enough: {figures}, short of {required}"
    return verdict, f"{figures}, which neither shows {required} nor rules it out"
