"""A kernel's machine code, reduced to what a comparison needs."""

from typing import Literal

from msgspec import Struct

Status = Literal["same", "changed", "new", "gone"]

WIDTHS = (8, 16, 32, 64, 128, 256)
"""Of global loads and stores, in bits."""


def access(width: int, direction: str) -> str:
    """The class of a global "load" or "store"."""
    return f"{width}-bit {direction}"


class Code(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Counts are of instructions as they stand in the code, however often each one runs."""

    digest: str
    """Of the instructions. Comments, names, paths and the addresses of variables do not change it."""
    compiler: str | None = None
    """The release of ptxas, such as "13.0.88"."""
    registers: int | None = None
    local_bytes: int | None = None
    """Each thread's stack frame, which includes spilled registers."""
    mix: dict[str, int] = {}
    """The count of each class, and of all as "instruction". It is empty if the code could not be disassembled."""
    in_loops: dict[str, int] = {}
    """The part of `mix` that lies inside loops."""
    loop_depth: int = 0
    """How deeply the loops that read or write global memory are nested."""
    lines: dict[str, str] = {}
    """The source lines behind the classes that a failure can name, such as "scale.cu:7,12"."""


class FindingText(Struct, frozen=True, omit_defaults=True):
    """One difference between two versions of a kernel, in words."""

    kind: str
    fact: str
    harmful: bool = False
    """Whether it is known to cost time."""
    guess: str | None = None
    """The edit that usually lies behind it, as a question."""

    def __str__(self) -> str:
        return f"{self.fact}; {self.guess}" if self.guess else self.fact


class BinaryKernel(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One kernel of a binary for one architecture, as `gpuperf code` prints it."""

    name: str
    """Mangled."""
    architecture: str
    status: Status | None = None
    """None where there is no other binary to compare with."""
    harmful: bool | None = None
    """None for a kernel that is only listed, or gone."""
    findings: tuple[FindingText, ...] = ()
    previous_name: str | None = None
    """Of the kernel that it was compared with, if that had another name."""
    demangled: str
    device_function: bool = False
    registers: int | None
    local_bytes: int | None
    instruction_bytes: int
    digest: str
    compiler: str | None
