"""`gpuperf refresh NAME [--build COMMAND] [-- pytest arguments]`"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.cli import FAILED, OK, sources
from pytest_gpuperf.cli.verdicts import progress
from pytest_gpuperf.gate import saving
from pytest_gpuperf.measure.ab.sides import measure_commit
from pytest_gpuperf.measure.suite import workspace
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.report.text import short_names, table, wrapped
from pytest_gpuperf.store.gpu_entries import by_benchmark, nearest


def declare_refresh(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NAME [options] [-- pytest arguments]"
    parser.add_argument("name", metavar="NAME", help="the baseline, or NAME@REVISION")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="processes to measure in (default: 5)")
    parser.add_argument("--build", metavar="COMMAND", help="a shell command to run first at the top of the checkout")
    parser.add_argument("--force", action="store_true", help="also store the times of a machine that ran slower")
    sources.declare(parser, "storage")
    parser.set_defaults(pytest_args=())


def run_refresh(options: argparse.Namespace) -> int:
    if options.runs < 1:
        raise GpuperfError("--runs must be 1 or more")
    storage, (name, at, _) = sources.storage(options), options.name.partition("@")
    stored = by_benchmark(storage.require(options.name).benchmarks)
    storage.check_writable(name)
    commits = defaultdict(list)
    for *_, latest in stored.values():
        if latest.environment.commit and not latest.environment.dirty:
            commits[latest.environment.commit].append(latest)
    if not commits:
        raise GpuperfError(
            f"nothing in {name} was saved from a clean checkout, so its code cannot be found again. "
            f"Check that code out yourself, and run: pytest --gpuperf-save {name}"
        )
    fresh, problems = list[Benchmark](), []
    for commit, entries in commits.items():
        with workspace(progress()) as space:
            suite = measure_commit(commit, Path.cwd(), options.pytest_args, options.build, space, options.runs)
        problems += suite.problems()
        own = {entry.key for entry in entries}
        # A model that the baseline lacks is added. An entry from another commit waits for that one's turn.
        found = [new for new in _as_stored(suite.benchmarks(), entries) if new.key in own or new.key not in stored]
        olds = [nearest(stored.get(new.key, ()), new) for new in found]
        found = [_after(old, new) for old, new in zip(olds, found, strict=True)]
        if found:
            measured = Document(kind="results", partial=True, benchmarks=tuple(found))
            saved = saving.save(storage, name, measured, append=bool(at), force=options.force)
            print(_changes(found, olds))
            for line in (f"Measured commit {commit[:10]} again", *saved.lines("gpuperf refresh")):
                print(wrapped(line))
        fresh += found
    if not fresh:
        raise GpuperfError(
            "\n".join([f"none of the benchmarks of {name} was measured, so it was not changed", *problems])
        )
    targets, done = {new.target for new in fresh}, {new.key for new in fresh}
    if left := [key[1] for key in stored if key[0] in targets and key not in done]:
        print(wrapped(f"Left as they were, since they were not measured or belong to no commit: {', '.join(left)}"))
    for problem in problems:
        print(wrapped(f"ERROR: {problem}"))
    return FAILED if problems else OK


def _as_stored(measured: Sequence[Benchmark], entries: Sequence[Benchmark]) -> Iterator[Benchmark]:
    """Under the names that they have been given since. What a build changes in the checkout is part of the commit."""
    by_first_id = {entry.original_id or entry.id: entry for entry in entries}
    for new in measured:
        if old := by_first_id.get(new.id) or by_first_id.get(new.numbered_id):
            environment = replace(new.environment, commit=old.environment.commit, dirty=False)
            yield replace(new, id=old.id, test=old.test, original_id=old.original_id, environment=environment)


def _after(old: Benchmark | None, new: Benchmark) -> Benchmark:
    return replace(new, refreshed_from_s=(*old.refreshed_from_s, old.median_s)) if old and old.runs else new


def _changes(news: Sequence[Benchmark], olds: Sequence[Benchmark | None]) -> str:
    names, rows = short_names(new.id for new in news), []
    for old, new in zip(olds, news, strict=True):
        before_s, after_s = (each.median_s if each and each.runs else None for each in (old, new))
        change = after_s / before_s - 1 if before_s and after_s else None
        rows.append((names[new.id], str(new.target), *map(units.duration, (before_s, after_s)), units.change(change)))
    return table(("benchmark", "device", "before", "now", "change"), rows, "llrrr")
