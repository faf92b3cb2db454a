"""From the launches of a dry run to what is stored of them."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from pytest_gpuperf.kernels.code import reader
from pytest_gpuperf.kernels.frameworks.triton import work_of
from pytest_gpuperf.records.footprint import Footprint, Work

if TYPE_CHECKING:
    from pytest_gpuperf.kernels.frameworks.dry_run.triton_driver import Launch

Compiled = tuple[Work, bytes]
"""One launch, and its cubin. It keeps no tensor alive."""


def compiled(launch: "Launch") -> Compiled:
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
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        work.append(replace(each, name=name, count=count))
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
