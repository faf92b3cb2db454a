"""NVIDIA's nvdisasm and cuobjdump, from the wheels of the `code` extra."""

import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError

INSTALL = "pip install 'pytest-gpuperf[code]'"


class ToolError(GpuperfError):
    """The tool refused its input. The message is the tool's own."""


@cache
def find(tool: str) -> Path | None:
    """Never a toolkit's copy, whose release would differ from machine to machine."""
    try:
        files = metadata.files(f"nvidia-cuda-{tool}") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (Path(str(file.locate())) for file in files if file.name == tool)
    return next((path for path in paths if path.is_file()), None)


def require(tool: str) -> Path:
    if (path := find(tool)) is None:
        raise GpuperfError(f"reading machine code needs NVIDIA's {tool}, which is in the code extra: {INSTALL}")
    return path


def output(tool: str, *arguments: str | Path, folder: Path | None = None) -> Iterator[str]:
    """The lines that the tool prints, as they come: a library's disassembly can run to gigabytes."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [require(tool), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        yield from process.stdout or ()
        if status := process.wait():
            errors.seek(0)
            raise ToolError(" ".join(errors.read().split()) or f"{tool} ended with status {status}")
