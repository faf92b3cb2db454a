"""The end of a run, in the user's process: save, write and print what was judged, and set the exit status."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuperf.bench.judging import Judged
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.replay import JUDGED_ATTRIBUTE
from pytest_gpuperf.gate import saving
from pytest_gpuperf.gate.evaluate import Report, document
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.records.units import counted, encodable
from pytest_gpuperf.report import outputs
from pytest_gpuperf.report.annotations import annotations
from pytest_gpuperf.report.summary import closing_lines, summary
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.report.trace import chrome_trace
from pytest_gpuperf.store import files, format, git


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
    baselines = filter(None, (options.save, options.baseline.partition("@")[0]))
    files.check_not_input(paths, map(options.storage.path, baselines))
    outputs.check_paths(paths)


class RunFinisher:
    def __init__(self, config: pytest.Config, judged: Callable[[], Judged | str | None]) -> None:
        """`judged` gives the run, the reason why an xdist worker refused it, or None if it never began."""
        self._config = config
        self._judged = judged
        self._other_failures: dict[str, str] = {}
        self._report = Report(results=())
        self._aside = ""
        self._lines: list[str] = []
        self._annotations: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Note an ordinary test that fails. Its parameters and message may hold secrets, and stay in the log."""
        if report.failed and not getattr(report, JUDGED_ATTRIBUTE, False):
            self._other_failures[encodable(TestId.parse(report.nodeid).function)] = "the log of the run says why"

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._other_failures[encodable(report.nodeid)] = "it could not be collected"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Last, so that xdist has waited for a worker that was interrupted."""
        judged = self._judged()
        if isinstance(judged, str):
            self._add_problem(judged)
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif judged:
            self._report = replace(judged.report, failed_tests={**judged.report.failed_tests, **self._other_failures})
            try:
                with system_errors():
                    self._finish(judged, read_options(self._config, Path(judged.collected.folder)))
            except GpuperfError as problem:
                self._add_problem(str(problem))
            if self._report.fails and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        report = self._report
        if report == Report(results=()):
            return
        terminalreporter.section("gpuperf")
        if table := summary(report, self._config.getoption("verbose", 0) > 0):
            terminalreporter.line(table + "\n")
        for line in (*closing_lines(report, self._aside), *map(wrapped, self._lines)):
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

    def _finish(self, judged: Judged, options: Options) -> None:
        partial = judged.collected.partial
        if not options.gating:
            self._aside = " (a save fails none of them, unless --gpuperf or --gpuperf-compare is given)"
        if options.save:
            try:
                self._save(judged, options, options.save)
            except (GpuperfError, KeyboardInterrupt) as error:
                arguments = f"{options.save} --append" if options.append else options.save
                rescue = _rescue(document(self._report, partial), arguments)
                self._add_problem(f"{str(error) or 'the save was interrupted'}. {rescue}")
        self._write_results(judged, options, document(self._report, partial))
        self._write_reports(judged, options)
        self._config.hook.pytest_gpuperf_report(config=self._config, results=self._report.results)

    def _save(self, judged: Judged, options: Options, name: str) -> None:
        run, entries = document(self._report, judged.collected.partial), options.storage.entries(name)
        short = {each.key for each in run.benchmarks if not each.test_failed and 0 < len(each.runs) < options.runs}
        if short := short & {entry.key for entry in entries}:
            raise GpuperfError(
                f"nothing was saved, since {counted(len(short), 'benchmark')} would have fewer runs than before"
            )
        keys, targets = {each.key for each in run.benchmarks}, {result.target for result in run.verdicts}
        absent = [entry for entry in entries if options.prune and entry.key not in keys and entry.target in targets]
        gone = {entry.key for entry in absent if self._is_gone(judged, entry)}
        try:
            saved = saving.save(options.storage, name, run, append=options.append, gone=gone)
        except saving.NothingToSaveError as error:
            self._add_problem(str(error))
            return
        self._lines += saved.lines()
        if saved.stored:
            self._report = replace(self._report, saved=name)

    def _is_gone(self, judged: Judged, entry: Benchmark) -> bool:
        """A test that failed in this process may be a benchmark that only lacks its marker."""
        absence = judged.selection.why_absent(entry)
        names = TestId.parse(entry.test).names
        failed = any(TestId.parse(test).names == names for test in self._other_failures)
        return absence is not None and absence.kind == "gone" and not failed

    def _write_results(self, judged: Judged, options: Options, document: Document) -> None:
        if options.json:
            try:
                files.write_atomically(options.json, format.encode(document))
                self._lines.append(f"Wrote {_near(options.json)}")
            except GpuperfError as error:
                self._add_problem(f"{error}. {_rescue(document, None)}")
        if options.trace:
            timelines = [timeline for outcome in judged.outcomes.values() for timeline in outcome.timelines]
            try:
                files.write_atomically(options.trace, chrome_trace(timelines))
                self._lines.append(f"Wrote {_near(options.trace)}, which Perfetto opens")
            except GpuperfError as error:
                self._add_problem(str(error))

    def _write_reports(self, judged: Judged, options: Options) -> None:
        """A run that saves plots the history that it adds to, whatever it is compared with."""
        name = options.save or options.baseline.partition("@")[0]
        written, errors = outputs.write_reports(
            self._report, options.reports, lambda: options.storage.history(name, options.repository)
        )
        self._lines += [f"Wrote {_near(path)}" for path in written]
        report = self._report = self._report.adding(errors)
        if options.annotate:
            self._annotations = annotations(report, judged.places.get, judged.places)

    def _add_problem(self, problem: str) -> None:
        self._report = self._report.adding([problem])


def _rescue(document: Document, name: str | None) -> str:
    """Measuring may have taken an hour, so the results go wherever there is still room."""
    try:
        with tempfile.NamedTemporaryFile(prefix="gpuperf-results-", suffix=".json", delete=False) as file:
            file.write(format.encode(document))
    except OSError as error:
        return f"The temporary folder could not take the results either ({error.strerror})"
    return f"The results are in {file.name}" + (f". Store them with: gpuperf save {file.name} {name}" if name else "")


def _near(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
