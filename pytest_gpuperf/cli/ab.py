"""`gpuperf ab OTHER [-- pytest arguments]`"""

import argparse
from pathlib import Path

from pytest_gpuperf.cli.verdicts import CompareCommand, declare_gate
from pytest_gpuperf.gate.run_checks import RunProblem
from pytest_gpuperf.measure.ab.sides import prepare_sides
from pytest_gpuperf.measure.suite_runs import scratch_folder
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store.format import Document


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OTHER [options] [-- pytest arguments]"
    parser.add_argument(
        "other",
        metavar="OTHER",
        help="a git revision (main... is the merge base), a folder, or another Python interpreter",
    )
    parser.add_argument("--pairs", type=int, default=6, metavar="N", help="processes for each side (default: 6)")
    parser.add_argument("--build", metavar="COMMAND", help="a shell command to run first at the top of each side")
    declare_gate(parser)
    parser.set_defaults(pytest_args=())


def run(options: argparse.Namespace) -> int:
    command = CompareCommand(options)
    if options.pairs < 2:
        raise GpuperfError("--pairs must be 2 or more, so that the noise can be estimated")
    with scratch_folder() as scratch:
        sides = prepare_sides(options.other, Path.cwd(), options.pytest_args, options.build, scratch)
        for pair in range(options.pairs):
            # Taking turns to go first cancels a steady drift, and any advantage in following the other.
            for series in (sides.new, sides.old) if pair % 2 else (sides.old, sides.new):
                series.measure(options.pairs)
            if pair == 0:
                checked, warnings = sides.verify_imports()
                print(wrapped(checked), end="\n\n", flush=True)
    old, new = sides.old, sides.new
    measured = Document(kind="results", benchmarks=tuple(new.benchmarks()), absences=new.absences())
    report = command.gate.report(old.name, old.benchmarks(), measured, paired=True)
    unmeasured = old.unmeasured({benchmark.test for benchmark in measured.benchmarks})
    report = report.adding(new.problems(), [*warnings, *(each for each in old.problems() if each not in unmeasured)])
    problems = [RunProblem(f"{reason}. So it was not compared", "no-baseline") for reason in unmeasured]
    return command.finish(command.gate.allowances.apply(report, problems), None)
