"""Brings a file of an earlier format up to date as it is read."""

from statistics import fmean

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Run
from pytest_gpuperf.records.document import Document
from pytest_gpuperf.records.result import AbsenceKind, Result
from pytest_gpuperf.records.statistics import Speedup

# Formats 1 and 2 gave only a sentence for an absence. These are how those sentences began.
_KINDS: dict[str, AbsenceKind] = {
    "it no longer exists": "gone",
    "only ": "gone",
    "its test timed nothing": "gone",
    "its test was skipped: the reference ran out of memory": "out of memory",
    "it ran out of memory": "out of memory",
    "its test was skipped": "skipped",
    "its file was skipped": "skipped",
    "pytest did not collect its file": "skipped",
    "its test failed": "failed",
    "its file could not be collected": "failed",
    "its test did not run": "not run",
    "it was not reached": "not reached",
}


class _Race(Struct):
    """What formats 1 and 2 kept of an `assert_faster`. It has no runs, so it cannot be judged again."""

    test: str
    candidate: str
    reference: str
    required: float
    speedup: Speedup


class _Races(Struct):
    races: tuple[_Race, ...] = ()


def upgraded(document: Document, text: str) -> Document:
    """Bring the document up to date. `text` is its JSON, which may have fields that the records no longer do."""
    if document.version == 1:
        document = replace(document, failed_tests=_failed_tests(document))
        benchmarks = (replace(each, runs=tuple(map(_with_mean, each.runs))) for each in document.benchmarks)
        document = replace(document, benchmarks=tuple(benchmarks))
    if document.version <= 2:
        absences = tuple(replace(each, kind=_kind(each.reason)) for each in document.absences)
        document = replace(document, absences=absences, verdicts=tuple(map(_with_kind, document.verdicts)))
        document = _with_races(document, msgspec.json.decode(text, type=_Races).races)
    return document


def _with_races(document: Document, races: tuple[_Race, ...]) -> Document:
    """Keep each race as a sentence. Format 2 listed the tests that they failed, and format 1 did not."""
    warnings, failed_tests = list(document.warnings), dict(document.failed_tests)
    for race in races:
        found = race.speedup
        figures = f"{found.ratio:.2f}x"
        if found.low and found.high:
            figures += f" [{found.low:.2f}, {found.high:.2f}]"
        claim = f"{race.candidate} is {figures} as fast as {race.reference}; {race.required:g}x is required"
        warnings.append(f"an earlier release judged assert_faster in {race.test}: {claim}")
        if document.version == 1 and (found.low or 0) < race.required:
            failed_tests[race.test] = f"not fast enough: {claim}"
    return replace(document, warnings=tuple(warnings), failed_tests=failed_tests)


def _failed_tests(document: Document) -> dict[str, str]:
    """Format 1 only marked the benchmarks of a failed test, also where a verdict had failed it."""
    failing = {(result.target, result.id) for result in document.verdicts if result.fails}
    by_verdict = {each.test for each in document.benchmarks if each.key in failing}
    tests = [each.test for each in document.benchmarks if each.test_failed and each.test not in by_verdict]
    return dict.fromkeys(tests, "the log of the run says why")


def _with_mean(run: Run) -> Run:
    """Format 1 stored no mean. Its samples give one, which errs high in case a slow launch was not among those kept."""
    unseen_ns = run.summary.p99_s * 1e9 / len(run.samples_ns) if len(run.samples_ns) < run.summary.count else 0.0
    return replace(run, mean_ns=round(fmean(run.samples_ns) + unseen_ns))


def _with_kind(result: Result) -> Result:
    judgements = (
        replace(each, kind=_kind(each.reason or "")) if each.verdict == "missing" else each
        for each in result.judgements
    )
    return replace(result, judgements=tuple(judgements))


def _kind(reason: str) -> AbsenceKind | None:
    return next((kind for start, kind in _KINDS.items() if reason.startswith(start)), None)
