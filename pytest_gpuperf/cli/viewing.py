"""The commands that show what is stored: `list`, `show` and `history`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from itertools import groupby

import msgspec

from pytest_gpuperf.cli import BAD_INPUT, OK, sources
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.contents import details, overview, unmeasured
from pytest_gpuperf.report.history import BLOCKS, PLAIN, history_tables, pasts
from pytest_gpuperf.report.text import printable, table, wrapped
from pytest_gpuperf.store.gpu_entries import by_benchmark, oldest_first
from pytest_gpuperf.store.storage import check_name


def declare_list(parser: argparse.ArgumentParser) -> None:
    sources.declare(parser, "storage")


def run_list(options: argparse.Namespace) -> int:
    storage, rows, status = sources.storage(options), [], OK
    for name in storage.names():
        try:
            benchmarks = sorted(storage.require(name).benchmarks, key=lambda benchmark: benchmark.key)
        except GpuperfError as error:  # one damaged file does not hide the others
            print(printable(f"gpuperf list: {error}"), file=sys.stderr)
            status = BAD_INPUT
            continue
        for target, found in groupby(benchmarks, key=lambda benchmark: benchmark.target):
            saved = by_benchmark(found).values()
            latest = oldest_first(entries[-1] for entries in saved)[-1].environment
            gpus = len({entry.environment.card for entries in saved for entry in entries} - {None})
            device = f"{target} ({gpus} GPUs)" if gpus > 1 else str(target)
            rows.append((name, device, str(len(saved)), latest.measured_at[:10], (latest.commit or "n/a")[:8]))
        if not benchmarks:
            rows.append((name, "", "0", "", ""))
    if rows:
        print(table(("name", "device", "entries", "saved", "commit"), rows, "llrll", wrap=1))
    elif status == OK:
        print(printable(f"There are no baselines in {storage.where()}. Save one: pytest --gpuperf-save baseline"))
    return status


def declare_show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", default="baseline", help="a name or a path (default: %(default)s)")
    parser.add_argument("pattern", nargs="?", help="show all that is known of the benchmarks whose id contains this")
    sources.declare(parser, "storage")


def run_show(options: argparse.Namespace) -> int:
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


def declare_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="baseline", help="the baseline (default: %(default)s)")
    parser.add_argument("pattern", nargs="?", default="", help="only the benchmarks whose id contains this")
    parser.add_argument("--json", action="store_true", help="print each series with its points, steps and drift")
    sources.declare(parser, "storage")


def run_history(options: argparse.Namespace) -> int:
    storage, name = sources.storage(options), check_name(options.name)
    if not (entries := storage.history(name)):
        raise GpuperfError(
            f"{name} has no history in {storage.where()}. Record a commit with: pytest --gpuperf-append {name}"
        )
    if not (chosen := [entry for entry in entries if options.pattern.casefold() in entry.id.casefold()]):
        raise GpuperfError(f"no id in the history of {name} contains {options.pattern!r}")
    if options.json:
        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(trends(chosen))) + b"\n")
        return OK
    found = pasts(chosen)
    print(history_tables(found, BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else PLAIN))
    if not any(past.moves() for past in found.values()):
        print("\n" + wrapped("No step or drift was found. A step shows once there are two points on each side of it."))
    return OK
