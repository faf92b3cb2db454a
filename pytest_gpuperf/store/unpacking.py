"""The bytes of a file that may be gzipped, within a limit on their number. Errors leave out the file's name."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import size

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_RATIO = 500  # results and traces pack 3 to 50 times, and one repeated byte 1,000 times
JUDGED_AFTER_BYTES = 64 << 20  # enough to tell how well a file packs, and less than a second's work
_PIECE_BYTES = 2 << 20


def unpacked(path: Path, max_bytes: int, progress: Callable[[float], None] = lambda fraction: None) -> Iterator[bytes]:
    """In pieces, so that a reader need not hold the whole file."""
    stored, count = path.stat().st_size, 0
    check_size(stored, max_bytes)
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_SIGNATURE) else file
        try:
            while piece := stream.read(_PIECE_BYTES):
                count += len(piece)
                check_size(count, max_bytes)
                if stored:
                    _check_packing(count, file.tell(), stored, max_bytes)
                    progress(min(file.tell() / stored, 1))
                yield piece
        except EOFError:
            raise GpuperfError("it is truncated: the gzip stream ends early. Copy or record it again") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise GpuperfError(f"its gzip stream is damaged ({error}). Copy or record it again") from None


def check_size(count: float, max_bytes: int) -> None:
    if count > max_bytes:
        raise GpuperfError(f"it is larger than the limit of {size(max_bytes)}, unpacked")


def _check_packing(count: int, consumed: int, stored: int, max_bytes: int) -> None:
    if count < JUDGED_AFTER_BYTES:
        return
    if count > MAX_RATIO * consumed:
        raise GpuperfError(
            f"it unpacks to more than the limit of {MAX_RATIO} times its size. If you trust it, gunzip it first"
        )
    check_size(count * stored / consumed / 1.25, max_bytes)  # with a margin, as the rest may pack less well
