"""Writes a file so that it is whole or untouched, and never over one that was plainly not an output."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError, system_errors

_SOURCE_SUFFIXES = {
    *(".py", ".pyi", ".pyx", ".ipynb", ".cu", ".cuh", ".ptx", ".c", ".cc", ".cpp", ".h", ".hpp", ".rs", ".sh"),
    *(".toml", ".ini", ".cfg", ".yml", ".yaml", ".lock", ".cmake"),
}
_SOURCE_NAMES = {"Makefile", "CMakeLists.txt", "Dockerfile", "README.md", "requirements.txt", "package.json"}
_END_BYTES = 1 << 18  # from each end of the file, where its header lies whichever way its keys were sorted
_OURS = re.compile(rb'"format"\s*:\s*"pytest-gpuperf"')
_RESULTS = re.compile(rb'"kind"\s*:\s*"results"')
_OWN_OUTPUT = re.compile(rb'\{"producer":"pytest-gpuperf"|<!doctype html', re.IGNORECASE)
_SIGNS = {
    rb"\A\x1f\x8b": "a baseline, a profile or some other compressed file",
    rb"\Aversion https://git-lfs": "a file in Git LFS",
    rb'"traceEvents"\s*:|"ph"\s*:\s*"|"frame"\s*:\s*\{|^==PROF==|"Kernel Name"': "a profile",
    rb'"(?:benchmarks|machine_info|result_columns)"\s*:': "a baseline or another tool's file",
    rb"\0": "a binary file, such as a profile",
}


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the file's folder, and name the file in any error of the system's."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = "a file stands where its folder should be" if isinstance(error, FileExistsError) else error.strerror
        raise GpuperfError(f"cannot write {path}: {cause}") from None


def expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise GpuperfError(f"cannot find the home folder that {path} starts with") from None


def check_writable(path: Path) -> None:
    """Find out before measuring, when nothing can be lost yet."""
    if path.is_dir():
        raise GpuperfError(f"cannot write {path}: it is a folder")
    if not _is_stream(path):
        with writing(path), tempfile.TemporaryFile(dir=path.resolve().parent):
            pass


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    with writing(path):
        if _is_stream(path):
            path.write_bytes(data)
            return
        real = path.resolve()
        draft = real.with_name(f".{secrets.token_hex(6)}.tmp")
        try:
            with draft.open("xb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(real, draft)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, which a rename would destroy."""
    return path.is_fifo() or path.is_char_device()


def check_not_input(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    for output, source in product(outputs, inputs):
        linked = output.is_file() and source.is_file() and output.samefile(source)
        if linked or os.path.realpath(output) == os.path.realpath(source):
            raise GpuperfError(f"{output} is both an input and an output. Choose another path for the output")


def check_result_path(path: Path) -> None:
    """Check that results can be written here, and would replace nothing that the user needs."""
    with system_errors():
        check_writable(path)
        kind = _kind(path)
    if kind:
        raise GpuperfError(f"{path} is {kind}, and writing results there would destroy it. Choose another path")


def _kind(path: Path) -> str | None:
    if not path.is_file() or not (size := path.stat().st_size):
        return None
    if (real := path.resolve()).suffix in _SOURCE_SUFFIXES or real.name in _SOURCE_NAMES:
        return "a source file"
    ends = b""
    with suppress(PermissionError), path.open("rb") as file:
        ends = file.read(_END_BYTES)
        file.seek(max(len(ends), size - _END_BYTES))
        ends += file.read()
    if _OWN_OUTPUT.match(ends):
        return None
    if _OURS.search(ends):
        return None if _RESULTS.search(ends) else "a baseline"
    return next((kind for sign, kind in _SIGNS.items() if re.search(sign, ends, re.MULTILINE)), None)
