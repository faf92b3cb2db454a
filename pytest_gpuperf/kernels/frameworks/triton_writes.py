"""Which of a Triton kernel's tensors it may write to, from its TTIR."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

_VALUE = r"%[\w.$-]+"
_POINTER = re.compile(r"!tt\.(ptr|tensordesc)")
_WRITE = re.compile(r"store|atomic|descriptor_reduce|scatter|call|inline_asm|extern|ptr_to_int")
_OPERATION = re.compile(rf'\s*(?:((?:{_VALUE}(?::\d+)?(?:, )?)+) = )?"?([\w.^]+)(.*)')
_BRANCH = "any branch"


def read_and_written(kernel: Any, args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return the tensors of a launch that it only reads, and the others."""
    found, flags = list(tensors(args)), written_parameters(kernel.asm.get("ttir", ""))
    if len(flags) != len(found):
        return [], found
    pairs = list(zip(found, flags, strict=True))
    return [each for each, written in pairs if not written], [each for each, written in pairs if written]


def tensors(args: Sequence[Any]) -> Iterator[Any]:
    """Those among a kernel's arguments, also within tuples, tensor descriptors and `triton.reinterpret`."""
    for each in args:
        if isinstance(each, tuple):
            yield from tensors(each)
        elif hasattr(tensor := getattr(each, "base", each), "data_ptr"):
            yield tensor


@lru_cache(maxsize=256)
def written_parameters(ttir: str) -> tuple[bool, ...]:
    """Say for each pointer or tensor descriptor, in order, whether the TTIR writes through it. In doubt, it does."""
    sources: dict[str, set[str]] = defaultdict(set)
    targets: set[str] = set()
    parameters: list[str] = []
    regions: dict[int, tuple[list[str], list[str]]] = {}  # by indentation: the results, and what a loop carries
    for line in ttir.splitlines():
        if not (found := _OPERATION.match(line)):
            continue
        results, operation, rest = re.findall(_VALUE, found[1] or ""), found[2], found[3]
        operands, indent = re.findall(_VALUE, rest), len(line) - len(line.lstrip())
        if operation == "tt.func":
            parameters = parameters or re.findall(rf"({_VALUE}): !tt\.(?:ptr|tensordesc)", rest)
        elif operation in ("scf.for", "scf.while", "scf.if"):
            carried = re.findall(rf"({_VALUE}) = ({_VALUE})", rest)[operation == "scf.for" :]
            regions[indent] = results, [name for name, _ in carried]
            for name, first in carried:
                sources[name].add(first)
            for result in results:
                sources[result].update(first for _, first in carried)
        elif not _POINTER.search(rest):
            continue
        elif operation == "scf.yield" or operation.startswith(("scf.condition", "cf.")):
            results, names = regions.get(indent - 2, ([], []))
            for name, operand in zip(names, operands, strict=False):
                sources[name].add(operand)
            for name in results if operation == "scf.yield" else [*results, _BRANCH]:
                sources[name].update(operands)
        elif operation.startswith("^"):
            for name in operands:
                sources[name].add(_BRANCH)
        elif _WRITE.search(operation):
            targets.update(operands[:1] if "store" in operation or "atomic" in operation else operands)
        elif "load" not in operation:
            for result in results:
                sources[result].update(operands)
    pending = list(targets)
    while pending:
        fresh = sources[pending.pop()] - targets
        targets |= fresh
        pending += fresh
    return tuple(name in targets for name in parameters)


def makes_pointers(ttir: str) -> bool:
    """Whether it turns numbers into addresses, and so may write to tensors that are not among its arguments."""
    return "tt.int_to_ptr" in ttir
