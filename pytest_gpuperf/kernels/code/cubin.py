"""What a cubin says about its functions without being disassembled, and the 64-bit ELF format that holds it."""

import hashlib
import re
import struct
from collections.abc import Iterator
from functools import cached_property
from math import prod
from mmap import mmap
from typing import NamedTuple

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Code

ELF_MAGIC = b"\x7fELF\x02\x01"
_ESCAPED_INDEX = 0xFFFF

DIGEST_LENGTH = 12
_TEXT = ".text."
_OBJECT, _FUNCTION = 1, 2
_ENTRY = 0x10  # in a symbol's `other` field: a kernel, and not a device function

# The records of the .nv.info sections.
_SIZED_FORMAT = 4
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _LARGE_PARAMETER = 0x05, 0x10, 0x17, 0x45
_FRAME_BYTES, _STACK_BYTES, _REGISTERS = 0x11, 0x12, 0x2F
_UNBOUNDED = 0xFFFFFFFF  # the stack of a recursive function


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


def read_sections(image: bytes | mmap, base: int = 0) -> list[Section]:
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


def read_symbols(table: bytes, names: bytes) -> Iterator[Symbol]:
    for name, info, other, section, value, size in struct.iter_unpack("<IBBHQQ", table):
        yield Symbol(_text(names, name), info & 0xF, other, section, value, size)


def _text(image: bytes | mmap, start: int) -> str:
    return image[start : image.find(b"\0", start)].decode(errors="replace")


class Cubin:
    def __init__(self, image: bytes) -> None:
        if not image.startswith(ELF_MAGIC):
            raise DamagedError("it is not a cubin")
        self.image = image
        self._ordered = read_sections(image)
        self._sections = {section.name: section for section in self._ordered}

    @cached_property
    def functions(self) -> dict[str, int]:
        """The symbol index of every kernel, and of every device function that is not part of a kernel's own code."""
        return {
            symbol.name: index
            for index, symbol in enumerate(self._symbols)
            if symbol.kind == _FUNCTION and _TEXT + symbol.name in self._sections
        }

    def is_kernel(self, name: str) -> bool:
        return bool(self._symbols[self.functions[name]].other & _ENTRY)

    @cached_property
    def compiler(self) -> str | None:
        if found := re.search(rb"release [\d.]+, V([\d.]+)", self._content(".note.nv.tkinfo")):
            return found[1].decode()
        (version,) = struct.unpack_from("<I", self.image, 0x14)  # before there was a note, 128 here meant CUDA 12.8
        return f"{version // 10}.{version % 10}" if version > 1 else None

    def instructions(self, name: str) -> bytes:
        return self._content(_TEXT + name)

    def literals(self, name: str) -> bytes:
        """Constants that the compiler keeps beside the instructions, such as doubles on sm_80."""
        return self._content(f".nv.constant2.{name}")

    def outline(self, name: str) -> Code:
        """With no mix, and a digest of the bytes as they are, which the addresses of variables do change."""
        figures = self._figures.get(self.functions[name], {})
        stack = figures.get(_STACK_BYTES, _UNBOUNDED)
        return Code(
            digest=hashlib.sha256(self.instructions(name) + self.literals(name)).hexdigest()[:DIGEST_LENGTH],
            compiler=self.compiler,
            registers=figures.get(_REGISTERS, self._sections[_TEXT + name].info >> 24 or None),
            local_bytes=figures.get(_FRAME_BYTES) if stack == _UNBOUNDED else stack,
        )

    def max_threads(self, name: str) -> int | None:
        """The limit on a block that `__launch_bounds__` sets."""
        records = self._records(f".nv.info.{name}")
        return min((prod(words) for kind, words in records if kind in (_MAX_THREADS, _REQUIRED_THREADS)), default=None)

    def parameter_sizes(self, name: str) -> list[int] | None:
        sizes = {
            words[1] & 0xFFFF: words[2] >> 18 if kind == _PARAMETER else words[2] & 0xFFFF
            for kind, words in self._records(f".nv.info.{name}")
            if kind in (_PARAMETER, _LARGE_PARAMETER)
        }
        return [sizes[index] for index in range(len(sizes))] if sorted(sizes) == list(range(len(sizes))) else None

    def variable(self, bank: int, offset: int) -> tuple[str, int]:
        """What lies at that place in a bank of constants, and how far into it the place is."""
        found = (each for each in self._variables.get(bank, ()) if 0 <= offset - each.value < each.size)
        return next(((each.name, offset - each.value) for each in found), ("", offset))

    @cached_property
    def _variables(self) -> dict[int, list[Symbol]]:
        """Bank 3 holds `__constant__` variables, and bank 4 the addresses of other variables and of functions."""
        index = next((index for index, each in enumerate(self._ordered) if each.name == ".nv.constant3"), None)
        addresses = [
            self._symbols[symbol]._replace(value=offset, size=8)
            for section, layout in ((".rel.nv.constant4", "<Q4xI"), (".rela.nv.constant4", "<Q4xI8x"))
            for offset, symbol in struct.iter_unpack(layout, self._content(section))
        ]
        return {3: [each for each in self._symbols if each.kind == _OBJECT and each.section == index], 4: addresses}

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return list(read_symbols(self._content(".symtab"), self._content(".strtab")))

    @cached_property
    def _figures(self) -> dict[int, dict[int, int]]:
        found: dict[int, dict[int, int]] = {}
        for kind, words in self._records(".nv.info"):
            if kind in (_FRAME_BYTES, _STACK_BYTES, _REGISTERS):
                found.setdefault(words[0], {})[kind] = words[1]
        return found

    def _records(self, name: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The kind and the 32-bit words of each record that has a payload."""
        section, position = self._content(name), 0
        while position < len(section):
            form, kind, size = struct.unpack_from("<BBH", section, position)
            position += 4
            if form == _SIZED_FORMAT:
                yield kind, struct.unpack_from(f"<{size // 4}I", section, position)
                position += size

    def _content(self, name: str) -> bytes:
        section = self._sections.get(name)
        return self.image[section.start : section.start + section.size] if section else b""
