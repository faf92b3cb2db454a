"""`gpuperf prune NAME [PATTERN] [--device TEXT] [--gpu ID]`"""

import argparse

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.store.gpu_entries import slot


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the baseline")
    parser.add_argument("pattern", nargs="?", default="", help="remove the entries whose id contains this")
    parser.add_argument("--device", default="", metavar="TEXT", help="only those whose device or tag contains this")
    parser.add_argument("--gpu", metavar="ID", help="only those of this GPU, as `gpuperf show` names it")
    parser.add_argument("--dry-run", action="store_true", help="list them, and change nothing")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    if not options.pattern and not options.device and not options.gpu:
        raise GpuperfError(
            "say what to remove, with a pattern, --device or --gpu; pytest's --gpuperf-prune finds what is gone"
        )
    storage = sources.storage(options)
    doomed = [
        slot(entry)
        for entry in storage.require(options.name).benchmarks
        if options.pattern.casefold() in entry.id.casefold()
        and options.device.casefold() in str(entry.target).casefold()
        and options.gpu in (None, entry.environment.card)
    ]
    if not doomed:
        raise GpuperfError(f"nothing in {options.name} matches")
    if not options.dry_run:
        storage.update(options.name, remove=set(doomed))
    for target, name, gpu in doomed:
        print(
            printable(f"{'Would remove' if options.dry_run else 'Removed'} {name} ({target}{gpu and f', GPU {gpu}'})")
        )
    return OK
