"""`gpuperf noise [-- pytest arguments]`"""

import argparse
from pathlib import Path

from pytest_gpuperf import stats
from pytest_gpuperf.cli import FAILED, OK
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.measure.suite_runs import SuiteRuns, scratch_folder
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.summary import heading
from pytest_gpuperf.report.text import short_names, table, wrapped


def declare(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--runs N] [-- pytest arguments]"
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="processes to measure in (default: 5)")
    parser.set_defaults(pytest_args=())


def run(options: argparse.Namespace) -> int:
    if options.runs < 2:
        raise GpuperfError("noise between processes needs --runs of 2 or more")
    with scratch_folder() as scratch:
        series = SuiteRuns("the suite", Path.cwd(), options.pytest_args, scratch)
        for _ in range(options.runs):
            series.measure(options.runs)
    benchmarks = [benchmark for benchmark in series.benchmarks() if benchmark.runs]
    if not benchmarks and not series.problems():
        raise GpuperfError("every kernel was only compiled, so there are no timings to take the noise of")
    for target in sorted({benchmark.target for benchmark in benchmarks}):
        found = [benchmark for benchmark in benchmarks if benchmark.target == target]
        suite = stats.suite_noise({benchmark.id: observations(benchmark.runs) for benchmark in found})
        names, rows = short_names(benchmark.id for benchmark in found), []
        for benchmark in found:
            resolution = stats.resolution(observations(benchmark.runs), suite)
            figures = (benchmark.spread, resolution.noise, resolution.threshold, benchmark.policy.threshold)
            holds = "yes" if resolution.threshold <= benchmark.policy.threshold else "no"
            rows.append((names[benchmark.id], units.duration(benchmark.median_s), *map(units.percent, figures), holds))
        print(heading(target))
        print(table(("benchmark", "time", "spread", "noise", "can hold", "threshold", "holds"), rows, "lrrrrrl"), "\n")
    print(
        wrapped(
            f"Spread is between launches, and noise between {options.runs} processes. 'Can hold' is the smallest "
            "threshold that such noise allows with as many runs a side; under it, expect inconclusive verdicts."
        )
    )
    for problem in series.problems():
        print(wrapped(f"ERROR: {problem}"))
    return FAILED if series.problems() else OK
