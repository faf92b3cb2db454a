"""The sections and symbols of a 64-bit little-endian ELF file: a cubin, or a host's library or object."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from pytest_gpuperf.records.errors import GpuperfError

MAGIC = b"\x7fELF\x02\x01"
_ESCAPED_INDEX = 0xFFFF


class DamagedError(GpuperfError):
    """A file ends before its own headers say that it does."""


class Section(NamedTuple):
    name: str
    start: int
    size: int
    info: int


class Symbol(NamedTuple):
    name: str
    kind: int
    other: int
    section: int
    value: int
    size: int


def sections(image: bytes | mmap, base: int = 0) -> list[Section]:
    """`base` is where the file starts within `image`, as in an archive."""
    try:
        table, entry_bytes, count, names_index = struct.unpack_from("<Q10xHHH", image, base + 0x28)
        if not table:
            return []
        true_count, true_names_index = struct.unpack_from("<32xQI", image, base + table)  # for numbers beyond 16 bits
        headers = [
            struct.unpack_from("<II16xQQ4xI16x", image, base + table + index * entry_bytes)
            for index in range(count or true_count)
        ]
        names = base + headers[true_names_index if names_index == _ESCAPED_INDEX else names_index][2]
        return [Section(_text(image, names + name), base + start, size, info) for name, _, start, size, info in headers]
    except (struct.error, IndexError, OverflowError):
        raise DamagedError("its table of sections lies beyond its end") from None


def symbols(table: bytes, names: bytes) -> Iterator[Symbol]:
    for name, info, other, section, value, size in struct.iter_unpack("<IBBHQQ", table):
        yield Symbol(_text(names, name), info & 0xF, other, section, value, size)


def _text(image: bytes | mmap, start: int) -> str:
    return image[start : image.find(b"\0", start)].decode(errors="replace")
