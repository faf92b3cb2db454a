"""The notice board on which this user's runs say what they are doing, for the monitor to read.

A notice is a file in a private folder, locked by its writer. The system drops the lock however the writer ends, so an
unlocked notice is dead, whatever has become of its process id.
"""

import atexit
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from pytest_gpuperf import clock
from pytest_gpuperf.records.snapshot import Kernel, Transfer

if sys.platform != "win32":
    import fcntl

INTERVAL_S = 0.1  # no screen refreshes faster
_LONGEST_BYTES = 1 << 16
_ABANDONED_S = 60  # an empty notice is being made, unless it is this old


class Claim(msgspec.Struct, frozen=True, tag=True, tag_field="kind"):
    """A process that has measured on a card and is still alive: it may be between two benchmarks."""

    card: str
    pid: int


Entry = Kernel | Transfer | Claim
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
_open: set["Notice"] = set()


class Notice:
    """Nothing here raises: a run does not depend on being watched, and its tests may have patched anything."""

    def __init__(self, entry: Entry) -> None:
        self._file: tuple[int, str] | None = None
        self._posted_at_s = 0.0
        with suppress(Exception):
            _sweep_once()
            self._file = tempfile.mkstemp(".notice", dir=_folder(create=True))
            _open.add(self)
            fcntl.flock(self._file[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._write(entry)

    @property
    def due(self) -> bool:
        with suppress(Exception):
            return self._file is not None and clock.now_s() - self._posted_at_s >= INTERVAL_S
        return False

    def post(self, entry: Entry) -> None:
        with suppress(Exception):
            self._posted_at_s = clock.now_s()
            self._write(entry)

    def close(self) -> None:
        if self._file:
            with suppress(Exception):
                Path(self._file[1]).unlink()
        self._let_go()

    def _write(self, entry: Entry) -> None:
        """In place, in one call. The checksum tells a reader that it came in the middle."""
        if self._file:
            text = msgspec.json.encode(entry)
            os.pwrite(self._file[0], b"%08x%b\n" % (zlib.crc32(text), text), 0)

    def _let_go(self) -> None:
        file, self._file = self._file, None
        _open.discard(self)
        if file:
            with suppress(Exception):
                os.close(file[0])


@contextmanager
def posted(entry: Entry) -> Iterator[Notice]:
    notice = Notice(entry)
    try:
        yield notice
    finally:
        notice.close()


@cache
def claim(card: str) -> None:
    """Until this process ends."""
    atexit.register(Notice(Claim(card, os.getpid())).close)


def read() -> list[Entry]:
    """The live notices; dead ones are removed. Raises OSError if the board is there and cannot be used."""
    if sys.platform == "win32":
        return []
    try:
        paths = sorted(_folder(create=False).glob("*.notice"))
    except FileNotFoundError:
        return []
    return [entry for path in paths if (entry := _entry(path))]


def _entry(path: Path) -> Entry | None:
    with suppress(OSError, msgspec.DecodeError), path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not status.st_size and clock.epoch_s() - status.st_mtime < _ABANDONED_S:
            return None
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
            return None
        for _ in range(3):
            line = os.pread(file.fileno(), _LONGEST_BYTES, 0).partition(b"\n")[0]
            if line[:8] == b"%08x" % zlib.crc32(line[8:]):
                return _DECODER.decode(line[8:])
    return None


def _folder(create: bool) -> Path:
    folder = Path(tempfile.gettempdir()) / f"gpuperf-{os.getuid()}-board"
    if create:
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder private to this user; remove it, or set TMPDIR")
    return folder


@cache
def _sweep_once() -> None:
    """So that the notices of killed runs do not pile up where no monitor ever looks."""
    read()


def _disown() -> None:
    """A forked child shares its parent's locks, and would keep the notices alive after the parent is killed."""
    for notice in list(_open):
        notice._let_go()
    claim.cache_clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)
