"""From a cubin to the record of each kernel's machine code."""

import gzip
import hashlib
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.kernels.code import disassembly, mix, tools
from pytest_gpuperf.kernels.code.cubin import DIGEST_LENGTH, Cubin
from pytest_gpuperf.kernels.code.disassembly import Instruction, Routine
from pytest_gpuperf.records.footprint import Code

MOST_WORKERS = 4  # each nvdisasm takes some 50 times its cubin's size in memory
_OPTIONS = ("--print-code", "--no-dataflow", "--print-line-info-inline")
_MOST_INDICES = 5000  # beyond this, a list of functions could outgrow the limit on one argument
_INSTRUCTION_BYTES = 16
_VARIABLE = re.compile(r"c\[0x([34])\]\[(U?R\w+)?\+?(0x[0-9a-f]+)?\]")
_MOVE = re.compile(r"(U?R\d+), (?:RZ, RZ, )?(0x[0-9a-f]+|RZ)\s*$")


def available() -> bool:
    """Whether the `code` extra is installed."""
    return tools.find("nvdisasm") is not None


def read(image: bytes, name: str) -> Code | None:
    """One kernel of a cubin, by its symbol. None without the `code` extra."""
    return read_all(image, [name]).get(name)


def read_all(image: bytes, names: Sequence[str]) -> dict[str, Code]:
    """Those of the kernels that the cubin has, in one run of nvdisasm; none without the `code` extra.

    Code that nvdisasm refuses, such as that of an architecture it has dropped, gets a record with no mix.
    """
    cubin = Cubin(image)
    if not available() or not (names := [name for name in names if name in cubin.functions]):
        return {}
    try:
        return dict(_records(cubin, names, _cached_listing(cubin, names)))
    except tools.ToolError:
        return {name: cubin.outline(name) for name in names}


def read_file(path: Path, names: Sequence[str]) -> dict[str, Code]:
    """As `read_all`, but it leaves nothing in the cache, and raises `ToolError` for code that nvdisasm refuses."""
    cubin = Cubin(path.read_bytes())
    return dict(_records(cubin, names, tools.output("nvdisasm", *_options(cubin, names), path)))


def _options(cubin: Cubin, names: Sequence[str]) -> tuple[str, ...]:
    indices = ",".join(str(cubin.functions[name]) for name in sorted(names))
    return (*_OPTIONS, "--cuda-function-index", indices) if len(names) <= _MOST_INDICES else _OPTIONS


def _cached_listing(cubin: Cubin, names: Sequence[str]) -> list[str]:
    """nvdisasm takes half a second to start, which is ten times what NVRTC takes over a small kernel."""
    options, tool = _options(cubin, names), tools.require("nvdisasm")
    key = hashlib.sha256(repr((options, tool.stat().st_size)).encode() + cubin.image).hexdigest()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (it never raises)
    entry = Path(home, "gpuperf", "nvdisasm", f"{key}.gz")
    with suppress(OSError, EOFError, zlib.error):  # gzip's checksum also tells an entry that is still being written
        if listing := gzip.decompress(entry.read_bytes()).decode():
            return listing.splitlines()
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin.image)
        file.flush()
        listing = "".join(tools.output("nvdisasm", *options, file.name))
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(gzip.compress(listing.encode(), compresslevel=3))
    return listing.splitlines()


def _records(cubin: Cubin, names: Sequence[str], listing: Iterable[str]) -> Iterator[tuple[str, Code]]:
    wanted = set(names)
    for name, routines in disassembly.parse(listing):
        if name in wanted:
            yield name, _record(cubin, name, routines)


def _record(cubin: Cubin, name: str, routines: list[Routine]) -> Code:
    code = [instruction for routine in routines for instruction in routine.instructions]
    variables: dict[str, int] = {}
    encoded, described = bytearray(cubin.instructions(name)), []
    callees, function = {}, ""
    for index, instruction in enumerate(code):
        if instruction.opcode.startswith("CALL.ABS"):
            callees[instruction.address], function = function, ""
        if "c[0x" not in instruction.operands or not (place := _VARIABLE.search(instruction.operands)):
            continue
        # Where a variable lies depends on the rest of its module. It goes by the order in which it is first used.
        bank, register, offset = int(place[1]), place[2] or "RZ", int(place[3] or "0", 16)
        holders = [instruction]
        if bank == 4 and "RZ" not in register and (move := _last_move(code[:index], register)):
            holders.append(move[0])
            offset += move[1]
        variable, within = cubin.variable(bank, offset)
        if bank == 4 and variable in mix.SYSTEM_CALLS:
            function = variable
        rest = instruction.operands.replace(place[0], "" if "RZ" in register else register).strip()
        number = variables.setdefault(variable, len(variables))
        described.append((instruction.guard, instruction.opcode, rest, bank, number, within))
        for holder in holders:
            encoded[holder.address : holder.address + _INSTRUCTION_BYTES] = bytes(_INSTRUCTION_BYTES)
    digest = hashlib.sha256(encoded + cubin.literals(name) + "".join(map(repr, described)).encode())
    return mix.classify(replace(cubin.outline(name), digest=digest.hexdigest()[:DIGEST_LENGTH]), routines, callees)


def _last_move(code: list[Instruction], register: str) -> tuple[Instruction, int] | None:
    """The instruction that last wrote to the register, if it put a number there, and that number."""
    last = next((each for each in reversed(code) if each.operands.startswith(f"{register},")), None)
    if last and "MOV" in last.opcode and (found := _MOVE.match(last.operands)):
        return last, 0 if found[2] == "RZ" else int(found[2], 16)
    return None
