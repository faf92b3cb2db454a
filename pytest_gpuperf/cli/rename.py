"""`gpuperf rename OLD NEW [--baseline NAME]`"""

import argparse
from collections.abc import Sequence

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.store.gpu_entries import oldest_first
from pytest_gpuperf.store.renaming import Renaming
from pytest_gpuperf.store.storage import check_name


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="OLD", help="a benchmark's id; or a test, file or folder, to rename every benchmark in it"
    )
    parser.add_argument("new", metavar="NEW", help="what it is called now")
    parser.add_argument("--baseline", metavar="NAME", help="only in this one (default: in every stored baseline)")
    parser.add_argument("--dry-run", action="store_true", help="list what would be renamed, and change nothing")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    renaming, storage = _renaming(options.old, options.new), sources.storage(options)
    names = [check_name(options.baseline)] if options.baseline else storage.recorded_names()
    histories = {name: oldest_first(storage.history(name)) for name in names}
    changes = {name: _changes(name, entries, renaming) for name, entries in histories.items()}
    if not any(changes.values()):
        place = storage.where(options.baseline)
        if any(entry.id == renaming.new and entry.original_id for entries in histories.values() for entry in entries):
            print(printable(f"{renaming.new} already has that name in {place}"))
            return OK
        raise GpuperfError(f"nothing in {place} is called {renaming.old}. `gpuperf show NAME PATTERN` prints whole ids")
    for name, found in changes.items():
        if found:
            if not options.dry_run:
                storage.rewrite(name, renaming)
            verb = "Would rename" if options.dry_run else "Renamed"
            print(f"{verb} {counted(len(found), 'benchmark')} in {name} and its history:")
            print(*(printable(f"  {before} -> {after}") for before, after in found), sep="\n")
    return OK


def _renaming(*given: str) -> Renaming:
    old, new = (name.removeprefix("./").rstrip("/") for name in given)
    if not old or not new or old == new:
        raise GpuperfError("give the old name and then a different new one")
    if old.endswith(".py") != new.endswith(".py"):
        raise GpuperfError(f"only one of {old} and {new} is a file. Give two files, or two tests or ids")
    return Renaming(old, new)


def _changes(name: str, history: Sequence[Benchmark], renaming: Renaming) -> list[tuple[str, str]]:
    """Refuses to join the histories of two benchmarks that existed at the same time."""
    pairs = [(entry, renaming(entry)) for entry in history]
    first_seen = {old.key: old.environment.measured_at for old, new in reversed(pairs) if old.id == new.id}
    for old, new in pairs:
        if old.id != new.id and new.key in first_seen and first_seen[new.key] <= old.environment.measured_at:
            raise GpuperfError(
                f"{name} already had {new.id} when {old.id} was last measured, so they are two benchmarks. "
                "Nothing was renamed"
            )
    return sorted({(old.test, new.test) if old.id == new.id else (old.id, new.id) for old, new in pairs if old != new})
