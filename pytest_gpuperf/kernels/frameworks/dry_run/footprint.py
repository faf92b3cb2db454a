"""What a dry run learns from a launch: what is stored of it, and which of its pointers it may write through."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pytest_gpuperf.kernels.code import reader
from pytest_gpuperf.kernels.frameworks.triton import work_of
from pytest_gpuperf.records.footprint import Footprint, Work

if TYPE_CHECKING:
    from pytest_gpuperf.kernels.frameworks.dry_run.triton_driver import SkippedLaunch

Compiled = tuple[Work, bytes]
"""One launch, and its cubin. It keeps no tensor alive."""

_VALUE = r"%[\w.$-]+"
_POINTER = re.compile(r"!tt\.(ptr|tensordesc)")
_WRITE = re.compile(r"store|atomic|descriptor_reduce|scatter|call|inline_asm|extern|ptr_to_int")
_OPERATION = re.compile(rf'\s*(?:((?:{_VALUE}(?::\d+)?(?:, )?)+) = )?"?([\w.^]+)(.*)')
_BRANCH = "any branch"


def compiled(launch: "SkippedLaunch") -> Compiled:
    kernel = launch.kernel
    source = getattr(getattr(kernel.src, "fn", None), "src", "")
    operands = ", ".join(map(_operand, tensors(launch.args)))
    work = replace(
        work_of(kernel, launch.grid), config=launch.config, operands=operands, operations=_operations(source)
    )
    return work, kernel.kernel


def footprint(launches: Sequence[Compiled], stopped_at: str | None) -> Footprint:
    """Launches that are alike make one entry. Other launches of the same kernel are numbered."""
    work, code, seen = [], {}, Counter[str]()
    for (each, cubin), count in Counter(launches).items():
        name = f"{each.name}[{each.config}]" if each.config else each.name
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        work.append(replace(each, name=name, function=each.name, count=count))
        if found := reader.read(cubin, each.name):
            code[name] = found
    registers = max((each.registers or 0 for each in work), default=None)
    return Footprint(registers=registers, work=tuple(work), code=code, dry_run=True, stopped_at=stopped_at)


def tensors(args: Sequence[Any]) -> Iterator[Any]:
    """Those among a kernel's arguments, also within tuples, tensor descriptors and `triton.reinterpret`."""
    for each in args:
        if isinstance(each, tuple):
            yield from tensors(each)
        elif hasattr(tensor := getattr(each, "base", each), "data_ptr"):
            yield tensor


def _operand(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}[{','.join(map(str, getattr(tensor, 'shape', ())))}]"


def _operations(source: str) -> str:
    found = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
                found.add(name)
            case ast.operator():
                found.add(type(node).__name__)
    return " ".join(sorted(found))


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
