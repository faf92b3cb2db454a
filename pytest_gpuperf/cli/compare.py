"""`gpuperf compare A B`"""

import argparse

from msgspec.structs import replace

from pytest_gpuperf.cli import sources
from pytest_gpuperf.cli.verdicts import CompareCommand, declare_gate
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.store.format import FORMAT
from pytest_gpuperf.store.importers.runs import levelled


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="A", help="the baseline: a name, or the path of a file")
    parser.add_argument("new", metavar="B", help="what to judge against it")
    declare_gate(parser)
    sources.declare_storage(parser)


def run(options: argparse.Namespace) -> int:
    command = CompareCommand(options)
    baseline, candidate = (sources.resolve(source, options) for source in (options.old, options.new))
    old, new = baseline.document, candidate.document
    tools = [tool_of(side.benchmarks) or FORMAT for side in (old, new) if side.benchmarks]
    if len(set(tools)) > 1:
        raise GpuperfError(
            f"{options.old} is from {tools[0]} and {options.new} from {tools[1]}. They time in different ways, "
            "so a difference would not be the code's. Measure both sides with one tool"
        )
    before, after = levelled(old.benchmarks, new.benchmarks), levelled(new.benchmarks, old.benchmarks)
    report = command.gate.report(baseline.description, before, replace(new, benchmarks=tuple(after)))
    return command.finish(report.adding(warnings=[*baseline.warnings, *candidate.warnings]), options.old, new.partial)
