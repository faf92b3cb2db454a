"""`gpuperf compare A [B]`"""

import argparse
import dataclasses

from msgspec.structs import replace

from pytest_gpuperf.cli import sources
from pytest_gpuperf.cli.verdicts import CompareCommand, declare_gate
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import FORMAT
from pytest_gpuperf.store.importers.runs import levelled


def declare_compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="A", help="the baseline's name or path; without B, results whose min_speedup is checked"
    )
    parser.add_argument("new", metavar="B", nargs="?", help="the results to compare with A: a name or a path")
    declare_gate(parser)
    sources.declare(parser, "storage")


def run_compare(options: argparse.Namespace) -> int:
    command = CompareCommand(options)
    if options.new is None:
        return _without_baseline(command, options)
    baseline, candidate = (sources.resolve(source, options) for source in (options.old, options.new))
    old, new = baseline.document, candidate.document
    tools = [tool_of(side.benchmarks) or FORMAT for side in (old, new) if side.benchmarks]
    if len(set(tools)) > 1:
        raise GpuperfError(
            f"{options.old} is from {tools[0]} and {options.new} from {tools[1]}. They time in different ways, "
            "so a difference would not be the code's. Measure both sides with one tool"
        )
    if tool_of(old.benchmarks):  # such a file lists every entry that failed, also those that never had a time
        timed = {benchmark.test for benchmark in old.benchmarks}
        new = replace(new, failed_tests={test: why for test, why in new.failed_tests.items() if test in timed})
    before, after = levelled(old.benchmarks, new.benchmarks), levelled(new.benchmarks, old.benchmarks)
    report = command.gate.report(baseline.description, before, replace(new, benchmarks=tuple(after)))
    return command.finish(report.adding(warnings=[*baseline.warnings, *candidate.warnings]), options.old, new.partial)


def _without_baseline(command: CompareCommand, options: argparse.Namespace) -> int:
    results = sources.load(options.old, options)
    if results.kind != "results" or not any(benchmark.policy.min_speedup for benchmark in results.benchmarks):
        raise GpuperfError(f"{options.old} is no result file with a min_speedup, so give both sides: compare A B")
    report = command.gate.report("a baseline", (), results)
    return command.finish(dataclasses.replace(report, baseline=None), None, results.partial)
