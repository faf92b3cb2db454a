"""Where a storage keeps its files: a folder, or anything that fsspec reaches. Keys are relative POSIX paths."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pytest_gpuperf import clock
from pytest_gpuperf.records.credentials import HIDDEN, without_credentials
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.store import files, format
from pytest_gpuperf.store.inputs import check_size, reading
from pytest_gpuperf.store.project import STORAGE_NAME

LOCK_TIMEOUT_S = 120
ABANDONED_S = 60  # a save takes seconds, so a remote lock that one writer has held this long has lost its owner
_ATTRIBUTES = b"# pytest-gpuperf: a merge of two baselines keeps the entries of both.\n/.gitattributes merge=union\n"
_RETRY_S = 0.2
_MOST_REFUSALS = 10

Writer = Callable[[str, bytes], None]


@dataclass(frozen=True)
class LocalStore:
    folder: Path

    def where(self, key: str = "") -> str:
        path = self.folder / key
        return str(path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path)

    def read(self, key: str) -> Document | None:
        """None only if it is certainly absent."""
        with reading(self.folder / key):
            try:
                (self.folder / key).lstat()
            except FileNotFoundError:
                return None
        return format.read(self.folder / key)

    def names(self, key: str = "") -> list[str]:
        with reading(self.folder / key), suppress(FileNotFoundError):
            return sorted(path.name for path in (self.folder / key).iterdir())
        return []

    def check_writable(self, key: str) -> None:
        files.check_writable(self.folder / key)

    @contextmanager
    def locked(self, name: str) -> Iterator[Writer]:
        with files.writing(self.folder / f"{name}.json"):
            try:
                with FileLock(self.folder / f".{name}.lock", timeout=LOCK_TIMEOUT_S):
                    yield lambda key, data: files.write_atomically(self.folder / key, data)
            except Timeout:
                raise _still_locked(self.where(f"{name}.json")) from None
            self._tell_git(name)

    def _tell_git(self, name: str) -> None:
        """Have a merge keep both sides' entries. The storage may be any folder of the user's, with files of theirs."""
        ours = self.folder.name == STORAGE_NAME
        if ours and not (ignore := self.folder / ".gitignore").exists():
            ignore.write_text(".*.lock\n.*.tmp\n")
        path, rule = self.folder / ".gitattributes", f"/{'*' if ours else name}.json merge=union\n".encode()
        text = path.read_bytes() if path.exists() else _ATTRIBUTES
        if text.startswith(_ATTRIBUTES) and rule not in text:
            files.write_atomically(path, text + rule)


@dataclass(frozen=True)
class FsspecStore:
    url: str

    def where(self, key: str = "") -> str:
        """Without any password or token that the URL holds."""
        url = without_credentials(self.url).replace(f"{HIDDEN}@", "").partition("?")[0]
        return f"{url.rstrip('/')}/{key}".rstrip("/")

    def read(self, key: str) -> Document | None:
        with self._reaching("read", key) as (system, path):
            try:
                size = system.size(path) or 0
                with reading(self.where(key)):
                    check_size(size, format.MAX_BYTES)
                data = system.cat_file(path)
            except FileNotFoundError:
                self._check_bucket()
                return None
        return format.decode(data, self.where(key))

    def names(self, key: str = "") -> list[str]:
        with self._reaching("read", key) as (system, path):
            try:
                return sorted(entry.rstrip("/").rpartition("/")[2] for entry in system.ls(path, detail=False))
            except FileNotFoundError:
                self._check_bucket()
                return []

    def check_writable(self, key: str) -> None:
        with self._reaching("write", f".{secrets.token_hex(6)}.tmp") as (system, path):
            self._put(path, b"-")
            system.rm_file(path)

    @contextmanager
    def locked(self, name: str) -> Iterator[Writer]:
        """The lock is an object that only one writer can create. An object is replaced whole or not at all."""
        token = secrets.token_hex(16).encode()

        def write(key: str, data: bytes) -> None:
            with self._reaching("write", key) as (_, path):
                if self._holder(lock) != token:
                    raise GpuperfError(f"another process took over the lock on {self.where(key)}; save again")
                self._put(path, data)

        with self._reaching("lock", f".{name}.lock") as (system, lock):
            self._acquire(lock, token, f"{name}.json")
        try:
            yield write
        finally:
            with suppress(Exception):  # one that is left behind is taken over in time
                if self._holder(lock) == token:
                    system.rm_file(lock)

    def _acquire(self, lock: str, token: bytes, key: str) -> None:
        started = since = clock.now_s()
        last, refusals = None, 0
        while (holder := self._holder(lock)) != token:
            now = clock.now_s()
            if holder is None:
                try:
                    self._put(lock, token, mode="create")
                except OSError:  # libraries report a lost race in many ways, so only a run of errors is a failure
                    refusals += 1
                    if refusals > _MOST_REFUSALS:
                        raise
                    clock.sleep(_RETRY_S)
            elif now - started > LOCK_TIMEOUT_S:
                raise _still_locked(self.where(key))
            elif holder != last:
                last, since, refusals = holder, now, 0
            elif now - since > ABANDONED_S:  # by our own clock, which need not agree with the server's
                self._put(lock, token)
                clock.sleep(5 * _RETRY_S)  # of several who take it over at once, the last keeps it
            else:
                clock.sleep(_RETRY_S)

    def _holder(self, lock: str) -> bytes | None:
        try:
            return bytes(self._root[0].cat_file(lock))
        except FileNotFoundError:
            return None

    def _put(self, path: str, data: bytes, mode: str = "overwrite") -> None:
        system = self._root[0]
        if not self._bucket:  # a bucket has no folders to make, and makedirs would make the bucket itself
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
        system.pipe_file(path, data, mode=mode)

    def _check_bucket(self) -> None:
        """A mistyped bucket answers "not found" just as an absent baseline does."""
        try:
            if self._bucket:
                with suppress(PermissionError):  # it is there, and the keys are limited to a prefix
                    self._root[0].info(self._bucket)
        except FileNotFoundError:
            raise GpuperfError(f"cannot reach {self.where()}: there is no bucket called {self._bucket}") from None

    @property
    def _bucket(self) -> str:
        return self._root[1].partition("/")[0] if not self.url.startswith("http") else ""

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        system, path = url_to_fs(self.url, use_listings_cache=False, skip_instance_cache=True)
        return system, path.rstrip("/")

    @contextmanager
    def _reaching(self, verb: str, key: str) -> Iterator[tuple[Any, str]]:
        """Each protocol's library has errors of its own, and every one of them means that we do not know."""
        try:
            yield self._root[0], f"{self._root[1]}/{key}".rstrip("/")
        except GpuperfError:
            raise
        except Exception as error:
            cause = without_credentials(str(error).replace(self.url, self.where())) or type(error).__name__
            raise GpuperfError(f"cannot {verb} {self.where(key)}: {cause}") from None


def _still_locked(where: str) -> GpuperfError:
    return GpuperfError(f"another process has been saving {where} for {LOCK_TIMEOUT_S} s")
