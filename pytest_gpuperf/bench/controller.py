"""pytest's hooks in the main process: gathers the results from the test reports, and has the last word."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_gpuperf.bench.collection import Census
from pytest_gpuperf.bench.finish import Conclusion, conclude
from pytest_gpuperf.bench.items import REPORT_ATTRIBUTE, outcome_of
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.outputs import write_reports
from pytest_gpuperf.bench.session import CENSUS, WORKER_ERROR
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Outcome
from pytest_gpuperf.report.annotations import Place, annotations
from pytest_gpuperf.report.summary import summary
from pytest_gpuperf.report.text import wrapped


class Controller:
    def __init__(self, config: pytest.Config, scratch: Path) -> None:
        self._config = config
        self._scratch = scratch
        self._outcomes: dict[str, Outcome] = {}
        self._conclusion = Conclusion()
        self._failures: dict[str, str] = {}
        self._places: dict[str, Place] = {}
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

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        clean = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if (error := self._scratch / WORKER_ERROR).exists():
            self._conclusion.problems.append(error.read_text(encoding="utf-8").removeprefix("gpuperf: "))
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif (self._scratch / CENSUS).exists():
            census = msgspec.json.decode((self._scratch / CENSUS).read_bytes(), type=Census)
            order = {test: index for index, test in enumerate(census.tests)}
            outcomes = dict(sorted(self._outcomes.items(), key=lambda pair: order.get(pair[0], 0)))
            try:
                options = read_options(self._config, Path(census.folder))
                self._conclusion = conclude(options, census, outcomes, clean)
                self._report(options, interrupted=not clean and session.exitstatus != pytest.ExitCode.TESTS_FAILED)
                self._config.hook.pytest_gpuperf_report(config=self._config, results=self._conclusion.results)
            except GpuperfError as problem:
                self._conclusion.problems.append(str(problem))
            if self._conclusion.problems and clean:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        conclusion = self._conclusion
        if conclusion == Conclusion():
            return
        terminalreporter.section("gpuperf")
        if table := summary(conclusion.results, conclusion.races):
            terminalreporter.line(table + "\n")
        for line in conclusion.lines:
            terminalreporter.line(wrapped(line))
        for problem in conclusion.problems:
            terminalreporter.line(wrapped(f"ERROR: {problem}"), red=True, bold=True)

    def pytest_unconfigure(self) -> None:
        """pytest's own last line would be a green count of passes."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter:  # here, since --no-summary leaves out the hook above
            for command in self._annotations:
                reporter.write_line(command)
        if reporter and self._conclusion.problems:
            reporter.write_line("gpuperf: this run fails; see the ERROR above", red=True, bold=True)

    def _report(self, options: Options, interrupted: bool) -> None:
        end = self._conclusion
        end.record(write_reports(options, end.report(options.baseline, self._failures, interrupted)))
        if options.annotate:  # a regression in a test that is expected to fail has no place, and is no error
            report = end.report(options.baseline, self._failures, interrupted=False)
            results = [each for each in report.results if not each.benchmark or each.benchmark.test in self._places]
            self._annotations = annotations(replace(report, results=results), self._places.get, self._places)
