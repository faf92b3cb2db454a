"""`gpuperf show SOURCE [PATTERN]`"""

import argparse
from collections.abc import Callable, Sequence

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.contents import details, overview, unmeasured
from pytest_gpuperf.report.text import wrapped


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", default="baseline", help="a name or a path (default: %(default)s)")
    parser.add_argument("pattern", nargs="?", help="show all that is known of the benchmarks whose id contains this")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    source = sources.resolve(options.source, options)
    document, benchmarks = source.document, source.document.benchmarks
    if source.description != options.source:
        print(*map(wrapped, (source.description, *source.warnings)), "", sep="\n")
    if options.pattern is None:
        print(_by_gpu(benchmarks, lambda entries: overview(entries, document.absences)) or "It holds no benchmarks.")
        if absent := unmeasured(document.verdicts):
            print(f"\n{absent}")
        return OK
    found = [benchmark for benchmark in benchmarks if options.pattern.casefold() in benchmark.id.casefold()]
    if not found:
        raise GpuperfError(f"no id in {options.source} contains {options.pattern!r}")
    print(_by_gpu(found, lambda entries: "\n\n".join(map(details, entries))))
    return OK


def _by_gpu(entries: Sequence[Benchmark], render: Callable[[Sequence[Benchmark]], str]) -> str:
    """GPUs are told apart only where a benchmark has entries from several."""
    if len({entry.key for entry in entries}) == len(entries):
        return render(entries)
    gpus = dict.fromkeys(entry.environment.card for entry in entries)
    return "\n\n".join(
        f"{wrapped(f'GPU {gpu or UNKNOWN}')}\n{render([each for each in entries if each.environment.card == gpu])}"
        for gpu in gpus
    )
