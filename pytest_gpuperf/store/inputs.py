"""Reads a user's file, gzipped or not, within a limit on its size, and says what is wrong with one that is bad."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import size

GZIP_SIGNATURE = b"\x1f\x8b"
MAX_RATIO = 500  # results and traces pack 3 to 50 times, and one repeated byte 1,000 times
JUDGED_AFTER_BYTES = 64 << 20  # enough to tell how well a file packs, and less than a second's work
_PIECE_BYTES = 2 << 20
_OTHER_KINDS = {
    b"version https://git-lfs": "it is a Git LFS pointer, which `git lfs pull` replaces with the file",
    codecs.BOM_UTF16_LE: "it is UTF-16 text, not UTF-8. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "it is UTF-16 text, not UTF-8. Save it as UTF-8",
    b"PK\x03\x04": "it is a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it first",
    b"\xfd7zXZ": "it is packed with xz. Unpack it first",
    b"BZh": "it is packed with bzip2. Unpack it first",
    GZIP_SIGNATURE: "it is still gzipped. Unpack it first",
}
_LAST_WORD = re.compile(r"[-+.\w]*\s*")  # what is left of a number or a literal in a file that is cut short
_TRUNCATED = "it is truncated: the JSON ends early. Restore, copy or record it again"


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Name the file in any error of reading it. The readers' own errors give only the cause."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8"
    except RecursionError:
        cause = "its nesting is over the limit, and far deeper than any tool writes"
    except GpuperfError as error:
        cause = str(error)
    else:
        return
    raise GpuperfError(f"cannot read {where}: {cause}") from None


def check_kind(head: bytes) -> None:
    """Refuse a file that starts as one of the kinds which no reader takes."""
    for start, cause in _OTHER_KINDS.items():
        if head.startswith(start):
            raise GpuperfError(cause)


def decode_json(data: bytes, shape: Any, writer: str = "its profiler", lines_before: int = 0) -> Any:
    with explaining_json(data, writer, lines_before):
        return msgspec.json.decode(data, type=shape)


@contextmanager
def explaining_json(data: bytes, writer: str, lines_before: int = 0) -> Iterator[None]:
    """Say why msgspec or the standard library cannot decode `data`, which `writer` should have written."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise GpuperfError(f"it is not laid out as {writer} writes it ({error})") from None
    except msgspec.DecodeError as error:
        found = re.search(r"([^:]*) \(byte (\d+)\)", str(error))
        if not found:
            raise GpuperfError(_TRUNCATED if data.strip() else "it is empty") from None
        line = lines_before + data.count(b"\n", 0, int(found[2])) + 1
        if data.startswith((b"NaN", b"Infinity", b"-Infinity"), int(found[2])):
            raise GpuperfError(f"line {line} holds a NaN or an infinity where a figure should be") from None
        raise GpuperfError(f"it is not valid JSON at line {line} ({found[1].strip()})") from None
    except json.JSONDecodeError as error:
        if _LAST_WORD.fullmatch(error.doc, error.pos) or error.msg.startswith("Unterminated"):
            raise GpuperfError(_TRUNCATED) from None
        raise GpuperfError(f"it is not valid JSON at line {error.lineno}") from None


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
        raise GpuperfError(f"it is larger than the limit of {size(max_bytes)}")


def _check_packing(count: int, consumed: int, stored: int, max_bytes: int) -> None:
    if count < JUDGED_AFTER_BYTES:
        return
    if count > MAX_RATIO * consumed:
        raise GpuperfError(
            f"it unpacks to more than the limit of {MAX_RATIO} times its size. If you trust it, gunzip it first"
        )
    check_size(count * stored / consumed / 1.25, max_bytes)  # with a margin, as the rest may pack less well
