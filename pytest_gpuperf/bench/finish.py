"""The end of a run: what is missing, what is written, and whether the run as a whole may pass."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pytest_gpuperf.bench import outputs
from pytest_gpuperf.bench.collection import Census
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.bench.session import gate_for, load_baseline
from pytest_gpuperf.gate import run_checks
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Outcome, Race, Result
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.model import Report
from pytest_gpuperf.report.summary import tally
from pytest_gpuperf.store import format

_GONE = "it no longer exists; --gpuperf-prune removes it while saving"
_INTERRUPTED = "pytest stopped early, so these results are incomplete. Its output says why"


@dataclass
class Conclusion:
    results: list[Result] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each makes the run fail."""
    warnings: list[str] = field(default_factory=list)
    entries: Mapping[tuple[Target, str], Benchmark] | None = None
    """The baseline's, if there is one."""
    saved: str | None = None

    def record(self, written: outputs.Written) -> None:
        self.lines += written[0]
        self.problems += written[1]

    def report(self, baseline: str, failures: Mapping[str, str], interrupted: bool) -> Report:
        """`failures` has the reason of every test that failed."""
        by_verdict = {result.benchmark.test for result in self.results if result.benchmark and result.fails}
        return Report(
            results=self.results,
            races=self.races,
            baseline=None if self.entries is None else baseline,
            entries=self.entries or {},
            saved=self.saved,
            problems=[*self.problems, *[_INTERRUPTED] * interrupted],
            warnings=self.warnings,
            failed_tests={test: why for test, why in failures.items() if test not in by_verdict},
        )


def conclude(options: Options, census: Census, outcomes: Mapping[str, Outcome], clean: bool) -> Conclusion:
    """`clean` says that no test failed and nothing interrupted the run."""
    end = Conclusion(races=[race for outcome in outcomes.values() for race in outcome.races])
    _gather(end, outcomes)
    try:
        _compare(end, options, census, outcomes, clean)
    except GpuperfError as error:  # the baseline was sound when the run began; the results are still worth writing
        end.problems.append(str(error))
    document = format.results_document(end.results, end.races, census.partial)
    end.record(outputs.write_results(options, document, outcomes))
    if options.save:
        try:
            _save(end, options, options.save, census, outcomes)
        except GpuperfError as error:
            end.problems.append(f"{error}. {outputs.rescue(document, options.save + ' --append' * options.append)}")
    return end


def _gather(end: Conclusion, outcomes: Mapping[str, Outcome]) -> None:
    results = [result for outcome in outcomes.values() for result in outcome.results]
    uses = Counter((result.target, result.id) for result in results)
    end.results = [result for result in results if uses[result.target, result.id] == 1]
    end.problems += [
        f"{count} tests use the id {name}, so none of them counts. Give each its own"
        for (_, name), count in uses.items()
        if count > 1
    ]
    end.problems += [
        f"{result.id} is {result.verdict}, but was measured too late to fail its test"
        for outcome in outcomes.values()
        for result in outcome.results
        if result.fails and outcome.status != "failed"
    ]


def _compare(end: Conclusion, options: Options, census: Census, outcomes: Mapping[str, Outcome], clean: bool) -> None:
    name, baseline = options.baseline, load_baseline(options)

    def raise_objection(objection: run_checks.Objection) -> None:
        if clean and objection.fails(options.allow):
            end.problems.append(f"{objection.text}. (--gpuperf-allow={objection.allowance} lets such a run pass.)")
        else:
            end.lines.append(f"Warning: {objection.text}")
            end.warnings.append(objection.text)

    if baseline is None:
        if options.gating:
            others = f" (it holds {', '.join(options.storage.names())})" if options.storage.names() else ""
            absent = f"there is no baseline called {name} in {options.storage.where()}{others}"
            advice = f"Save one: pytest --gpuperf-save {name}"
            raise_objection(run_checks.Objection(f"{absent}, so nothing was compared. {advice}", "no-baseline"))
        return
    gate = gate_for(options, baseline)
    end.entries = gate.entries
    missing = [gate.missing(*found) for found in _missing(baseline.benchmarks, options, census, outcomes)]
    end.results += missing
    end.problems += [f"{result.id} is missing: {result.judgements[0].reason}" for result in missing if result.fails]
    measured = {result.id for result in end.results}
    checked = {test for test, outcome in outcomes.items() if outcome.status == "checked"}
    if later := sorted({entry.id for entry in baseline.benchmarks if entry.test in checked} - measured):
        end.lines.append(f"Not reached, since a test ends at a kernel that is not launched: {', '.join(later)}")
        end.warnings.append(end.lines[-1])
    if end.results:
        aside = "" if options.gating else " (a save fails none of them, unless --gpuperf-compare is given)"
        end.lines.append(f"Against {name}: {tally(end.results)}{aside}")
    untimed = {entry.target.backend for entry in baseline.benchmarks} - {
        result.target.backend for result in end.results
    }
    if options.settings.backend == "auto" and "cuda" in untimed and end.results:
        end.lines.append(f"Warning: auto timed nothing on a GPU, so the GPU timings in {name} were not compared")
    for objection in run_checks.objections(name, baseline.benchmarks, end.results) if options.gating else ():
        raise_objection(objection)


def _missing(
    stored: tuple[Benchmark, ...], options: Options, census: Census, outcomes: Mapping[str, Outcome]
) -> Iterator[tuple[Benchmark, str]]:
    """Entries for this run's devices that it should have measured, each with the reason that it did not."""
    measured = {(result.target, result.id) for outcome in outcomes.values() for result in outcome.results}
    targets = {target for target, _ in measured}
    for entry in stored:
        if entry.key in measured or entry.target not in targets:
            continue
        if outcome := outcomes.get(entry.test):
            reasons = {"passed": _GONE, "skipped": f"its test was skipped: {outcome.message}"}
            reason = reasons.get(outcome.status)
        else:
            reason = {"gone": _GONE, "skipped": "its file was skipped", None: None}[
                census.absence(options.project, entry.test)
            ]
        if reason:
            yield entry, reason


def _save(end: Conclusion, options: Options, name: str, census: Census, outcomes: Mapping[str, Outcome]) -> None:
    measured = [result.benchmark for result in end.results if result.benchmark]
    sound = [benchmark for benchmark in measured if not benchmark.test_failed]
    if not sound:
        end.problems.append(f"nothing was saved: {'every test failed' if measured else 'no benchmark was measured'}")
        return
    gone: set[tuple[Target, str]] = set()
    if options.prune and (stored := options.storage.load(name)):
        found = _missing(stored.benchmarks, options, census, outcomes)
        gone = {entry.key for entry, reason in found if reason == _GONE}
    partial = census.partial or any(outcome.status not in ("passed", "checked") for outcome in outcomes.values())
    if not options.append:
        options.storage.update(name, sound, gone)
    if options.append or gone:  # a whole run on record keeps NAME@REVISION from bringing pruned entries back
        options.storage.append(name, sound, partial)
    end.saved = name
    place = f"{'the history of ' * options.append}{options.storage.where(name)}"
    failed = f"; left out {len(measured) - len(sound)} of failed tests" if len(sound) < len(measured) else ""
    pruned = f"; pruned {len(gone)}" if gone else ""
    end.lines.append(f"Saved {counted(len(sound), 'benchmark')} to {place}{failed}{pruned}")
