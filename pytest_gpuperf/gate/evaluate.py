"""The one evaluation of a run. The terminal, every report and the exit status are read from its `Report`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.run_checks import RunProblem, check_run
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Race, Result


@dataclass(frozen=True, kw_only=True)
class Report:
    results: Sequence[Result]
    races: Sequence[Race] = ()
    baseline: str | None = None
    """The name of what the results were compared with."""
    entries: Mapping[tuple[Target, str], Benchmark] = field(default_factory=dict)
    """For each result, the baseline's entry, where it is at hand."""
    saved: str | None = None
    """The name under which the results were stored."""
    problems: Sequence[str] = ()
    """Each makes the run fail."""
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
    """Complete a run's own results with what the baseline has and the run lacks, and check the run as a whole.

    `why_absent` gives None for an entry that the run did not select. A run that does not gate has no `allowances`.
    """
    measured = {(result.target, result.id) for result in run.results}
    targets = {target for target, _ in measured}
    absent = (entry for entry in gate.entries.values() if entry.key not in measured and entry.target in targets)
    missing = [gate.missing(entry, reason) for entry in absent if (reason := why_absent(entry))]
    entries = {(result.target, result.id): gate.entries[result.target, result.id] for result in missing}
    entries |= {new.key: old for result in run.results if (new := result.benchmark) and (old := gate.entry_for(new))}
    report = replace(run, results=[*run.results, *missing], baseline=name, entries=entries)
    if allowances is None:
        return report
    return allowances.apply(report, list(check_run(name, gate.entries.values(), report.results)))
