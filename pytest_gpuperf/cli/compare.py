"""`gpuperf compare A [B]`"""

import argparse
import dataclasses

from pytest_gpuperf.cli import sources
from pytest_gpuperf.cli.verdicts import CompareCommand, declare_gate
from pytest_gpuperf.records.errors import GpuperfError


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
    return command.finish(command.gate.compared(baseline, candidate), options.old, candidate.document.partial)


def _without_baseline(command: CompareCommand, options: argparse.Namespace) -> int:
    results = sources.load(options.old, options)
    if results.kind != "results" or not any(benchmark.policy.min_speedup for benchmark in results.benchmarks):
        raise GpuperfError(f"{options.old} is no result file with a min_speedup, so give both sides: compare A B")
    report = command.gate.report("a baseline", (), results)
    return command.finish(dataclasses.replace(report, baseline=None), None, results.partial)
