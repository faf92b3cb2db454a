"""What is stored of the kernels that a dry run compiles."""

import ast
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf.kernels.code import names, reader
from pytest_gpuperf.kernels.code.cubin import Cubin
from pytest_gpuperf.kernels.frameworks.dry_run.cupy_driver import CupyLaunch
from pytest_gpuperf.kernels.frameworks.triton import work_of
from pytest_gpuperf.kernels.frameworks.triton_writes import tensors
from pytest_gpuperf.records.footprint import Footprint, LaunchGroup

Compiled = tuple[LaunchGroup, bytes]
"""One launch, by its kernel's symbol, and its cubin. It keeps no array alive."""

_WORD_BYTES = 4


def of_triton(kernel: Any, grid: Any, args: Sequence[Any], config: str | None) -> Compiled:
    source = getattr(getattr(kernel.src, "fn", None), "src", "")
    operands = ", ".join(map(_operand, tensors(args)))
    return replace(
        work_of(kernel, grid), config=config, operands=operands, operations=_operations(source)
    ), kernel.kernel


def of_cupy(launch: CupyLaunch) -> Compiled:
    symbol, cubin = launch.function.symbol, launch.function.cubin
    code = Cubin(cubin).outline(symbol)
    work = LaunchGroup(
        name=symbol,
        count=1,
        grid=launch.grid,
        block=launch.block,
        registers=code.registers,
        shared_bytes=launch.shared_bytes,
        spills=(code.local_bytes or 0) // _WORD_BYTES,
    )
    return work, cubin


def footprint(launches: Sequence[Compiled]) -> Footprint:
    """Launches that are alike make one entry. Other launches of the same kernel are numbered."""
    work, code, seen = [], {}, Counter[str]()
    for (each, cubin), count in Counter(launches).items():
        function = names.readable(each.name)
        name = f"{function}[{each.config}]" if each.config else function
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        work.append(replace(each, name=name, function=function, count=count))
        if found := reader.read(cubin, each.name):
            code[name] = found
    registers = max((each.registers or 0 for each in work), default=None)
    return Footprint(registers=registers, work=tuple(work), code=code, dry_run=True)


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
