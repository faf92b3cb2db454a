"""What `compare`, `ab` and `report` share: going from two sets of benchmarks to verdicts, files and an exit status."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.cli import FAILED, OK, sources
from pytest_gpuperf.gate.evaluate import Allowances, Report, Selection, document, evaluate
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.measure.selection import FileSelection
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import FORMAT, Document
from pytest_gpuperf.report import annotations, outputs
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.progress import Progress, log_to_stderr
from pytest_gpuperf.report.summary import closing_lines, summary
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store import files, format
from pytest_gpuperf.store.importers.runs import levelled
from pytest_gpuperf.store.project import find_project
from pytest_gpuperf.store.storage import Baseline, is_name

JUDGING = ("threshold", "fail_on", "allow")


def declare_gate(parser: argparse.ArgumentParser) -> None:
    sources.declare(parser, *JUDGING, "json", *outputs.KINDS, "annotations")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every warning, also for benchmarks that pass"
    )


class GateOptions:
    def __init__(self, options: argparse.Namespace) -> None:
        self._threshold = None if options.threshold is None else sources.value(options, "threshold")
        self._fail_on = sources.value(options, "fail_on")
        self.allowances = Allowances(sources.value(options, "allow") or frozenset(), "--allow")

    def gate(self, old: Sequence[Benchmark], paired: bool = False) -> Gate:
        return Gate(old, self._fail_on, paired, self.allowances.names)

    def evaluated(self, run: Document, gate: Gate, name: str, selection: Selection) -> Report:
        run = replace(run, benchmarks=tuple(map(self._with_threshold, run.benchmarks)))
        return evaluate(run, gate, name, selection, self.allowances)

    def compared(self, baseline: Baseline, candidate: Baseline) -> Report:
        """Evaluate one file or stored baseline against another. Both may be of one other tool."""
        old, new = baseline.document, candidate.document
        tools = [tool_of(side.benchmarks) or FORMAT for side in (old, new) if side.benchmarks]
        if len(set(tools)) > 1:
            raise GpuperfError(
                f"{baseline.description} is from {tools[0]} and {candidate.description} from {tools[1]}. They time in "
                "different ways, so a difference would not be the code's. Measure both sides with one tool"
            )
        if tool_of(old.benchmarks):  # such a file lists every entry that failed, also those that never had a time
            timed = {benchmark.test for benchmark in old.benchmarks}
            new = replace(new, failed_tests={test: why for test, why in new.failed_tests.items() if test in timed})
        before, after = levelled(old.benchmarks, new.benchmarks), levelled(new.benchmarks, old.benchmarks)
        report = self.report(baseline.description, before, replace(new, benchmarks=tuple(after)))
        return report.adding(warnings=[*baseline.warnings, *candidate.warnings])

    def report(self, name: str, old: Sequence[Benchmark], new: Document) -> Report:
        """The evaluation of a file against the entries of the baseline `name`."""
        report = self.evaluated(new, self.gate(old), name, FileSelection(new, name))
        ids = {each.id for each in new.benchmarks} | {each.id for each in new.verdicts}
        backends = {each.target.backend for each in new.benchmarks}
        unused = {str(entry.target) for entry in old if entry.target.backend not in backends and entry.id not in ids}
        warnings = [f"{name} also has benchmarks for {target}, which were not measured" for target in sorted(unused)]
        return report if new.partial else report.adding(warnings=warnings)

    def _with_threshold(self, benchmark: Benchmark) -> Benchmark:
        if self._threshold is None or benchmark.policy.own_threshold:
            return benchmark
        return replace(benchmark, policy=replace(benchmark.policy, threshold=self._threshold))


def progress() -> Callable[[str, bool], None]:
    """Tells of a command's measuring processes."""
    return Progress(wanted=False, log=log_to_stderr).tell


class Outputs:
    def __init__(self, options: argparse.Namespace, results: Path | None = None) -> None:
        self._options = options
        self.paths = outputs.report_paths({kind: getattr(options, kind) for kind in outputs.KINDS})
        outputs.check_paths([*filter(None, [results]), *self.paths.values()])

    def write(self, report: Report, source: str | None) -> None:
        """If `source` is a stored baseline, its history is plotted."""
        name = (source or "").partition("@")[0]
        stored = is_name(name) and not Path(name).is_file()
        _, errors = outputs.write_reports(
            report, self.paths, lambda: sources.storage(self._options).history(name) if stored else ()
        )
        if errors:
            raise GpuperfError("\n".join(errors))


class CompareCommand:
    def __init__(self, options: argparse.Namespace) -> None:
        """Checks the options, before any time is spent."""
        self.gate = GateOptions(options)
        self._verbose: bool = options.verbose
        self._json: Path | None = options.json
        self._outputs = Outputs(options, self._json)
        self._annotate = annotations.wanted(sources.value(options, "annotations"))

    def finish(self, report: Report, history: str | None, selected_some: bool = False) -> int:
        """Print and write the report, and return the exit status. `history` names a baseline whose past to plot."""
        print(summary(report, self._verbose))
        for result in report.results:
            if result.fails:
                print("\n" + failure_message(result, report.old(result), None))
        print("", *closing_lines(report), sep="\n")
        for test, reason in report.failed_tests.items():
            print(wrapped(f"FAILED {test}: {reason}"))
        for problem in report.problems:
            print(wrapped(f"ERROR: {problem}"), file=sys.stderr)
        if self._annotate and report.fails:
            root = find_project(Path.cwd()).root or Path.cwd()
            print(*annotations.annotations(report, lambda test: annotations.find_in_source(root, test)), sep="\n")
        if self._json:
            files.write_atomically(self._json, format.encode(document(report, selected_some)))
        self._outputs.write(report, history)
        return FAILED if report.fails else OK
