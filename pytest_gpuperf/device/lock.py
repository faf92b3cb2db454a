"""Keeps two measurements from overlapping on one GPU."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from pytest_gpuperf.records.errors import GpuperfError

_RETRY_S = 0.5
_SHARED_PREFIX = "gpuperf-everyone-"


def gpu_lock(gpu_id: str) -> Path:
    """The lock that all of this user's gpuperf processes share for a GPU, or everyone's in GPUPERF_LOCK_DIR."""
    if shared := os.environ.get("GPUPERF_LOCK_DIR"):
        return Path(shared) / f"{_SHARED_PREFIX}{gpu_id}.lock"
    return Path(tempfile.gettempdir()) / f"gpuperf-{os.getuid()}-{gpu_id}.lock"


@contextmanager
def exclusive(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the lock, calling `waiting` now and then until it is free. It nests, and ends with the process."""
    lock = _lock(path)
    while True:
        try:
            lock.acquire(timeout=_RETRY_S)
            break
        except Timeout:
            waiting()
        except OSError as error:
            raise GpuperfError(f"cannot take the lock {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


@cache
def _lock(path: Path) -> BaseFileLock:
    return FileLock(path, mode=0o666 if path.name.startswith(_SHARED_PREFIX) else 0o600)
