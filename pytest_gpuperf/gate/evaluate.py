"""The one evaluation of a run. The terminal, every report and the exit status are read from its `Report`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from msgspec import structs

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.fails import NO_REFERENCE, RunProblem, check_run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.renames import follow_renames
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.result import Absence, Document, Judgement, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.store.format import results_document


@dataclass(frozen=True, kw_only=True)
class Report:
    results: Sequence[Result]
    absences: Sequence[Absence] = ()
    baseline: str | None = None
    """The name of what the results were compared with."""
    gated: bool = False
    """Whether that comparison could fail the run."""
    entries: Mapping[Key, Benchmark] = field(default_factory=dict)
    """For each result, the baseline's entry, where it is at hand."""
    saved: str | None = None
    """The name under which the results were stored."""
    problems: Sequence[str] = ()
    """Each makes the run fail."""
    errors: Sequence[str] = ()
    """Those of the problems that come from measuring, and so hold against any baseline."""
    warnings: Sequence[str] = ()
    failed_tests: Mapping[str, str] = field(default_factory=dict)
    """Tests that failed for a reason other than a benchmark's verdict, each with that reason."""

    @property
    def fails(self) -> bool:
        """The exit status."""
        return bool(self.problems or self.failed_tests) or any(result.fails for result in self.results)

    def old(self, result: Result) -> Benchmark | None:
        return self.entries.get((result.target, result.id))

    def adding(self, problems: Sequence[str] = (), warnings: Sequence[str] = ()) -> "Report":
        return replace(self, problems=[*self.problems, *problems], warnings=[*self.warnings, *warnings])


@dataclass(frozen=True)
class Allowances:
    """The problems of a whole run that the user lets pass."""

    names: Collection[str]
    flag: str

    def apply(self, report: Report, found: Sequence[RunProblem]) -> Report:
        """Add the problems to the report. A run that fails anyway gets no second error for what may only follow."""
        failing = [] if report.fails else [each for each in found if each.fails(self.names)]
        return report.adding(
            [f"{each.text}. ({self.flag}={each.allowance} lets such a run pass.)" for each in failing],
            [each.text for each in found if each not in failing],
        )


class Selection(Protocol):
    """What a run knows of the baseline's entries that it did not measure."""

    def why_absent(self, entry: Benchmark) -> Absence | None:
        """None for an entry that the run did not select."""

    def is_gone(self, entry: Benchmark) -> bool:
        """Whether it no longer exists, selected or not."""


def evaluate(
    run: Document, gate: Gate, name: str | None, selection: Selection, allowances: Allowances | None
) -> Report:
    """Judge a run, and account for every entry of the baseline: it was compared, is missing, or was not selected.

    `name` is the baseline's, or None if there is none. A run that does not gate has no `allowances`.
    """
    follow_renames(gate, run.benchmarks, selection.is_gone)
    results = _with_speedups([gate.judge(new) for new in gate.one_each(run.benchmarks)], run.absences, gate)
    failed = {*run.failed_tests, *(result.benchmark.test for result in results if result.benchmark and result.fails)}
    entries = {new.key: old for result in results if (new := result.benchmark) and (old := gate.entry_for(new))}
    compared = {old.key for old in entries.values()}
    absent = {key: selection.why_absent(entry) for key, entry in gate.entries.items() if key not in compared}
    missing = [gate.missing(gate.entries[key], why) for key, why in absent.items() if why]
    missing += _skipped_rivals(run, gate, {gate.entries[key].test for key, why in absent.items() if why})
    report = Report(
        results=[*(_marked_if_failed(result, failed) for result in results), *missing],
        absences=run.absences,
        baseline=name,
        gated=allowances is not None,
        entries=entries | {key: gate.entries[key] for key, why in absent.items() if why},
        problems=run.errors,
        errors=run.errors,
        warnings=_rename_hint(results, missing),
        failed_tests=run.failed_tests,
    )
    if allowances is None or name is None or speedups.needs_no_baseline(results, allowances.names):
        return report
    targets = {result.target for result in results}
    shard = any(why is None and target in targets for (target, _), why in absent.items())
    return allowances.apply(report, list(check_run(name, gate.entries.values(), report.results, shard)))


def _with_speedups(results: Sequence[Result], absences: Sequence[Absence], gate: Gate) -> list[Result]:
    """The results, each required speed-up with a verdict. One that has its verdict already keeps it."""
    references = speedups.References(filter(None, (result.benchmark for result in results)), absences)

    def judged(result: Result) -> Result:
        new, earlier = result.benchmark, speedups.judgement_of(result)
        if new is None or not speedups.is_required(new):
            return result
        reference = references.of(new)
        if earlier and (earlier.verdict is not Verdict.MISSING or isinstance(reference, Absence)):
            return result
        judgement = gate.settled(speedups.judge(new, reference), new.policy)
        if judgement.fails and judgement.verdict is Verdict.MISSING:
            reason = f"{judgement.reason}. Allowing {NO_REFERENCE} lets such a run pass"
            judgement = structs.replace(judgement, reason=reason)
        return structs.replace(result, judgements=(*(each for each in result.judgements if each != earlier), judgement))

    return list(map(judged, results))


def _skipped_rivals(run: Document, gate: Gate, listed: Collection[str]) -> Iterator[Result]:
    """A result for each test that requires a speed-up and was skipped, unless it is `listed` as missing already."""
    timed = [benchmark for benchmark in run.benchmarks if benchmark.runs]
    settled = {*listed, *(each.test for each in timed if speedups.is_required(each))}
    settled |= {each.test for each in run.absences if each.kind == "out of memory"}  # its reference never fitted
    for absence in run.absences if timed else ():
        policy = absence.policy
        if policy and policy.min_speedup and absence.kind == "skipped" and absence.test not in settled:
            own = Judgement(metric="time", verdict=Verdict.MISSING, kind="skipped", reason=absence.reason)
            required = structs.replace(
                own, metric=speedups.METRIC, reason=f"min_speedup={policy.min_speedup:g} is unchecked"
            )
            yield Result(id=absence.test, target=timed[0].target, judgements=(gate.settled(own, policy), required))


def _marked_if_failed(result: Result, failed: Collection[str]) -> Result:
    """A save leaves out every benchmark of a test that failed."""
    if result.benchmark and result.benchmark.test in failed:
        return structs.replace(result, benchmark=structs.replace(result.benchmark, test_failed=True))
    return result


def _rename_hint(results: Sequence[Result], missing: Sequence[Result]) -> list[str]:
    gone = {result.target for result in missing if result.judgements[0].kind == "gone"}
    if not any(result.verdict is Verdict.NEW and result.target in gone for result in results):
        return []
    return ["if a new benchmark is a missing one under another name, keep its entry with: gpuperf rename OLD NEW"]


def document(report: Report, partial: bool) -> Document:
    """The result file, from which `recorded` gives the report back."""
    results = results_document(report.results, partial)
    notices = {name: tuple(getattr(report, name)) for name in ("absences", "errors", "problems", "warnings")}
    gated_against = report.baseline if report.gated else None
    return structs.replace(results, gated_against=gated_against, failed_tests=dict(report.failed_tests), **notices)


def recorded(document: Document) -> Report:
    """The report that a file holds. It keeps verdicts apart from benchmarks, and a baseline has none."""
    gate = Gate((), frozenset(), allow=[NO_REFERENCE])
    benchmarks = {benchmark.key: benchmark for benchmark in document.benchmarks}
    results = [
        structs.replace(result, benchmark=benchmarks.pop((result.target, result.id), None))
        for result in document.verdicts
        if result.judgements
    ]
    results += map(gate.judge, benchmarks.values())
    return Report(
        results=_with_speedups(results, document.absences, gate),  # a reference may have come from another shard
        absences=document.absences,
        errors=document.errors,
        problems=document.problems,
        warnings=document.warnings,
        failed_tests=document.failed_tests,
    )
