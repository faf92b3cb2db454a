"""The one evaluation of a run. The terminal, every report and the exit status are read from its `Report`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.run_checks import RunProblem, check_run
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Absence, Race, Result
from pytest_gpuperf.store.format import Document, results_document

NOT_REACHED = "it was not reached, since its test ends at a kernel that is compiled and not launched"


@dataclass(frozen=True, kw_only=True)
class Report:
    results: Sequence[Result]
    races: Sequence[Race] = ()
    absences: Sequence[Absence] = ()
    baseline: str | None = None
    """The name of what the results were compared with."""
    entries: Mapping[tuple[Target, str], Benchmark] = field(default_factory=dict)
    """For each result, the baseline's entry, where it is at hand."""
    saved: str | None = None
    """The name under which the results were stored."""
    problems: Sequence[str] = ()
    """Each makes the run fail."""
    errors: Sequence[str] = ()
    """Those of the problems that come from measuring, and so hold against any baseline."""
    warnings: Sequence[str] = ()
    failed_tests: Mapping[str, str] = field(default_factory=dict)
    """Tests that failed for a reason other than a verdict, each with that reason."""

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
        """A run that fails anyway gets no second error for what may only follow from the first."""
        failing = [] if report.fails else [each for each in found if each.fails(self.names)]
        return report.adding(
            [f"{each.text}. ({self.flag}={each.allowance} lets such a run pass.)" for each in failing],
            [each.text for each in found if each not in failing],
        )


def evaluate(
    run: Report, name: str, gate: Gate, why_absent: Callable[[Benchmark], str | None], allowances: Allowances | None
) -> Report:
    """Account for every entry of the baseline: it was compared, is listed as missing, or was not selected.

    `why_absent` gives None for an entry that the run did not select. A run that does not gate has no `allowances`.
    """
    entries = {new.key: old for result in run.results if (new := result.benchmark) and (old := gate.entry_for(new))}
    compared = {old.key for old in entries.values()}
    reasons = {key: why_absent(entry) for key, entry in gate.entries.items() if key not in compared}
    missing = [_missing(gate, gate.entries[key], reason) for key, reason in reasons.items() if reason]
    entries |= {key: gate.entries[key] for key, reason in reasons.items() if reason}
    report = replace(run, results=[*run.results, *missing], baseline=name, entries=entries)
    if allowances is None:
        return report
    if (own := speedups.own_checks(run.results, allowances.names)) is not None:
        return allowances.apply(report, own)
    targets = {result.target for result in run.results}
    shard = any(reason is None and target in targets for (target, _), reason in reasons.items())
    return allowances.apply(report, list(check_run(name, gate.entries.values(), report.results, shard)))


def _missing(gate: Gate, entry: Benchmark, reason: str) -> Result:
    """What the compile backend cannot reach is listed, but no run could do better, so it never fails."""
    return (Gate((), frozenset()) if reason == NOT_REACHED else gate).missing(entry, reason)


def document(report: Report, partial: bool) -> Document:
    """The result file, from which `recorded` gives the report back."""
    results = results_document(report.results, report.races, partial)
    notices = {name: tuple(getattr(report, name)) for name in ("absences", "errors", "problems", "warnings")}
    return structs.replace(results, failed_tests=dict(report.failed_tests), **notices)


def recorded(document: Document) -> Report:
    """A file keeps verdicts apart from benchmarks, and a baseline has none."""
    benchmarks = {benchmark.key: benchmark for benchmark in document.benchmarks}
    results = [
        structs.replace(result, benchmark=benchmarks.pop((result.target, result.id), None))
        for result in document.verdicts
        if result.judgements
    ]
    results += map(Gate((), frozenset()).judge, benchmarks.values())
    failed = document.failed_tests
    if failed is None:  # the file only marks the benchmarks of such tests
        by_verdict = {result.benchmark.test for result in results if result.benchmark and result.fails}
        tests = (benchmark.test for benchmark in document.benchmarks if benchmark.test_failed)
        failed = {test: "the log of the run says why" for test in tests if test not in by_verdict}
    return Report(
        results=speedups.settled(results, document.absences, speedups.failing()),
        races=document.races,
        absences=document.absences,
        errors=document.errors,
        problems=document.problems,
        warnings=document.warnings,
        failed_tests=failed,
    )
