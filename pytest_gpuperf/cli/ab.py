"""`gpuperf ab OTHER [-- pytest arguments]`"""

import argparse
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.cli import INTERRUPTED
from pytest_gpuperf.cli.verdicts import CompareCommand, declare_gate, progress
from pytest_gpuperf.gate.fails import RunProblem
from pytest_gpuperf.measure.ab.sides import Sides, prepare_sides
from pytest_gpuperf.measure.suite import workspace
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import wrapped


def declare_ab(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OTHER [options] [-- pytest arguments]"
    parser.add_argument(
        "other",
        metavar="OTHER",
        help="a git revision (main... is the merge base), a folder, or another Python interpreter",
    )
    parser.add_argument(
        "--pairs", type=int, default=6, metavar="N", help="processes for each side, if anything is timed (default: 6)"
    )
    parser.add_argument("--build", metavar="COMMAND", help="a shell command to run first at the top of each side")
    declare_gate(parser)
    parser.set_defaults(pytest_args=())


def run_ab(options: argparse.Namespace) -> int:
    command = CompareCommand(options)
    if options.pairs < 2:
        raise GpuperfError("--pairs must be 2 or more, so that the noise can be estimated")
    with workspace(progress()) as space:
        sides = prepare_sides(options.other, Path.cwd(), options.pytest_args, options.build, space)
        warnings = _measure_in_turns(sides, options.pairs)
        old, new = sides.old.series.document(), sides.new.series
        gate = command.gate.gate(old.benchmarks, paired=True)
        selection = new.selection(sides.new.collected, gate.entries)
        report = command.gate.evaluated(new.document(), gate, sides.old.name, selection)
        interrupted = sides.old.series.interrupted or new.interrupted
        if new.overrules and not interrupted:
            new.ask_hook([result for result in report.results if result.benchmark])
            report = command.gate.evaluated(new.document(), gate, sides.old.name, selection)
    compared = {benchmark.test for benchmark in old.benchmarks if not benchmark.test_failed}
    measured = {result.benchmark.test for result in report.results if result.benchmark}
    problems = []
    for absence in old.absences:
        text = f"on {sides.old.name}, {absence.test} was not measured, since {absence.reason}"
        if absence.test in measured - compared and absence.kind in ("failed", "skipped"):
            problems.append(RunProblem(f"{text}. So it was not compared", "no-baseline"))
        elif absence.test in old.failed_tests:
            warnings.append(text)
    report = report.adding([f"on {sides.old.name}, {error}" for error in old.errors], warnings)
    status = command.finish(command.gate.allowances.apply(report, problems), None)
    return INTERRUPTED if interrupted else status


def _measure_in_turns(sides: Sides, pairs: int) -> list[str]:
    """Measure both sides, and return the warnings on their imports. Ctrl-C after the first pair keeps the runs."""
    sides.old.measure(1, pairs)
    sides.new.series.expect([benchmark for benchmark in sides.old.benchmarks() if not benchmark.runs])
    sides.new.measure(1, pairs)
    checked, warnings = sides.verify_imports()
    print(wrapped(checked), end="\n\n", flush=True)
    with suppress(KeyboardInterrupt):
        for number in range(2, pairs + 1):
            # Taking turns to go first cancels a steady drift, and any advantage in following the other.
            for suite in (sides.old, sides.new) if number % 2 else (sides.new, sides.old):
                suite.measure(number, pairs)
    return warnings
