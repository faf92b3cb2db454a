"""Sorts a function's instructions into the classes that bear on its speed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from pytest_gpuperf.kernels.code.disassembly import Instruction, Routine, loops
from pytest_gpuperf.records.footprint import Code, access

MOST_LINES = 6  # kept for each class, so that a baseline stays small

# The first pattern that matches an opcode and its modifiers gives its class.
_CLASSES = {
    r"LDGSTS": "asynchronous copy",
    r"UTMA(LDG|STG|REDG)|UBLK(CP|RED)": "bulk copy",
    r"LDSM?\b": "shared load",
    r"STSM?\b": "shared store",
    r"LDL\b": "local load",
    r"STL\b": "local store",
    r"TEX\b|TLD": "texture fetch",
    r"DADD": "fp64 addition",
    r"DMUL": "fp64 multiplication",
    r"DFMA": "fp64 multiply-add",
    r"DSETP|DMNMX": "fp64 comparison",
    r"(F2F|I2F|F2I|FRND)\b.*\.F64": "fp64 conversion",
    r"FFMA": "fp32 multiply-add",
    r"[HIQB]GMMA|UTC\w*MMA": "warpgroup tensor core instruction",
    r"[HIDBQO]MMA": "tensor core instruction",
    r"ATOMS": "shared atomic",
    r"ATOMG?\b.*\.CAS": "compare-and-swap",
    r"(ATOM|RED)G?\b": "global atomic",
    r"BAR\b|UCGABAR_WAIT": "barrier",
    r"MEMBAR\b.*\.(GPU|SYS)": "memory fence",
    r"SHFL|REDUX": "warp shuffle",
    r"MUFU": "special function",
}
# The compiler's own subroutines, by a part of their names. A call of one stands for the operation that needs it.
_SUBROUTINES = {
    r"(div|rem)_[su]64": "64-bit integer division",
    r"(div|rem)_[su]16": "integer division",
    r"(div|rcp)\w*_f64|dblrcp|drcp": "fp64 division",
    r"sqrt\w*_f64|dsqrt|drsqrt": "fp64 square root",
    r"div|rcp": "fp32 division",
    r"sqrt": "fp32 square root",
    r"trig_reduction": "fp64 sine or cosine",
    r"accurate_pow": "fp64 power",
}
SYSTEM_CALLS = {"vprintf": "printf call", "malloc": "malloc call", "free": "malloc call", "__assertfail": "assertion"}
_INTERNAL = re.compile(r"(^|\$)__(internal|cuda_sm)")
_GLOBAL = re.compile(r"\d+-bit (load|store)|asynchronous copy|bulk copy|texture fetch")
_UNLOCATED = re.compile(r"instruction|shared (load|store)|fp32 multiply-add|warp shuffle|special function")
_SINE_LIMIT = "105615"  # sinf and its kin reduce an argument beyond this in a loop over a table, and then in fp64
_QUOTIENT = re.compile(r"U?R\d+, U?R\d+(\.reuse)?, (U?R\d+(\.reuse)?|c\[.*\]), U?RZ\s*$")


def classify(outline: Code, routines: list[Routine], callees: dict[int, str]) -> Code:
    """Add the mix to a kernel's record. `callees` names the function of each call through an address, by its own."""
    counts, in_loops = Counter[str](), Counter[str]()
    lines: dict[str, dict[tuple[str, int], bool]] = defaultdict(dict)
    called_at: dict[str, tuple[bool, int]] = {}
    deepest = 0
    for routine in routines:
        if routine is not routines[0] and _INTERNAL.search(routine.name):
            continue
        code = routine.instructions
        classes = list(_classes(code, callees))
        looped, depths = _nesting(routine, classes, *called_at.get(routine.name, (False, 0)))
        deepest = max([deepest, *depths])
        for instruction, names, in_loop, depth in zip(code, classes, looped, depths, strict=True):
            for name in names:
                counts[name] += 1
                in_loops[name] += in_loop
                if instruction.line and name != "instruction":
                    lines[name][instruction.line] = in_loop or lines[name].get(instruction.line, False)
                if name == "function call":
                    callee = _callee(instruction)
                    called_at[callee] = max(called_at.get(callee, (False, 0)), (in_loop, depth))
    located = {name: _by_file(lines[name]) for name in sorted(lines) if not _UNLOCATED.fullmatch(name)}
    mix, in_any_loop = dict(sorted(counts.items())), dict(sorted((+in_loops).items()))
    return replace(outline, mix=mix, in_loops=in_any_loop, loop_depth=deepest, source_lines=located)


def _nesting(
    routine: Routine, classes: list[tuple[str, ...]], in_loop: bool, depth: int
) -> tuple[list[bool], list[int]]:
    """For each instruction: whether it is in any loop, and in how many that touch global memory."""
    looped, depths = [in_loop] * len(classes), [depth] * len(classes)
    has_sine = any("fp32 sine or cosine" in names for names in classes)
    for body in loops(routine):
        if has_sine and _reduces_an_angle([routine.instructions[index].opcode for index in body]):
            for index in body:
                classes[index] = ()
            continue
        moves_data = any(_GLOBAL.fullmatch(name) for name in {name for index in body for name in classes[index]})
        for index in body:
            looped[index] = True
            depths[index] += moves_data
    return looped, depths


def _reduces_an_angle(opcodes: list[str]) -> bool:
    """It multiplies by the digits of 2/pi, from a table, in integers alone."""
    others = any(opcode.startswith(("F", "D", "MUFU", "STG")) for opcode in opcodes)
    return not others and "IMAD.WIDE.U32" in opcodes and any(opcode.startswith("LDG") for opcode in opcodes)


def _classes(code: list[Instruction], callees: dict[int, str]) -> Iterator[tuple[str, ...]]:
    divides = any("I2F" in each.opcode and each.opcode.endswith(".RP") for each in code)
    has_sine = any(each.opcode.startswith("FSETP") and _SINE_LIMIT in each.operands for each in code)
    of_sine = Counter[str]()  # the fp64 instructions that are still to come in a sine's rare case
    for each in code:
        opcode, names = each.opcode, _by_opcode(each.opcode)
        if opcode == "NOP" or each.guard == "@!PT":
            names = ()
        elif opcode.startswith("CALL"):
            names += _call(callees.get(each.address) or _callee(each))
        elif divides and opcode == "IMAD.HI.U32" and _QUOTIENT.match(each.operands):
            names += ("integer division",)  # counted where it is used: the divisor's reciprocal may be hoisted
        elif has_sine and opcode == "I2F.F64.S64":
            names = ("instruction", "fp32 sine or cosine")
            of_sine.update(("DMUL", "F2F.F32.F64", "DSETP.GEU.AND"))
        elif has_sine and of_sine[opcode] > 0:
            of_sine[opcode] -= 1
            names = ("instruction",)
        yield names


@cache
def _by_opcode(opcode: str) -> tuple[str, ...]:
    operation = opcode.partition(".")[0]
    if operation in ("LDG", "LD", "STG", "ST"):
        width = re.search(r"\.[US]?(8|16|64|128|256)\b", opcode)
        name = access(int(width[1]) if width else 32, "load" if operation.startswith("LD") else "store")
        return ("instruction", name, "volatile access") if ".STRONG.SYS" in opcode else ("instruction", name)
    return ("instruction", *[name for pattern, name in _CLASSES.items() if re.match(pattern, opcode)][:1])


def _callee(call: Instruction) -> str:
    return call.operands.partition("`(")[2].partition(")")[0]


def _call(callee: str) -> tuple[str, ...]:
    if callee.startswith(".L"):
        return ()
    if internal := _INTERNAL.search(callee):
        return tuple(name for part, name in _SUBROUTINES.items() if re.search(part, callee[internal.end() :]))[:1]
    return (SYSTEM_CALLS.get(callee, "function call"),)


def _by_file(in_loop: dict[tuple[str, int], bool]) -> dict[str, list[int]]:
    """Group the lines by file. Where there are too many, those in loops are kept."""
    by_file = defaultdict(list)
    for file, line in sorted(sorted(in_loop, key=lambda place: (not in_loop[place], place))[:MOST_LINES]):
        by_file[file].append(line)
    return dict(by_file)
