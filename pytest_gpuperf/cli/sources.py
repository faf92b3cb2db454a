"""The arguments that commands share: the plugin's options, the storage, and the baselines or files that they name."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_gpuperf.options import OPTIONS, OUTPUTS
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.store import files, importers
from pytest_gpuperf.store.gpu_entries import Changed
from pytest_gpuperf.store.project import find_project
from pytest_gpuperf.store.storage import Baseline, Storage, is_name, open_storage


def declare(parser: argparse._ActionsContainer, *names: str) -> None:
    """Give a command some of the plugin's options, without their prefix."""
    for name in names:
        option = OPTIONS[name]
        kind = Path if option in OUTPUTS else str
        parser.add_argument(_flag(name), metavar=option.metavar, type=kind, help=option.argparse_help)


def value(options: argparse.Namespace, name: str) -> Any:
    """Parse an option that `declare` added."""
    return OPTIONS[name].read(getattr(options, name), _flag(name))


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def storage(options: argparse.Namespace) -> Storage:
    here = Path.cwd()
    project = find_project(here)
    default = project.default_storage(here, here)
    if options.storage:
        return open_storage(str(options.storage), here, default, _change_test)
    return open_storage(project.settings.get("gpuperf_storage"), project.root or here, default, _change_test)


def _change_test(stored: Sequence[Benchmark]) -> Changed:
    from pytest_gpuperf.gate.gate import change_test  # slow to import, and needed only for a save

    return change_test(stored)


def load(source: str, options: argparse.Namespace) -> Document:
    return resolve(source, options).document


def resolve(source: str, options: argparse.Namespace) -> Baseline:
    """A stored baseline by its name or as NAME@REVISION, or a file by its path."""
    stored = storage(options)
    is_file = Path(source).is_file()
    outputs = [each for each in vars(options).values() if isinstance(each, Path)]  # only they are parsed as paths
    files.check_not_input(outputs, [stored.path(source) if is_name(source) and not is_file else Path(source)])
    if is_name(source) and (document := stored.load(source)):
        if is_file:
            raise GpuperfError(
                f"{source} is both a baseline and a file here: write ./{source} or {stored.where(source)}"
            )
        return Baseline(document, source)
    if is_file or not is_name(source.partition("@")[0]):
        return Baseline(importers.read(Path(source)), source)
    return stored.resolve(source)
