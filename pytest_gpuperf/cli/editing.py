"""The commands that change what is stored: `save`, `prune` and `rename`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from msgspec.structs import replace

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.gate import saving
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.text import printable, wrapped
from pytest_gpuperf.store.gpu_entries import oldest_first, slot
from pytest_gpuperf.store.storage import check_name


def declare_save(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a result file, or the name of another baseline")
    parser.add_argument("name", help="the baseline to add it to; its other entries stay")
    parser.add_argument("--append", action="store_true", help="add it to that baseline's history only")
    parser.add_argument("--force", action="store_true", help="also store the times of a machine that ran slower")
    sources.declare(parser, "storage")


def run_save(options: argparse.Namespace) -> int:
    document = sources.load(options.source, options)
    if tool := tool_of(document.benchmarks):
        raise GpuperfError(
            f"{options.source} holds results of {tool}, which cannot be compared with gpuperf's. "
            f"Measure a baseline with: pytest --gpuperf-save {options.name}"
        )
    saved = saving.save(sources.storage(options), options.name, document, append=options.append, force=options.force)
    for line in saved.lines("gpuperf save"):
        print(wrapped(line))
    return OK


def declare_prune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the baseline")
    parser.add_argument("pattern", nargs="?", default="", help="remove the entries whose id contains this")
    parser.add_argument("--device", default="", metavar="TEXT", help="only those whose device or tag contains this")
    parser.add_argument("--gpu", metavar="ID", help="only those of this GPU, as `gpuperf show` names it")
    parser.add_argument("--dry-run", action="store_true", help="list them, and change nothing")
    sources.declare(parser, "storage")


def run_prune(options: argparse.Namespace) -> int:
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


@dataclass(frozen=True)
class Renaming:
    """What a new name for a benchmark, a test, a file or a folder does to a stored entry."""

    old: str
    new: str

    def __call__(self, entry: Benchmark) -> Benchmark:
        if (name := self._moved(entry.id)) is not None:
            first = entry.original_id or entry.id
            return replace(entry, id=name, test=_test_of(name, entry), original_id=None if first == name else first)
        if (
            not entry.id.startswith(entry.test)
            and (test := self._moved(entry.test))
            and TestId.parse(test).in_python_file
        ):
            return replace(entry, test=test)  # its id is its own, and stays
        return entry

    def _moved(self, name: str) -> str | None:
        """A test that gains a parameter or a measurement's name takes nothing else along."""
        extended = self.new.startswith((f"{self.old}[", f"{self.old}::"))
        if name == self.old or (name.startswith((f"{self.old}[", f"{self.old}::", f"{self.old}/")) and not extended):
            return self.new + name.removeprefix(self.old)
        return None


def declare_rename(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", metavar="OLD", help="a benchmark's id; or a test, file or folder, to rename every benchmark in it"
    )
    parser.add_argument("new", metavar="NEW", help="what it is called now")
    parser.add_argument("--baseline", metavar="NAME", help="only in this one (default: in every stored baseline)")
    parser.add_argument("--dry-run", action="store_true", help="list what would be renamed, and change nothing")
    sources.declare(parser, "storage")


def run_rename(options: argparse.Namespace) -> int:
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


def _test_of(name: str, entry: Benchmark) -> str:
    """Return the test that measures the benchmark of this new id."""
    measurement = entry.id.removeprefix(entry.test) if entry.id.startswith(entry.test) else ""
    if measurement and name.endswith(measurement) and TestId.parse(name.removesuffix(measurement)).in_python_file:
        return name.removesuffix(measurement)
    parts = TestId.parse(name)
    start = name.find("[", len(parts.file) if parts.in_python_file else 0)
    case = "" if start < 0 else name[start : name.rfind("]") + 1]  # a measurement's name may follow it
    if not parts.in_python_file:  # the test's own id, which stands for its file and function
        return TestId.parse(entry.test).function + case
    if case:
        return parts.function + case
    classes = len(list(takewhile(lambda part: part[:1].isupper(), parts.names)))
    return str(TestId(parts.file, parts.names[: classes + 1]))
