"""What `compare`, `ab` and `report` share: going from two sets of benchmarks to verdicts, files and an exit status."""

import argparse
import dataclasses
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.cli import FAILED, OK, sources
from pytest_gpuperf.gate import run_checks, speedups
from pytest_gpuperf.gate.evaluate import Allowances, Report, document, evaluate, recorded
from pytest_gpuperf.gate.gate import DEFAULT_FAIL_ON, Gate, parse_fail_on
from pytest_gpuperf.gate.renames import Renames
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import parse_percent
from pytest_gpuperf.report import annotations, outputs
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.summary import closing_lines, summary
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store import files, format
from pytest_gpuperf.store.project import find_project
from pytest_gpuperf.store.storage import is_name

_GONE = ("only ", "it no longer exists")


def declare_gate(parser: argparse.ArgumentParser) -> None:
    declare_judging(parser)
    parser.add_argument("--json", metavar="PATH", type=Path, help="write the results with their verdicts")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every warning, also for benchmarks that pass"
    )
    declare_reports(parser)
    parser.add_argument(
        "--annotations",
        choices=annotations.WHEN,
        default="auto",
        help="mark failures for GitHub (default: only in GitHub Actions)",
    )


def declare_judging(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--threshold", metavar="PERCENT", help="the smallest slowdown that counts, unless a test sets its own"
    )
    parser.add_argument("--fail-on", metavar="VERDICTS", help=f"default: {DEFAULT_FAIL_ON}")
    parser.add_argument(
        "--allow",
        metavar="CASES",
        default="",
        help="pass in these cases, although nothing was shown: " + ", ".join(run_checks.ALLOWANCES),
    )


def declare_reports(parser: argparse.ArgumentParser) -> None:
    for kind, text in outputs.KINDS.items():
        parser.add_argument(f"--{kind.replace('_', '-')}", metavar="PATH", type=Path, help=f"write {text}")


class GateOptions:
    def __init__(self, options: argparse.Namespace) -> None:
        try:
            self._threshold = None if options.threshold is None else parse_percent(options.threshold)
        except GpuperfError as error:
            raise GpuperfError(f"--threshold: {error}") from None
        self._fail_on = parse_fail_on(DEFAULT_FAIL_ON if options.fail_on is None else options.fail_on)
        self.allowances = Allowances(run_checks.parse_allowances(options.allow), "--allow")

    def report(self, name: str, old: Sequence[Benchmark], new: format.Document, paired: bool = False) -> Report:
        gate, run = Gate(old, self._fail_on, paired), recorded(new)
        targets = {benchmark.target for benchmark in new.benchmarks}
        reasons = {(each.target, each.id): each.judgements[0].reason for each in run.results if not each.benchmark}

        def why_absent(entry: Benchmark) -> str | None:
            if entry.test in run.failed_tests and (entry.target in targets or not targets):
                return reasons.get(entry.key) or "its test failed"
            return reasons.get(entry.key) or (
                None if new.partial or entry.target not in targets else f"only {name} has it"
            )

        measured = {benchmark.key for benchmark in new.benchmarks}
        absent = [entry for key, entry in gate.entries.items() if key not in measured]
        former = {(result.target, result.renamed_from) for result in run.results}
        gone = [entry for entry in absent if entry.key in former or (why_absent(entry) or "").startswith(_GONE)]
        unknown = defaultdict(list)
        for benchmark in new.benchmarks:
            if gate.entry_for(benchmark) is None:
                unknown[benchmark.test].append(benchmark)
        renames = Renames(gate, unknown, gone)
        for benchmarks in unknown.values():
            renames.match(benchmarks)
        results = [gate.judge(self._with_threshold(benchmark)) for benchmark in gate.one_each(new.benchmarks)]
        failing = speedups.failing(self._fail_on, run_checks.NO_REFERENCE not in self.allowances.names)
        results = speedups.settled(results, new.absences, failing)
        ids, backends = {result.id for result in run.results}, {target.backend for target in targets}
        unused = {str(entry.target) for entry in absent if entry.target.backend not in backends and entry.id not in ids}
        warnings = [f"{name} also has benchmarks for {target}, which were not measured" for target in sorted(unused)]
        run = dataclasses.replace(run, results=results, problems=run.errors, warnings=[] if new.partial else warnings)
        return evaluate(run, name, gate, why_absent, self.allowances)

    def _with_threshold(self, benchmark: Benchmark) -> Benchmark:
        if self._threshold is None or benchmark.policy.own_threshold:
            return benchmark
        return replace(benchmark, policy=replace(benchmark.policy, threshold=self._threshold))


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
        self._annotate = annotations.wanted(options.annotations)

    def finish(self, report: Report, history: str | None, partial: bool = False) -> int:
        """Print and write the report, and return the exit status. `history` names a baseline whose past to plot."""
        print(summary(report.results, verbose=self._verbose, absences=report.absences))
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
            files.write_atomically(self._json, format.encode(document(report, partial)))
        self._outputs.write(report, history)
        return FAILED if report.fails else OK
