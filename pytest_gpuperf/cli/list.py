"""`gpuperf list`"""

import argparse
import sys
from itertools import groupby

from pytest_gpuperf.cli import BAD_INPUT, OK, sources
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable, table
from pytest_gpuperf.store.gpu_entries import by_benchmark, oldest_first


def declare(parser: argparse.ArgumentParser) -> None:
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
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
