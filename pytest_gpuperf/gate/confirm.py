"""The confirmation loop: a benchmark that looks slower is measured again until the rule is sure either way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate import comparability, tuning
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Benchmark, Origin
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.tuning import Choices

INTERFERENCE_RETRIES = 2  # interference that outlasts two pauses is not about to end


@dataclass(frozen=True)
class Confirmation:
    """What the loop asks for."""

    number: int
    """From 1."""
    choices: Choices
    """What the autotuners are to pick. With none, they tune for themselves."""
    interference: str | None
    """The interference in the latest run, if it is worth a pause."""


def confirm(gate: Gate, benchmark: Benchmark, measure: Callable[[Benchmark, Confirmation], Benchmark]) -> Result:
    """The verdict once no further run is needed. `measure` returns the benchmark that it is given, with one more."""
    result, done = gate.decide(benchmark), 0
    while needs_run(gate, result, done):
        done += 1
        choices = _choices(gate.entry_for(benchmark), result, benchmark)
        interference = None if choices else result.set_aside.get(len(benchmark.runs) - 1)
        benchmark = measure(benchmark, Confirmation(done, choices, interference))
        result = gate.decide(benchmark)
    return result


def merge_runs(first: Benchmark, others: Sequence[Benchmark], origin: Origin) -> Benchmark:
    """One benchmark from its measurements in several processes. Raises `GpuperfError` if they are not alike."""
    for other in others:
        found = comparability.changes({"device": first.target}, {"device": other.target})
        if found := found + comparability.mismatches(first, other):
            raise GpuperfError(f"it differs from one process to the next: {'; '.join(found)}")
    return replace(first, runs=(*first.runs, *(replace(run, origin=origin) for other in others for run in other.runs)))


def needs_run(gate: Gate, result: Result, done: int) -> bool:
    """After `done` confirmations. Runs that were set aside confirm nothing."""
    new = result.benchmark
    if new is None or not new.runs or not gate.fails(new, Verdict.REGRESSED) or done >= stats.MAX_CONFIRMATIONS:
        return False
    if len(result.set_aside) == len(new.runs):
        return done < INTERFERENCE_RETRIES
    if any(each.metric == "mean" and each.verdict is Verdict.INCONCLUSIVE for each in result.judgements):
        return True
    return any(
        stats.needs_confirmation(judgement.comparison, max(0, done - len(result.set_aside)))
        for judgement in result.judgements
        if judgement.comparison and (judgement.fails or judgement.verdict is Verdict.INCONCLUSIVE)
    )


def _choices(old: Benchmark | None, result: Result, new: Benchmark) -> Choices:
    if old is None or not tuning.by_chance(old, new):
        return ()
    known = tuning.by_choice(old.runs)
    compared = (run for index, run in enumerate(new.runs) if index not in result.set_aside)
    own = next((run.choices for run in compared if tuning.configs(run) in known), ())
    # Edited source may rightly prefer another configuration, so it is held only to one that it has picked itself.
    if (own and result.verdict is Verdict.REGRESSED) or not tuning.same_source(old, new):
        return own
    return tuning.usual(old.runs)
