"""Parses nvdisasm's listing into instructions, and finds the loops that they lie in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+/\*([0-9a-f]{4,})\*/\s+(@\S+)?\s*([A-Z][\w.]*)\s*([^;]*);")
_SECTION = re.compile(r"\s+\.section\s+\.text\.([^,]+),")
_LINE = re.compile(r'\s+//## File "(.*?)", line (\d+)')
_LABEL = re.compile(r"\.L_\w+")
_LIBRARY_HEADER = re.compile(
    r"/(nvidia/\w+/include|cuda[-\d.]*/(targets/[^/]+/)?include|cupy/_core/include|triton/language|c\+\+)/"
)
_JUMPS = ("BRA", "BRX", "JMP", "JMX", "CALL")  # a CALL of a label is a jump too
_ENDS = ("EXIT", "RET")


class Instruction(NamedTuple):
    address: int
    guard: str | None
    opcode: str
    """With its modifiers, as in LDG.E.128."""
    operands: str
    line: tuple[str, int] | None


@dataclass
class Routine:
    """A function's own body, or a subroutine that follows it in the same section."""

    name: str
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """The index of the instruction that each one stands before."""


def parse(listing: Iterable[str]) -> Iterator[tuple[str, list[Routine]]]:
    """Each function's name and its routines, one function at a time."""
    name, routines, line, inlined = "", [Routine("")], None, False
    for text in listing:
        if found := _INSTRUCTION.match(text):
            routines[-1].instructions.append(Instruction(int(found[1], 16), found[2], found[3], found[4], line))
            inlined = False
        elif found := _LINE.match(text):
            # Frames come innermost first. The first that is not in a library's header is the one to show.
            if not inlined:
                line = (PurePosixPath(found[1]).name, int(found[2]))
                inlined = not _LIBRARY_HEADER.search(found[1])
        elif found := _SECTION.match(text):
            if name:
                yield name, routines
            name, routines, line = found[1], [Routine(found[1])], None
        elif (label := text.rstrip()).endswith(":") and not label[0].isspace():
            if label.startswith("."):
                routines[-1].labels[label[:-1]] = len(routines[-1].instructions)
            elif routines[-1].instructions:
                routines.append(Routine(label[:-1]))
    if name:
        yield name, routines


def loops(routine: Routine) -> list[list[int]]:
    """The indices of each loop's instructions.

    They come from the flow of control: a jump backwards is often only the way back from a rare case at the end.
    """
    blocks, successors = _blocks(routine)
    predecessors = defaultdict(list)
    for block, targets in successors.items():
        for target in targets:
            predecessors[target].append(block)
    entered, left, latches = _search(successors)
    found = []
    for header, pending in latches.items():
        body = {header}
        while pending:
            block = pending.pop()
            if block not in body and entered[header] < entered.get(block, -1) < left[header]:
                body.add(block)
                pending += predecessors[block]
        found.append([index for block in sorted(body) for index in blocks[block]])
    return found


def _blocks(routine: Routine) -> tuple[dict[int, range], dict[int, list[int]]]:
    """Basic blocks, and where each one can lead. A block goes by the index of its first instruction."""
    code, labels = routine.instructions, routine.labels
    exits: dict[int, list[int]] = {}
    for index, (_, guard, opcode, operands, _) in enumerate(code):
        if opcode.startswith(_JUMPS) and (targets := _LABEL.findall(operands)):
            always = not guard and (operands.startswith("`") or opcode.startswith(("BRX", "JMX")))
            always = always and not opcode.startswith(("CALL", "BRA.DIV", "BRA.CONV"))
            exits[index] = [labels[target] for target in targets if target in labels] + ([] if always else [index + 1])
        elif opcode.startswith(_ENDS) and not guard and not operands.lstrip("!").startswith("P"):
            exits[index] = []
    starts = sorted({0, len(code), *labels.values(), *(index + 1 for index in exits)})
    blocks = {start: range(start, end) for start, end in pairwise(starts)}
    return blocks, {
        start: [target for target in exits.get(block[-1], [block.stop]) if target in blocks]
        for start, block in blocks.items()
    }


def _search(successors: dict[int, list[int]]) -> tuple[dict[int, int], dict[int, int], dict[int, list[int]]]:
    """Depth first: when each block was entered and left, and the blocks that lead back to each loop's header."""
    entered, left, latches = {0: 0}, {}, defaultdict(list)
    path = [(0, iter(successors.get(0, ())))]
    while path:
        block, targets = path[-1]
        if (target := next(targets, None)) is None:
            left[path.pop()[0]] = len(entered)
        elif target not in entered:
            entered[target] = len(entered)
            path.append((target, iter(successors[target])))
        elif target not in left:
            latches[target].append(block)
    return entered, left, latches
