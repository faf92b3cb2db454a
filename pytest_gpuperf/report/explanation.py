"""Why a result is what it is, as sentences that every report lays out. The baseline itself may be out of reach."""

from dataclasses import dataclass

from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict

CAUSES = "What differs from the baseline, most likely cause first"
_STATISTICS = {"median": "", "p10": " at the 10th percentile", "p99": " at the 99th percentile"}
_NOTICEABLE = 0.002  # of a time that is written with four digits


@dataclass(frozen=True)
class Statement:
    """What one metric's judgement says."""

    judgement: Judgement
    title: str
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "; ".join([self.title, *self.details])


@dataclass(frozen=True, kw_only=True)
class Explanation:
    statements: list[Statement]
    """One for each metric that has something to say, those that fail first."""
    causes: list[str]
    warnings: list[str]
    accept: str | None
    """The marker that agrees to every failure that can be accepted."""


def explanation(result: Result, old: Benchmark | None) -> Explanation:
    main, *others = result.judgements
    told = [main, *(other for other in others if other.fails or other.verdict is not Verdict.UNCHANGED)]
    told.sort(key=lambda judgement: not judgement.fails)
    metrics = {judgement.metric for judgement in told}
    unstated = (each for each in result.causes if each.metric not in metrics)
    causes = [f"{each.fact} (a guess: {each.guess})" if each.guess else each.fact for each in unstated]
    if result.comparison and main.verdict is Verdict.REGRESSED and not result.causes:
        causes = ["nothing else that is recorded"]
    return Explanation(
        statements=[_statement(judgement, old, result.benchmark) for judgement in told],
        causes=causes,
        warnings=[note.text for note in result.notes],
        accept=None if old and tool_of([old]) else acceptance.marker(result, old),
    )


def _statement(judgement: Judgement, old: Benchmark | None, new: Benchmark | None) -> Statement:
    label = judgement.label if judgement.metric == "time" else f"{judgement.metric} {judgement.label}"
    found = judgement.comparison
    if found is None:
        reason = judgement.reason or ("the baseline does not have it" if judgement.verdict is Verdict.NEW else None)
        if judgement.metric == "resources" and reason and new and new.launch:
            reason = f"{new.launch.kernel}: {reason}"  # the findings name the kernel only where there may be several
        return Statement(judgement, f"{label}: {reason}" if reason else label)
    figures = f"{units.duration(found.baseline_s)} -> {units.duration(found.candidate_s)}"
    details = [
        f"threshold {100 * found.threshold:g}%; interval {units.change(found.low)} to {units.change(found.high)}; "
        f"could detect {units.change(found.detectable)}"
    ]
    if judgement.reason:
        details.append(judgement.reason)
    if judgement.metric == "time" and found.statistic == "median":
        for name, side, judged_s in (("the baseline", old, found.baseline_s), ("this run", new, found.candidate_s)):
            if side and side.runs and judged_s and abs(side.median_s / judged_s - 1) > _NOTICEABLE:
                details.append(
                    f"for {name}, {units.duration(judged_s)} is the mean of the processes that count, "
                    f"and the table's {units.duration(side.median_s)} is the median of all"
                )
    title = f"{label}: {figures}{_STATISTICS[found.statistic]} ({units.change(found.change)})"
    return Statement(judgement, title, tuple(details))
