"""The status files in which this user's runs say what they are doing, for the monitor to read.

Each lies in a private folder, locked by its writer. The system drops the lock however the writer ends, so an unlocked
file is stale, whatever has become of its process id.
"""

import atexit
import fcntl
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from statistics import median
from typing import get_args

import msgspec
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Device
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.status import Direction, Kernel, Transfer

INTERVAL_S = 0.1  # no screen refreshes faster
_RECENT_LAUNCHES = 101  # the estimate's cost must not grow with the samples
_LONGEST_NAME = 1000
_LONGEST_BYTES = 1 << 16
_STALE_S = 60  # an empty file is being made, unless it is this old


class Claim(msgspec.Struct, frozen=True, tag=True, tag_field="kind"):
    """A process that has measured on a GPU and is still alive: it may be between two benchmarks."""

    card: str
    pid: int


Entry = Kernel | Transfer | Claim
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
_open: set["StatusFile"] = set()


class StatusFile:
    """Nothing here raises: a run does not depend on being watched, and its tests may have patched anything."""

    def __init__(self, entry: Entry) -> None:
        self._file: tuple[int, str] | None = None
        self._updated_at_s = 0.0
        with suppress(Exception):
            _remove_stale_once()
            self._file = tempfile.mkstemp(".status", dir=_folder(create=True))
            _open.add(self)
            fcntl.flock(self._file[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._write(entry)

    @property
    def due(self) -> bool:
        with suppress(Exception):
            return self._file is not None and clock.now_s() - self._updated_at_s >= INTERVAL_S
        return False

    def update(self, entry: Entry) -> None:
        with suppress(Exception):
            self._updated_at_s = clock.now_s()
            self._write(entry)

    def close(self) -> None:
        if self._file:
            with suppress(Exception):
                Path(self._file[1]).unlink()
        self._release()

    def _write(self, entry: Entry) -> None:
        """In place, in one call. The checksum tells a reader that it came in the middle."""
        if self._file:
            text = msgspec.json.encode(entry)
            os.pwrite(self._file[0], b"%08x%b\n" % (zlib.crc32(text), text), 0)

    def _release(self) -> None:
        file, self._file = self._file, None
        _open.discard(self)
        if file:
            with suppress(Exception):
                os.close(file[0])


@cache
def claim(gpu_id: str) -> None:
    """Until this process ends."""
    atexit.register(StatusFile(Claim(gpu_id, os.getpid())).close)


@contextmanager
def measurement(
    name: str, device: Device, launch: Launch | None, cap_s: float
) -> Iterator[Callable[[str, Sequence[float]], None]]:
    """Yields a function to call between batches, with the phase and its durations so far in nanoseconds."""
    if device.card:
        claim(device.card)
    entry = Kernel(
        name=encodable(name), device=device.model, card=device.card, pid=os.getpid(), started_at_s=clock.epoch_s()
    )
    if launch:
        entry = replace(entry, kernel=encodable(launch.kernel), grid=launch.grid, block=launch.block)
    first_batch_s = None

    def update(phase: str, durations_ns: Sequence[float]) -> None:
        nonlocal first_batch_s
        if file.due and durations_ns:
            first_batch_s = first_batch_s or clock.epoch_s()  # compiling does not count against the cap
            progress = _share(clock.epoch_s() - first_batch_s, cap_s)
            estimate_s = float(median(durations_ns[-_RECENT_LAUNCHES:])) * 1e-9
            launches = len(durations_ns)
            file.update(replace(entry, phase=phase, launches=launches, progress=progress, estimate_s=estimate_s))

    with closing(StatusFile(entry)) as file:
        yield update


@contextmanager
def transfer(label: str, direction: Direction, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a transfer in `gpuperf monitor` while the block runs. Yields a function that takes each part's bytes.

    It writes to a file, so it belongs around a measurement or in a fixture, and not inside a timed callable.
    """
    if direction not in get_args(Direction):
        raise GpuperfError(f"{direction!r} is not a direction; give one of {', '.join(get_args(Direction))}")
    total = None if total_bytes is None else int(total_bytes)
    entry = Transfer(
        label=encodable(label), direction=direction, total_bytes=total, pid=os.getpid(), started_at_s=clock.epoch_s()
    )
    done_bytes = 0

    def moved(count_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += int(count_bytes)
        if file.due:
            file.update(replace(entry, done_bytes=done_bytes, progress=_share(done_bytes, total) if total else None))

    with closing(StatusFile(entry)) as file:
        yield moved


def _share(part: float, whole: float) -> float:
    return max(0.0, min(1.0, part / whole)) if whole else 1.0


def encodable(name: str, longest: int = _LONGEST_NAME) -> str:
    """JSON cannot hold the surrogates that stand for a file name's undecodable bytes."""
    return str(name)[:longest].encode(errors="backslashreplace").decode()


def read() -> list[Entry]:
    """The live entries; stale files are removed. Raises OSError if the folder is there and cannot be used."""
    try:
        paths = sorted(_folder(create=False).glob("*.status"))
    except FileNotFoundError:
        return []
    return [entry for path in paths if (entry := _entry(path))]


def _entry(path: Path) -> Entry | None:
    with suppress(OSError, msgspec.DecodeError), path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not status.st_size and clock.epoch_s() - status.st_mtime < _STALE_S:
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
    folder = Path(tempfile.gettempdir()) / f"gpuperf-{os.getuid()}-status"
    if create:
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder private to this user; remove it, or set TMPDIR")
    return folder


_remove_stale_once = cache(read)  # or the files of killed runs would pile up where no monitor ever looks


def _release_after_fork() -> None:
    """A forked child shares its parent's locks, and would keep the files alive after the parent is killed."""
    for file in list(_open):
        file._release()
    claim.cache_clear()


os.register_at_fork(after_in_child=_release_after_fork)
