"""`gpuperf report RESULTS [--baseline NAME] --html PATH ...`"""

import argparse
from pathlib import Path

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.cli.verdicts import JUDGING, GateOptions, Outputs
from pytest_gpuperf.gate.evaluate import Report, recorded
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.outputs import KINDS
from pytest_gpuperf.store import files


def declare_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="the path of a result file, or the name of a baseline")
    parser.add_argument(
        "--baseline", metavar="NAME", help="judge against this name or file (default: the verdicts in RESULTS)"
    )
    sources.declare(parser, *KINDS)
    parser.add_argument("--plots", metavar="DIR", type=Path, help="write the charts of parametrised tests as SVG files")
    sources.declare(parser.add_argument_group("with --baseline"), *JUDGING)
    sources.declare(parser, "storage")


def run_report(options: argparse.Namespace) -> int:
    """Exits 0 whatever the verdicts: `gpuperf compare` is the gate."""
    gate, outputs = GateOptions(options), Outputs(options)
    if not outputs.paths and not options.plots:
        raise GpuperfError("say what to write: --html, --markdown, --csv, --action-json or --plots, each with a path")
    if not options.baseline and (options.threshold or options.fail_on or options.allow):
        raise GpuperfError("--threshold, --fail-on and --allow change verdicts, for which --baseline is needed")
    results = sources.resolve(options.results, options)
    if options.baseline:
        report = gate.compared(sources.resolve(options.baseline, options), results)
    else:
        report = recorded(results.document)
    outputs.write(report, options.baseline or options.results)
    if options.plots:
        _write_plots(report, options.plots)
    return OK


def _write_plots(report: Report, folder: Path) -> None:
    from pytest_gpuperf.report.chart_files import chart_files  # Jinja2 is slow to import

    if not (found := chart_files(report)):
        raise GpuperfError("there is nothing to plot: no timed test is parametrised by a size or by implementation")
    for name, text in found.items():
        files.write_atomically(folder / name, text.encode())
        print(f"Wrote {folder / name}")
