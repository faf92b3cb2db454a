"""Brings a file of an earlier format up to date as it is read."""

import re
from collections import Counter, defaultdict
from statistics import fmean

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.credentials import cleaned, may_hold_credentials
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import VERSION, AbsenceKind, Document, Result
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
_PARTLY_KNOWN = re.compile(r"\?|(\.\.\.|\*\*\*)[0-9a-f]{8}")  # a parameter that holds an object, or whose text was cut


class _Race(Struct):
    """What formats 1 and 2 kept of an `assert_faster`. It has no runs, so it cannot be judged again."""

    test: str
    candidate: str
    reference: str
    required: float
    speedup: Speedup


class _Relative(Struct, frozen=True):
    """Format 2 kept the runs that confirmed a speed-up apart from the benchmark's and the reference's own."""

    runs: tuple[Run, ...] = ()
    reference_runs: tuple[Run, ...] = ()


class _Code(Struct):
    lines: dict[str, str] = {}
    """For each class, text such as "scale.cu:7,12"."""


class _Footprint(Struct, frozen=True):
    code: dict[str, _Code] = {}


class _Benchmark(Struct):
    footprint: _Footprint = field(default_factory=_Footprint)
    relative: _Relative | None = None


class _Former(Struct):
    """The fields that the records no longer have."""

    benchmarks: tuple[_Benchmark, ...]
    races: tuple[_Race, ...] = ()


def decode(text: str, version: int) -> Document:
    """Decode a file of any version as a document of today's."""
    if version == VERSION:
        return msgspec.json.decode(text, type=Document)
    # Runs that were repeated within the first process had an origin of their own.
    document = msgspec.json.decode(re.sub(r'"origin":\s*"in place"', '"origin":"main"', text), type=Document)
    former = msgspec.json.decode(text, type=_Former)
    if version == 1:
        benchmarks = (replace(each, runs=tuple(map(_with_mean, each.runs))) for each in document.benchmarks)
        document = replace(document, failed_tests=_failed_tests(document), benchmarks=tuple(benchmarks))
    document = replace(document, benchmarks=tuple(map(_with_text_as_data, document.benchmarks, former.benchmarks)))
    absences = tuple(replace(each, kind=_kind(each.reason)) for each in document.absences)
    document = replace(document, absences=absences, verdicts=tuple(map(_with_kind, document.verdicts)))
    document = _with_speedup_runs(_with_races(document, former.races), former)
    if may_hold_credentials(text):
        document = cleaned(document, document.benchmarks)
    return _with_values_in_ids(document)


def _with_text_as_data(benchmark: Benchmark, former: _Benchmark) -> Benchmark:
    """Read source lines from their text, and each function from a name such as "softmax[BLOCK=64] #2"."""
    footprint, code = benchmark.footprint, {}
    for name, old in former.footprint.code.items():
        lines = {kind: _lines(text) for kind, text in old.lines.items()}
        code[name] = replace(footprint.code[name], source_lines=lines)
    work = footprint.work
    if footprint.dry_run:
        work = tuple(replace(each, function=re.split(r"\[| #", each.name)[0]) for each in work)
    return replace(benchmark, footprint=replace(footprint, code=code, work=work))


def _lines(text: str) -> dict[str, list[int]]:
    places = re.findall(r" ?(.+?):(\d{1,9}(?:,\d{1,9})*)(?= |$)", text)
    return {file: list(map(int, numbers.split(","))) for file, numbers in places}


def _with_speedup_runs(document: Document, former: _Former) -> Document:
    """Give each run that confirmed a speed-up to the benchmark that it measured."""
    further: dict[tuple[Target, str, str | None], list[Run]] = defaultdict(list)
    for each, old in zip(document.benchmarks, former.benchmarks, strict=True):
        if each.relative and old.relative:
            reference = TestId.parse(each.test).function + (each.relative.reference_case or "")
            measurement = each.measurement if each.relative.column else each.relative.reference
            further[each.target, each.test, each.measurement] += old.relative.runs
            further[each.target, reference, measurement] += old.relative.reference_runs

    def whole(each: Benchmark) -> Benchmark:
        runs = {run.summary: run for run in further[each.target, each.test, each.measurement]}  # rivals may share one
        return replace(each, runs=(*each.runs, *runs.values()))

    return replace(document, benchmarks=tuple(map(whole, document.benchmarks)))


def _with_values_in_ids(document: Document) -> Document:
    """Name each case that pytest numbered by its parameters' values, where the file holds those in full."""
    tests = {}
    for each in document.benchmarks:
        test, values = TestId.parse(each.test), each.workload.parameters
        known = {name: text for name, text in values.items() if not _PARTLY_KNOWN.search(text)}
        tests[each.test] = test.with_values(known)
    uses = Counter(tests.values())
    cases = {old: new.case for old, new in tests.items() if uses[new] == 1 and str(new) != old}

    def named(text: str, test: str) -> str:
        return text.replace(TestId.parse(test).case, cases[test]) if test in cases else text

    def renamed(each: Benchmark) -> Benchmark:
        test = TestId.parse(each.test)
        if each.relative and (case := cases.get(f"{test.function}{each.relative.reference_case}")):
            each = replace(each, relative=replace(each.relative, reference_case=case))
        if each.test not in cases:
            return each
        original_id = each.original_id and named(each.original_id, each.test)
        ids = {"id": named(each.id, each.test), "test": named(each.test, each.test), "original_id": original_id}
        return replace(each, **ids, numbered_case=test.case)

    test_of = {each.id: each.test for each in document.benchmarks}
    return replace(
        document,
        benchmarks=tuple(map(renamed, document.benchmarks)),
        verdicts=tuple(replace(each, id=named(each.id, test_of.get(each.id, ""))) for each in document.verdicts),
        absences=tuple(replace(each, test=named(each.test, each.test)) for each in document.absences),
        failed_tests={named(test, test): why for test, why in document.failed_tests.items()},
    )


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
