"""The end of a run, in the main process: gather the results, evaluate them, save, write and print."""

import tempfile
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from pytest_gpuperf.bench.collection import GONE, CollectedTests
from pytest_gpuperf.bench.items import REPORT_ATTRIBUTE, outcome_of
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import NOT_REACHED, Allowances, Report, document, evaluate
from pytest_gpuperf.gate.run_checks import RunProblem
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.records.result import Outcome
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report import outputs
from pytest_gpuperf.report.annotations import Place, annotations
from pytest_gpuperf.report.summary import closing_lines, standing, summary
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.report.trace import chrome_trace
from pytest_gpuperf.store import files, format, git
from pytest_gpuperf.store.storage import dirty_save_note

if TYPE_CHECKING:
    from pytest_gpuperf.bench.roles import MainProcess

COLLECTED, WORKER_ERROR = "collected.json", "error.txt"
_INTERRUPTED = "pytest stopped early, so these results are incomplete. Its output says why"


def check_outputs(options: Options) -> None:
    """Before measuring: everything that the run is to write can be written."""
    if options.save:
        options.storage.check_writable(options.save)
    if options.append:
        commit, dirty = git.commit(options.repository, options.storage.folder)
        if dirty or not commit:
            state = "has uncommitted changes" if commit else "is not a git checkout"
            raise GpuperfError(f"--gpuperf-append records a commit, and {options.repository} {state}")
    paths = [*filter(None, (options.json, options.trace)), *options.reports.values()]
    for path in paths:
        for name, use in ((options.save, "being saved"), (options.baseline.partition("@")[0], "compared with")):
            if name and path.resolve() == options.storage.path(name).resolve():
                raise GpuperfError(f"{path} is the baseline that is {use}. Choose another path for the results")
    outputs.check_paths(paths)


class RunFinisher:
    """Results reach it only on test reports, so its own process's tests and xdist's workers are treated alike."""

    _collected: CollectedTests

    def __init__(self, process: "MainProcess", scratch: Path) -> None:
        self._process = process
        self._config = process.config
        self._scratch = scratch
        self._outcomes: dict[str, Outcome] = {}
        self._failures: dict[str, str] = {}
        self._places: dict[str, Place] = {}
        self._report = Report(results=())
        self._lines: list[str] = []
        self._annotations: list[str] = []

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message if crash else report.longreprtext
            self._failures.setdefault(report.nodeid, reason.strip().partition("\n")[0])
        if outcome := outcome_of(report):
            if report.nodeid in self._failures:  # from here on it goes by the name that its results use
                self._failures[outcome.test] = self._failures.pop(report.nodeid)
                file, line, _ = report.location
                self._places[outcome.test] = Place(self._config.rootpath / file, None if line is None else line + 1)
            self._outcomes[outcome.test] = outcome
            delattr(report, REPORT_ATTRIBUTE)  # pytest keeps its reports to the end

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failures[report.nodeid] = "it could not be collected"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        passing = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if (error := self._scratch / WORKER_ERROR).exists():
            self._add_problem(error.read_text(encoding="utf-8"))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif (self._scratch / COLLECTED).exists():
            self._collected = msgspec.json.decode((self._scratch / COLLECTED).read_bytes(), type=CollectedTests)
            try:
                unrun = any(self._collected.tests[test] for test in self._collected.benchmarks - self._outcomes.keys())
                with system_errors():
                    self._finish(unrun if passing else session.exitstatus != pytest.ExitCode.TESTS_FAILED)
            except GpuperfError as problem:
                self._add_problem(str(problem))
            if passing and self._report.fails:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report = self._report
        if report == Report(results=()):
            return
        terminalreporter.section("gpuperf")
        if table := summary(report.results, report.races, self._config.getoption("verbose", 0) > 0, report.absences):
            terminalreporter.line(table + "\n")
        gating = not report.baseline or self._process.options.gating
        aside = "" if gating else " (a save fails none of them, unless --gpuperf or --gpuperf-compare is given)"
        for line in (*closing_lines(report, aside), *map(wrapped, self._lines)):
            terminalreporter.line(line)
        for problem in report.problems:
            terminalreporter.line(wrapped(f"ERROR: {problem}"), red=True, bold=True)

    def pytest_unconfigure(self) -> None:
        """pytest's own last line would be a green count of passes."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter:  # here, since --no-summary leaves out the hook above
            for command in self._annotations:
                reporter.write_line(command)
        if reporter and self._report.problems:
            reporter.write_line("gpuperf: this run fails; see the ERROR above", red=True, bold=True)

    def _finish(self, interrupted: bool) -> None:
        self._process.locate(Path(self._collected.folder))
        options = self._process.options
        self._report = self._gathered(interrupted)
        try:
            self._report = self._evaluated(options, self._report)
        except GpuperfError as error:  # the baseline was sound when the run began; the results are still worth writing
            self._add_problem(str(error))
        if options.save:
            try:
                self._save(options, options.save)
            except GpuperfError as error:
                results = document(self._report, self._collected.partial)
                self._add_problem(f"{error}. {_rescue(results, options.save + ' --append' * options.append)}")
        self._write_results(options, document(self._report, self._collected.partial))
        self._write_reports(options)
        self._config.hook.pytest_gpuperf_report(config=self._config, results=self._report.results)

    def _gathered(self, interrupted: bool) -> Report:
        order = {test: index for index, test in enumerate(self._collected.tests)}
        outcomes = sorted(self._outcomes.values(), key=lambda outcome: order.get(outcome.test, 0))
        results = [result for outcome in outcomes for result in outcome.results]
        uses = Counter((result.target, result.id) for result in results)
        absences = [absence for outcome in outcomes for absence in outcome.absences]
        # A test that failed before its speed-up was confirmed gets a verdict that fails nothing more.
        strict, lenient = (speedups.settled(results, absences, on) for on in (self._process.failing_speedups, ()))
        results = [
            told if told.benchmark and told.benchmark.test_failed else each
            for each, told in zip(strict, lenient, strict=True)
        ]
        problems = [
            f"{count} tests use the id {name}, so none of them counts. Give each its own"
            for (_, name), count in uses.items()
            if count > 1
        ]
        problems += [
            f"{result.id} is {standing(result)}, but was measured too late to fail its test"
            for result in results
            if result.fails and result.benchmark and not result.benchmark.test_failed
        ]
        problems += [_INTERRUPTED] * interrupted
        by_verdict = {outcome.test for outcome in outcomes if outcome.failed_by_verdict}
        return Report(
            results=[result for result in results if uses[result.target, result.id] == 1],
            races=[race for outcome in outcomes for race in outcome.races],
            absences=absences,
            problems=problems,
            errors=problems,
            failed_tests={test: why for test, why in self._failures.items() if test not in by_verdict},
        )

    def _evaluated(self, options: Options, run: Report) -> Report:
        name, baseline = options.baseline, self._process.baseline
        allowances = Allowances(options.allow, "--gpuperf-allow") if options.gating else None
        if baseline is None:
            allowances = None if options.save == name else allowances
            if allowances and (own := speedups.own_checks(run.results, options.allow)) is not None:
                return allowances.apply(run, own)
            measured = [result.benchmark for result in run.results if result.benchmark]
            in_tables = measured and all(each.relative and not each.policy.min_speedup for each in measured)
            if in_tables and not self._config.getoption("gpuperf"):  # only a report was asked for
                return run
            others = f" (it holds {', '.join(names)})" if allowances and (names := options.storage.names()) else ""
            absent = f"there is no baseline called {name} in {options.storage.where()}{others}"
            problem = RunProblem(
                f"{absent}, so nothing was compared. Save one: pytest --gpuperf-save {name}", "no-baseline"
            )
            if allowances and options.save:  # its job is to save, and it named no baseline to compare with
                return run.adding(warnings=[problem.text])
            return allowances.apply(run, [problem]) if allowances else run
        report = evaluate(run, name, self._process.gate, self._why_absent, allowances)
        if source := self._process.compared:
            report = replace(report, baseline=source.description).adding(warnings=source.warnings)
        missing = [result for result in report.results if result.fails and not result.benchmark]
        warnings = []
        stored, timed = (any(each.target.on_gpu for each in side) for side in (baseline.benchmarks, report.results))
        if options.settings.backend == "auto" and stored and not timed and report.results:
            warnings.append(f"auto timed nothing on a GPU, so the GPU timings in {name} were not compared")
        return report.adding([f"{result.id} is missing: {result.judgements[0].reason}" for result in missing], warnings)

    def _why_absent(self, entry: Benchmark) -> str | None:
        if not self._selects_device(entry):
            return None
        if (outcome := self._outcomes.get(entry.test)) is None:
            return self._collected.why_not_run(self._process.options.project, entry.test)
        message = outcome.message.partition("\n")[0]
        return {
            "passed": GONE,
            "skipped": f"its test was skipped: {message}",
            "failed": "its test failed" + ("" if outcome.failed_by_verdict else f": {message}"),
            "checked": NOT_REACHED,
        }[outcome.status]

    def _selects_device(self, entry: Benchmark) -> bool:
        """Whether the run would have measured on the entry's device, also if it measured nothing there."""
        target = entry.target
        if target in self._targets:
            return True
        if target.tag != self._process.options.tag or any(each.backend == target.backend for each in self._targets):
            return False
        if target.backend in self._collected.models:
            return self._collected.models[target.backend] in (None, target.model)
        # A marker may have chosen the host, in a file that is skipped or gone.
        return target.on_host and entry.test not in self._collected.tests and not self._on_other_backend(entry)

    def _on_other_backend(self, entry: Benchmark) -> bool:
        return any((target, entry.id) in self._process.gate.entries for target in self._targets)

    @cached_property
    def _targets(self) -> set[Target]:
        return {result.target for outcome in self._outcomes.values() for result in outcome.results}

    def _save(self, options: Options, name: str) -> None:
        measured = [result.benchmark for result in self._report.results if result.benchmark]
        sound = [benchmark for benchmark in measured if not benchmark.test_failed]
        if not sound:
            self._add_problem(f"nothing was saved: {'every test failed' if measured else 'no benchmark was measured'}")
            return
        keys = {(result.target, result.id) for outcome in self._outcomes.values() for result in outcome.results}
        stored = saved.benchmarks if options.prune and (saved := options.storage.load(name)) else ()
        absent = (entry for entry in stored if entry.key not in keys and entry.target in self._targets)
        gone = {entry.key for entry in absent if self._why_absent(entry) == GONE}
        incomplete = any(outcome.status not in ("passed", "checked") for outcome in self._outcomes.values())
        if not options.append:
            options.storage.update(name, sound, gone)
        if options.append or gone:  # a whole run on record keeps NAME@REVISION from bringing pruned entries back
            options.storage.append(name, sound, self._collected.partial or incomplete)
        self._report = replace(self._report, saved=name)
        place = f"{'the history of ' * options.append}{options.storage.where(name)}"
        failed = f"; left out {len(measured) - len(sound)} of failed tests" if len(sound) < len(measured) else ""
        pruned = f"; pruned {len(gone)}" if gone else ""
        self._lines.append(f"Saved {counted(len(sound), 'benchmark')} to {place}{failed}{pruned}")
        self._lines += dirty_save_note(name, sound)

    def _write_results(self, options: Options, document: format.Document) -> None:
        if options.json:
            try:
                files.write_atomically(options.json, format.encode(document))
                self._lines.append(f"Wrote {_near(options.json)}")
            except GpuperfError as error:
                self._add_problem(f"{error}. {_rescue(document, None)}")
        if options.trace:
            timelines = [timeline for outcome in self._outcomes.values() for timeline in outcome.timelines]
            try:
                files.write_atomically(options.trace, chrome_trace(timelines))
                self._lines.append(f"Wrote {_near(options.trace)}, which Perfetto opens")
            except GpuperfError as error:
                self._add_problem(str(error))

    def _write_reports(self, options: Options) -> None:
        """A run that saves plots the history that it adds to, whatever it is compared with."""
        name = options.save or options.baseline.partition("@")[0]
        written, errors = outputs.write_reports(self._report, options.reports, lambda: options.storage.history(name))
        self._lines += [f"Wrote {_near(path)}" for path in written]
        report = self._report = self._report.adding(errors)
        if options.annotate:
            self._annotations = annotations(report, self._places.get, self._places)

    def _add_problem(self, problem: str) -> None:
        self._report = self._report.adding([problem])


def _rescue(document: format.Document, name: str | None) -> str:
    """Measuring may have taken an hour, so the results go wherever there is still room."""
    try:
        with tempfile.NamedTemporaryFile(prefix="gpuperf-results-", suffix=".json", delete=False) as file:
            file.write(format.encode(document))
    except OSError as error:
        return f"The temporary folder could not take the results either ({error.strerror})"
    return f"The results are in {file.name}" + (f". Store them with: gpuperf save {file.name} {name}" if name else "")


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
