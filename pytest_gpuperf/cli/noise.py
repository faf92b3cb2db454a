"""`gpuperf noise [-- pytest arguments]`"""

import argparse
from collections import defaultdict
from pathlib import Path

from pytest_gpuperf import stats
from pytest_gpuperf.cli import FAILED, OK
from pytest_gpuperf.cli.verdicts import progress
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.measure.suite import Suite, workspace
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import short_names, table, wrapped
from pytest_gpuperf.report.view import heading

SUGGESTED_THRESHOLDS = (0.005, 0.01, 0.02)  # Round figures, since a few runs show the noise only roughly.


def declare_noise(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--runs N] [-- pytest arguments]"
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="processes to measure in (default: 5)")
    parser.set_defaults(pytest_args=())


def run_noise(options: argparse.Namespace) -> int:
    if options.runs < 2:
        raise GpuperfError("noise between processes needs --runs of 2 or more")
    with workspace(progress()) as space:
        suite = Suite("the suite", Path.cwd(), options.pytest_args, space)
        for number in range(1, options.runs + 1):
            suite.measure(number, options.runs)
    benchmarks = [benchmark for benchmark in suite.benchmarks() if benchmark.runs]
    if not benchmarks and not suite.problems():
        raise GpuperfError("every kernel was only compiled, so there are no timings and no noise to measure")
    for target in sorted({benchmark.target for benchmark in benchmarks}):
        _print_noise([benchmark for benchmark in benchmarks if benchmark.target == target])
    print(
        wrapped(
            f"Spread is between the launches of one run, and noise is between {options.runs} runs. 'Can hold' is the "
            "smallest threshold at which unchanged code nearly always passes at once and a larger slowdown can be "
            "proved, given a baseline of as many runs. Under it, expect confirmations and inconclusive verdicts."
        )
    )
    for problem in suite.problems():
        print(wrapped(f"ERROR: {problem}"))
    return FAILED if suite.problems() else OK


def _print_noise(benchmarks: list[Benchmark]) -> None:
    suite = stats.suite_noise({benchmark.id: observations(benchmark.runs) for benchmark in benchmarks})
    names, rows, tighter = short_names(benchmark.id for benchmark in benchmarks), [], defaultdict(list)
    for benchmark in benchmarks:
        found, threshold = stats.resolution(observations(benchmark.runs), suite), benchmark.policy.threshold
        figures = map(units.percent, (benchmark.spread, found.noise, found.threshold, threshold))
        holds = "yes" if found.threshold <= threshold else "no"
        rows.append((names[benchmark.id], units.duration(benchmark.median_s), *figures, holds))
        if steps := [step for step in SUGGESTED_THRESHOLDS if found.threshold <= step < threshold]:
            tighter[min(steps)].append(names[benchmark.id])
    print(heading(benchmarks[0].target))
    print(table(("benchmark", "time", "spread", "noise", "can hold", "threshold", "holds"), rows, "lrrrrrl"), "\n")
    for step, steady in sorted(tighter.items()):
        print(f'These can hold a tighter threshold, with @pytest.mark.gpuperf(threshold="{100 * step:g}%"):')
        print(*(f"  {name}" for name in steady), "", sep="\n")
