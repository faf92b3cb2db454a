"""Writing a file so that it is whole or untouched, whatever happens meanwhile."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError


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
