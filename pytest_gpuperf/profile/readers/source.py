"""An input file's bytes, unpacked within limits. Errors here and in the readers leave the file's name to `load`."""

import codecs
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.unpacking import GZIP_SIGNATURE, check_size, unpacked

MAX_BYTES = 8 << 30  # four times the largest traces that people record
HEAD_BYTES = 1 << 16
SAVED_SIGNATURE = b"gpuperf profile\n"


class Source:
    def __init__(self, path: Path, advance: Callable[[float], None]) -> None:
        self.path = path
        self.advance = advance
        """Is told the fraction of the file that has been read."""
        self._data: bytearray | None = None
        self.on_disk = False
        if path.is_dir():
            raise GpuperfError("it is a folder. Name the profile files in it")
        check_size(path.stat().st_size, MAX_BYTES)
        if path.is_file():
            with path.open("rb") as file:
                self.head = file.read(HEAD_BYTES)
            self.on_disk = not self.head.startswith(GZIP_SIGNATURE)
        if not self.on_disk:
            self._data = self._read()
            self.head = bytes(self._data[:HEAD_BYTES])
        self.head = self.head.removeprefix(codecs.BOM_UTF8)

    def data(self) -> bytearray:
        """The whole of it. The source does not keep a reference, so the memory goes when the caller has done."""
        data, self._data = self._read() if self._data is None else self._data, None
        if data.startswith(codecs.BOM_UTF8):
            del data[: len(codecs.BOM_UTF8)]
        return data

    @contextmanager
    def as_file(self, suffix: str = "") -> Iterator[Path]:
        """A path to the unpacked bytes, for what cannot read them from memory."""
        if self.on_disk and self.path.name.endswith(suffix):
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
            path = Path(folder, "input" + suffix)
            if self.on_disk:
                path.symlink_to(self.path.resolve())
            else:
                path.write_bytes(self.data())
            yield path

    def _read(self) -> bytearray:
        return unpacked(self.path, MAX_BYTES, lambda fraction: self.advance(0.2 * fraction))
