"""Why a result is what it is, as sentences that any report can lay out. The baseline itself may be out of reach."""

from msgspec import Struct

from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict

_STATISTICS = {"median": "", "p10": " at the 10th percentile", "p99": " at the 99th percentile"}


class Explanation(Struct, frozen=True, kw_only=True):
    findings: tuple[str, ...]
    """One for each metric that has something to say, those that fail first."""
    causes: tuple[str, ...]
    """What differs from the baseline, the most likely cause first."""
    warnings: tuple[str, ...]
    accept: str | None
    """The marker that agrees to every failure that can be accepted."""


def explanation(result: Result, old: Benchmark | None) -> Explanation:
    main, *others = result.judgements
    told = [main, *(other for other in others if other.fails or other.verdict is not Verdict.UNCHANGED)]
    reasons = {judgement.reason for judgement in told}
    causes = tuple(
        ("the resources above" if cause.fact in reasons else cause.fact)
        + (f" (a guess: {cause.guess})" if cause.guess else "")
        for cause in result.causes
        if cause.guess or cause.fact not in reasons
    )
    slower = result.comparison.change if result.comparison and main.verdict is Verdict.REGRESSED else None
    if slower and not result.causes:
        causes = ("nothing else that is recorded",)
    return Explanation(
        findings=tuple(map(_finding, sorted(told, key=lambda judgement: not judgement.fails))),
        causes=causes,
        warnings=tuple(note.text for note in result.notes),
        accept=None if old and tool_of([old]) else acceptance.marker(result, old),
    )


def _finding(judgement: Judgement) -> str:
    label, found = f"{judgement.metric} {judgement.label}", judgement.comparison
    if found is None:
        label = judgement.verdict if judgement.metric == "time" else label
        reason = judgement.reason or ("no baseline has it" if judgement.verdict is Verdict.NEW else None)
        return f"{label}: {reason}" if reason else label
    return (
        f"{label}: {units.duration(found.baseline_s)} -> {units.duration(found.candidate_s)}"
        f"{_STATISTICS[found.statistic]} ({units.change(found.change)}, "
        f"interval {units.change(found.low)} to {units.change(found.high)}); "
        f"threshold {100 * found.threshold:g}%, could detect {units.change(found.detectable)}"
    ) + (f"; {judgement.reason}" if judgement.reason else "")
