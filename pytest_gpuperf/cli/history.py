"""`gpuperf history [NAME] [PATTERN] [--json]`"""

import argparse
import sys

import msgspec

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.report.trends import BLOCKS, PLAIN, trend_tables
from pytest_gpuperf.store.storage import check_name


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="baseline", help="the baseline (default: %(default)s)")
    parser.add_argument("pattern", nargs="?", default="", help="only the benchmarks whose id contains this")
    parser.add_argument("--json", action="store_true", help="print each series with its points, steps and drift")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    storage, name = sources.storage(options), check_name(options.name)
    if not (entries := storage.history(name)):
        raise GpuperfError(
            f"{name} has no history in {storage.where()}. Record a commit with: pytest --gpuperf-append {name}"
        )
    if not (chosen := [entry for entry in entries if options.pattern.casefold() in entry.id.casefold()]):
        raise GpuperfError(f"no id in the history of {name} contains {options.pattern!r}")
    found = trends(chosen)
    if options.json:
        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
        return OK
    if not found:
        print("Those kernels were only compiled, so there are no times to show.")
        return OK
    print(trend_tables(found, BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else PLAIN))
    if not any(trend.steps or trend.drift for trend in found):
        print("\n" + wrapped("No step or drift was found. A step shows once there are two points on each side of it."))
    return OK
