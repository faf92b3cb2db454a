"""Finds the storage and the files that a command's arguments name."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.document import Document
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store import importers
from pytest_gpuperf.store.gpu_entries import Changed
from pytest_gpuperf.store.project import find_project
from pytest_gpuperf.store.storage import Baseline, Storage, is_name, open_storage


def declare_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage",
        "--gpuperf-storage",
        metavar="DIR|URL",
        help="where baselines are kept (default: where pytest keeps them)",
    )


def storage(options: argparse.Namespace) -> Storage:
    here = Path.cwd()
    project = find_project(here)
    default = project.default_storage(here, here)
    if options.storage:
        return open_storage(str(options.storage), here, default, _change_test)
    return open_storage(project.settings.get("gpuperf_storage"), project.root or here, default, _change_test)


def _change_test(stored: Sequence[Benchmark]) -> Changed:
    from pytest_gpuperf.gate.gate import change_test  # slow to import, and needed only with several GPUs

    return change_test(stored)


def load(source: str, options: argparse.Namespace) -> Document:
    return resolve(source, options).document


def resolve(source: str, options: argparse.Namespace) -> Baseline:
    """A stored baseline by its name or as NAME@REVISION, or a file by its path."""
    stored = storage(options)
    is_file = Path(source).is_file()
    _check_not_output(stored.path(source) if is_name(source) and not is_file else Path(source), options)
    if is_name(source) and (document := stored.load(source)):
        if is_file:
            raise GpuperfError(
                f"{source} is both a baseline and a file here: write ./{source} or {stored.where(source)}"
            )
        return Baseline(document, source)
    if is_file or not is_name(source.partition("@")[0]):
        return Baseline(importers.read(Path(source)), source)
    return stored.resolve(source)


def _check_not_output(source: Path, options: argparse.Namespace) -> None:
    """The options that are parsed as paths are a command's outputs."""
    for output in vars(options).values():
        if isinstance(output, Path) and source.is_file() and output.is_file() and output.samefile(source):
            raise GpuperfError(f"{output} is both an input and an output. Choose another path for the output")
