"""Confirmation: a benchmark that looks slower is measured again until the rule is sure either way."""

from collections.abc import Sequence

from pytest_gpuperf import stats
from pytest_gpuperf.gate import speedups, tuning
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.timing import RETRIES
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.footprint import Choices
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict


def suspects(gate: Gate, benchmarks: Sequence[Benchmark]) -> dict[Key, Choices]:
    """The benchmarks that need another run, each with what its autotuners are to pick. With no choices, they tune."""
    found: dict[Key, Choices] = {}
    references = speedups.References(benchmarks)
    for new in benchmarks:
        done = sum(run.origin == "confirmation" for run in new.runs)
        if new.runs and gate.gates(new) and _needs_run(result := gate.decide(new), len(new.runs), done):
            found[new.key] = _choices(gate.entry_for(new), result, new)
        reference = references.of(new) if speedups.is_required(new) else None
        if isinstance(reference, Benchmark) and speedups.needs_run(new, reference, done):
            found.setdefault(new.key, ())
            found.setdefault(reference.key, ())
    return found


def _needs_run(result: Result, runs: int, done: int) -> bool:
    """Whether to measure again after `done` confirmations. Runs that were set aside confirm nothing."""
    if done >= stats.MAX_CONFIRMATIONS:
        return False
    if len(result.set_aside) == runs:
        return done < RETRIES
    counted = max(0, done - len(result.set_aside))
    for each in result.judgements:
        regressed = each.metric == "time" and each.fails and each.verdict is Verdict.REGRESSED
        if regressed and each.comparison and not stats.needs_confirmation(each.comparison, counted):
            return False  # it fails, whatever more runs would make of its other metrics
    for each in result.judgements:
        if each.kind == "unjudged" or (each.metric == "mean" and each.verdict is Verdict.INCONCLUSIVE):
            return True
    return any(
        stats.needs_confirmation(judgement.comparison, counted)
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
