"""`gpuperf save FILE NAME`"""

import argparse

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.gate import saving
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.report.text import wrapped


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a result file, or the name of another baseline")
    parser.add_argument("name", help="the baseline to add it to; its other entries stay")
    parser.add_argument("--append", action="store_true", help="add it to that baseline's history only")
    parser.add_argument("--force", action="store_true", help="also store the times of a machine that ran slower")
    sources.declare(parser, "storage")


def run(options: argparse.Namespace) -> int:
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
