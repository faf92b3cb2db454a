"""`gpuperf merge SHARD... -o OUT`"""

import argparse
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.gate.evaluate import document, recorded
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.summary import tally
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store import files, format, overwriting, shards


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", metavar="SHARD", help="a file that pytest --gpuperf-json wrote")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", type=Path, help="the result file to write")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="the shards are only part of the suite: do not report the rest as missing",
    )
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    overwriting.check_result_path(options.output)
    merged = shards.merge([(name, sources.load(name, options)) for name in options.shards], options.partial)
    if any(benchmark.policy.min_speedup for benchmark in merged.benchmarks):  # its reference may be in another shard
        merged = replace(merged, verdicts=document(recorded(merged), options.partial).verdicts)
    files.write_atomically(options.output, format.encode(merged))
    verdicts = f": {tally(merged.verdicts)}" if merged.verdicts else ""
    what = f"{counted(len(merged.benchmarks), 'benchmark')} from {counted(len(options.shards), 'shard')}"
    print(wrapped(f"Wrote {what} to {options.output}{verdicts}"))
    return OK
