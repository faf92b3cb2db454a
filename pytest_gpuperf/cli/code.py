"""`gpuperf code FILE [FILE]`"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from pytest_gpuperf.cli import FAILED, OK
from pytest_gpuperf.gate import code as rules
from pytest_gpuperf.gate.findings import worded
from pytest_gpuperf.kernels.code import fatbins, names, tools
from pytest_gpuperf.kernels.code.binary import Binary, Kernel, pair
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import BinaryKernel, Code, Status
from pytest_gpuperf.report import binaries
from pytest_gpuperf.report.progress import STDERR, Progress, log_to_stderr
from pytest_gpuperf.report.text import printable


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
    for tool in ("cuobjdump", "nvdisasm"):
        tools.require(tool)
    wanted = _architectures(options.arch)
    files = [Binary(path) for path in (options.old, options.new) if path]
    with Progress(True, log_to_stderr, STDERR) as progress:
        sides = [_kernels(file, wanted, options.kernel, progress) for file in files]
        if not any(sides):
            raise GpuperfError(f"no kernel has {options.kernel!r} in its name")
        rows = _compared(files, sides, progress) if options.new else [_row(kernel) for kernel in sides[0]]
    if options.json:
        print("[", end="")
        for index, row in enumerate(rows):
            print("," if index else "", msgspec.json.encode(row).decode(), sep="\n", end="")
        print("\n]")
    else:
        for line in binaries.changes(rows, options.all) if options.new else binaries.listing(rows):
            print(printable(line))
    architectures = [{Architecture.parse(kernel.module.architecture).number for kernel in side} for side in sides]
    if options.new and all(architectures) and not set.intersection(*architectures):
        print("ERROR: the files are built for different architectures, so nothing was compared", file=sys.stderr)
        return FAILED
    return FAILED if any(row.harmful for row in rows) else OK


def _architectures(given: list[str]) -> Callable[[str], bool]:
    wanted = {Architecture.parse(text) for each in given for text in each.split(",")}

    def is_wanted(name: str) -> bool:
        architecture = Architecture.parse(name)
        return not wanted or architecture in wanted or Architecture(architecture.number) in wanted

    return is_wanted


def _kernels(file: Binary, wanted: Callable[[str], bool], text: str, progress: Progress) -> list[Kernel]:
    found = file.kernels(wanted, lambda share: progress.advance(f"reading {file.path.name}", share))
    return [kernel for kernel in found if text in kernel.name or text in names.signature(kernel.name)]


def _compared(files: list[Binary], sides: list[list[Kernel]], progress: Progress) -> list[BinaryKernel]:
    pairs, gone, new, successors = pair(*sides)
    differing = [both for both in pairs + successors if both[0].code.digest != both[1].code.digest]
    total, done = sum(kernel.instruction_bytes for both in differing for kernel in both), 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress.advance(f"disassembling the {len(differing)} kernels that differ", done / max(total, 1))

    read: dict[Kernel, Code] = {}
    for side, file in enumerate(files):
        read |= file.disassemble((both[side] for both in differing), advance)
    earlier, fresh = {after: before for before, after in pairs + successors}, set(new)
    rows = []
    for kernel in sides[1]:
        before = earlier.get(kernel)
        found = rules.compare(read[before], read[kernel]) if before and kernel in read else []
        row = _row(kernel, "new" if kernel in fresh else "changed" if found else "same")
        rows.append(
            msgspec.structs.replace(
                row,
                harmful=any(each.harmful for each in found),
                findings=tuple(map(worded, found)),
                previous_name=before.name if before and before.name != kernel.name else None,
            )
        )
    return rows + [_row(kernel, "gone") for kernel in gone]


def _row(kernel: Kernel, status: Status | None = None) -> BinaryKernel:
    return BinaryKernel(
        name=kernel.name,
        architecture=kernel.module.architecture,
        status=status,
        demangled=names.signature(kernel.name),
        device_function=kernel.device_function,
        registers=kernel.code.registers,
        local_bytes=kernel.code.local_bytes,
        instruction_bytes=kernel.instruction_bytes,
        digest=kernel.code.digest,
        compiler=kernel.code.compiler,
    )
