"""An input file's bytes, unpacked within limits. Errors here and in the readers leave the file's name to `load`."""

import codecs
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.inputs import GZIP_SIGNATURE, unpacked

MAX_BYTES = 8 << 30  # four times the largest traces that people record
HEAD_BYTES = 1 << 16
SAVED_SIGNATURE = b"gpuperf profile\n"


class Source:
    """It can be read only once, in pieces or whole, as it may be a pipe."""

    def __init__(self, path: Path, report: Callable[[float], None]) -> None:
        if path.is_dir():
            raise GpuperfError("it is a folder. Name the profile files in it")
        self.path, self._report, self._done = path, report, 0.0
        rest = unpacked(path, MAX_BYTES, lambda fraction: self.advance(0.8 * fraction))
        first = next(rest, b"").removeprefix(codecs.BOM_UTF8)
        self.head, self.pieces = first[:HEAD_BYTES], chain([first], rest)

    def data(self) -> bytes:
        return b"".join(self.pieces)

    def advance(self, fraction: float) -> None:
        self._done = max(self._done, fraction)
        self._report(self._done)

    @contextmanager
    def as_file(self, suffix: str = "") -> Iterator[Path]:
        """A path to the unpacked bytes, for what cannot read them from memory."""
        if self._is_plain_file() and self.path.name.endswith(suffix):
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
            path = Path(folder, "input" + suffix)
            with path.open("wb") as file:
                file.writelines(self.pieces)
            yield path

    def _is_plain_file(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return not file.peek(2).startswith(GZIP_SIGNATURE)
