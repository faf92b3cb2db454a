"""Real cubins from NVRTC, and the files that nvcc and a linker would put them in."""

import struct
from functools import cache

import pytest

from pytest_gpuperf.kernels.code import nvrtc, reader


@cache
def cubin(code, architecture="sm_90", *options):
    pytest.importorskip("cupy")
    if not reader.available():
        pytest.skip("the code extra is not installed")
    return nvrtc._build(nvrtc._Program(code, options, (), ""), architecture).cubin.image


def fatbin(*images, architecture=90, kind=2):
    """Each entry is named after one source file, as nvcc's -lineinfo does. Kind 1 is PTX."""
    entries = b""
    for image in images:
        image += bytes(-len(image) % 8)
        header = struct.pack("<HHIQ4xIHHIIIQ16x", kind, 0x101, 88, len(image), 64, 0, 9, architecture, 72, 4, 0x11)
        entries += header + struct.pack("<II8s8x", 80, 0, b"k.cu") + image
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def library(content, section=b".nv_fatbin"):
    """An ELF file for x86-64 with that one section."""
    names = b"\0.shstrtab\0" + section + b"\0"
    table = 64 + len(content) + len(names)
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHI16xQ4xH4xHHH", 3, 62, 1, table, 64, 64, 3, 1)
    sections = [(0, 0, 0, 0), (1, 3, 64 + len(content), len(names)), (11, 1, 64, len(content))]
    return header + content + names + b"".join(struct.pack("<II16xQQ24x", *each) for each in sections)


def archive(*members):
    headers = (f"{'k.o/':<48}{len(member):<10}`\n".encode() for member in members)
    return b"!<arch>\n" + b"".join(h + m + bytes(len(m) % 2) for h, m in zip(headers, members, strict=True))
