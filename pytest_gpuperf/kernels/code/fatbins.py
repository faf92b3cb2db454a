"""Where the device code lies in a file. Unpacking it is left to cuobjdump."""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuperf.kernels.code.cubin import ELF_MAGIC, DamagedError, read_sections

KINDS = "a shared library, an object, an archive, a fatbin, a cubin, a wheel or a folder"
ONLY_PTX = (
    "has only PTX, which the driver compiles when it is loaded, and no machine code. "
    "Build it for a real architecture, as with nvcc -arch=sm_90"
)
_MAGIC = b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4s2xHQ")  # the magic, and the sizes of the header and of all entries
_ENTRY = struct.Struct("<4xIQ")  # the sizes of an entry's header and of its content
_SECTIONS = (".nv_fatbin", "__nv_relfatbin")  # as for cuobjdump, the second counts only without the first
_CUDA_MACHINE = struct.pack("<H", 190)
_ARCHIVE_MAGIC, _MEMBER_HEADER_BYTES = b"!<arch>\n", 60
_CUPY_HASH_BYTES = 40  # stand before each cubin in its cache


def locate(path: Path) -> list[slice]:
    """Find the bytes of each fatbin in the file, or of the file itself if it is a cubin. Any other file has none."""
    if not path.is_file() or not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        image.madvise(mmap.MADV_RANDOM)
        head = image[:4096]
        if head.startswith(_MAGIC):
            return list(_fatbins(image, 0, len(image)))
        if head.startswith(_ARCHIVE_MAGIC):
            return [part for start, end in _members(image) for part in _in_elf(image, start, end)]
        return _in_elf(image, 0, len(image)) or _in_elf(image, _CUPY_HASH_BYTES, len(image))


def why_none(path: Path) -> str:
    """Say why nothing was located there."""
    if path.is_dir() or (head := _head(path)).startswith((ELF_MAGIC, _ARCHIVE_MAGIC)):
        return "has no device code"
    if re.search(rb"(?m)^\s*\.version\s+\d", head):
        return ONLY_PTX
    return f"is not {KINDS}" if head else "is empty"


def is_zip(path: Path) -> bool:
    return not path.is_dir() and _head(path).startswith(b"PK\3\4")


def architecture(fatbin: bytes) -> str:
    """Return that of its first entry."""
    return f"sm_{struct.unpack_from('<28xI', fatbin, _HEADER.unpack_from(fatbin)[1])[0]}"


def is_fatbin(part: bytes) -> bool:
    return part.startswith(_MAGIC)


def entries(fatbin: bytes) -> Iterator[bytes]:
    """Each of its cubins and PTX files, as a fatbin of its own."""
    header_bytes = position = _HEADER.unpack_from(fatbin)[1]
    while position < len(fatbin):
        size = max(_ENTRY.size, sum(_ENTRY.unpack_from(fatbin, position)))
        yield fatbin[:8] + struct.pack("<Q", size) + fatbin[16:header_bytes] + fatbin[position : position + size]
        position += size


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _in_elf(image: mmap.mmap, start: int, end: int) -> list[slice]:
    if image[start : start + len(ELF_MAGIC)] != ELF_MAGIC:  # such as an archive's index
        return []
    sections = read_sections(image, start)
    if image[start + 18 : start + 20] == _CUDA_MACHINE:
        return [slice(start, end)]
    held = next(filter(None, ([each for each in sections if each.name == name] for name in _SECTIONS)), [])
    return [part for each in held for part in _fatbins(image, each.start, each.start + each.size)]


def _fatbins(image: mmap.mmap, start: int, end: int) -> Iterator[slice]:
    while start < end:
        header = image[start : start + _HEADER.size]
        if header.startswith(b"\0"):  # padding
            start += len(header) - len(header.lstrip(b"\0"))
            continue
        magic, header_bytes, entry_bytes = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
        stop = start + header_bytes + entry_bytes
        if magic != _MAGIC or header_bytes < _HEADER.size or stop > min(end, len(image)):
            raise DamagedError(f"there is no whole fatbin at byte {start}")
        yield slice(start, stop)
        start = stop


def _members(image: mmap.mmap) -> Iterator[tuple[int, int]]:
    position = len(_ARCHIVE_MAGIC)
    while position < len(image):
        start, size = position + _MEMBER_HEADER_BYTES, image[position + 48 : position + 58].strip()
        if not size.isdigit() or (end := start + int(size)) > len(image):
            raise DamagedError(f"there is no whole member at byte {position}")
        yield start, end
        position = end + end % 2
