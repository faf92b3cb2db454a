"""`gpuperf code FILE [FILE]`"""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from pytest_gpuperf.cli import FAILED, OK
from pytest_gpuperf.gate import code as rules
from pytest_gpuperf.gate.findings import worded
from pytest_gpuperf.gate.pairing import pair
from pytest_gpuperf.kernels.code import binary, fatbins, names
from pytest_gpuperf.kernels.code.binary import Binary, Kernel
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import BinaryKernel, Code, Status
from pytest_gpuperf.report import binaries
from pytest_gpuperf.report.progress import STDERR, Progress, log_to_stderr
from pytest_gpuperf.report.text import printable, wrapped


def declare_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="FILE", type=Path, help=fatbins.KINDS)
    parser.add_argument("new", metavar="FILE", type=Path, nargs="?", help="a later build, to compare with the first")
    parser.add_argument(
        "--arch",
        action="append",
        default=[],
        metavar="sm_90",
        help="only these architectures, separated by commas; sm_90 includes sm_90a",
    )
    parser.add_argument("--kernel", metavar="TEXT", default="", help="only the kernels with this text in their names")
    parser.add_argument("--all", action="store_true", help="print every change, and not only the first of each kind")
    parser.add_argument("--json", action="store_true", help="print one list, with an object for each kernel")


def run_code(options: argparse.Namespace) -> int:
    wanted = {str(Architecture.parse(text)) for each in options.arch for text in each.split(",")}
    with Progress(True, log_to_stderr, STDERR) as progress, ExitStack() as stack:
        files = [
            stack.enter_context(binary.opened(path, progress.advance)) for path in (options.old, options.new) if path
        ]
        sides = [[kernel for kernel in file.kernels(wanted) if _is_named(kernel, options.kernel)] for file in files]
        if not any(sides):
            raise GpuperfError(f"no kernel has {options.kernel!r} in its name")
        rows = list(_compared(files, sides) if options.new else map(_row, sides[0]))
    for file in files:
        for warning in file.warnings:
            print(wrapped(f"Warning: {warning}"), file=sys.stderr)
    if options.json:
        print("[", end="")
        for index, row in enumerate(rows):
            print("," if index else "", msgspec.json.encode(row).decode(), sep="\n", end="")
        print("\n]")
    else:
        for line in binaries.changes(rows, options.all) if options.new else binaries.listing(rows):
            print(printable(line))
    if options.new and all(row.status in ("new", "gone") for row in rows):
        print("ERROR: the files have no kernel and architecture in common, so nothing was compared", file=sys.stderr)
        return FAILED
    return FAILED if any(row.harmful for row in rows) else OK


def _is_named(kernel: Kernel, text: str) -> bool:
    return text in kernel.name or text in names.signature(kernel.name)


def _compared(files: Sequence[Binary], sides: Sequence[list[Kernel]]) -> Iterator[BinaryKernel]:
    earlier, later = map(binary.by_architecture, sides)
    for architecture in earlier | later:
        old, new = earlier.get(architecture, {}), later.get(architecture, {})
        before, after = _code(files[0], old, new), _code(files[1], new, old)
        pairs = pair(before, after)
        for name, kernel in new.items():
            found = rules.compare(before[pairs[name]], after[name]) if name in pairs else []
            previous = old[pairs[name]].name if name in pairs else kernel.name
            yield msgspec.structs.replace(
                _row(kernel, "new" if name not in pairs else "changed" if found else "same"),
                harmful=any(each.harmful for each in found),
                findings=tuple(map(worded, found)),
                previous_name=None if previous == kernel.name else previous,
            )
        yield from (_row(old[name], "gone") for name in sorted(old.keys() - pairs.values()))


def _code(file: Binary, own: Mapping[str, Kernel], other: Mapping[str, Kernel]) -> dict[str, Code]:
    """Return the code of one side's kernels. An outline will do for one that the other side has as it is."""
    same = {name for name in own.keys() & other.keys() if own[name].code.digest == other[name].code.digest}
    read = file.disassemble(own[name] for name in own if name not in same) if other.keys() - same else {}
    return {name: read.get(kernel, kernel.code) for name, kernel in own.items()}


def _row(kernel: Kernel, status: Status | None = None) -> BinaryKernel:
    return BinaryKernel(
        name=kernel.name,
        architecture=kernel.architecture,
        status=status,
        demangled=names.signature(kernel.name),
        device_function=kernel.device_function,
        registers=kernel.code.registers,
        local_bytes=kernel.code.local_bytes,
        instruction_bytes=kernel.instruction_bytes,
        digest=kernel.code.digest,
        compiler=kernel.code.compiler,
    )
