"""Finds the storage and the files that a command's arguments name."""

import argparse
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store import format, importers
from pytest_gpuperf.store.project import find_project
from pytest_gpuperf.store.storage import Storage, is_name, open_storage


def declare_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--storage", "--gpuperf-storage", metavar="DIR|URL", help="where baselines are kept (default: as pytest)"
    )


def storage(options: argparse.Namespace) -> Storage:
    here = Path.cwd()
    project = find_project(here)
    default = project.default_storage(here, here)
    if options.storage:
        return open_storage(str(options.storage), here, default)
    return open_storage(project.settings.get("gpuperf_storage"), project.root or here, default)


def load(source: str, options: argparse.Namespace) -> format.Document:
    """A stored baseline by its name or as NAME@REVISION, or a file by its path."""
    stored = storage(options)
    is_file = Path(source).is_file()
    if is_name(source) and (document := stored.load(source)):
        if is_file:
            raise GpuperfError(
                f"{source} is both a baseline and a file here: write ./{source} or {stored.where(source)}"
            )
        return document
    if is_file or not is_name(source.partition("@")[0]):
        return importers.read(Path(source))
    return stored.require(source)
