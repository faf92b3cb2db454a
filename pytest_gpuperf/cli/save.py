"""`gpuperf save FILE NAME`"""

import argparse

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store.storage import dirty_save_note


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a result file, or the name of another baseline")
    parser.add_argument("name", help="the baseline to add it to; its other entries stay")
    parser.add_argument("--append", action="store_true", help="add it to that baseline's history only")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
    document = sources.load(options.source, options)
    benchmarks = document.benchmarks
    if tool := tool_of(benchmarks):
        raise GpuperfError(
            f"{options.source} holds results of {tool}, which cannot be compared with gpuperf's. "
            f"Measure a baseline with: pytest --gpuperf-save {options.name}"
        )
    sound = [benchmark for benchmark in benchmarks if not benchmark.test_failed]
    if not sound:
        raise GpuperfError(f"{options.source} has no benchmark whose test passed")
    storage = sources.storage(options)
    if options.append:
        storage.append(options.name, sound, document.partial or len(sound) < len(benchmarks))
    else:
        storage.update(options.name, sound)
    place = "the history of " * options.append + storage.where(options.name)
    failed = f"; left out {len(benchmarks) - len(sound)} of failed tests" if len(sound) < len(benchmarks) else ""
    print(f"Saved {counted(len(sound), 'benchmark')} to {place}{failed}")
    for note in dirty_save_note(options.name, sound):
        print(wrapped(note))
    return OK
