"""The kernels of a shared library, an object, an archive, a fatbin or a cubin, as cuobjdump extracts them.

cuobjdump holds all that it has unpacked in memory, which is gigabytes for a large library. So it is given the
library's fatbins a few at a time, and their cubins are deleted before the next ones are unpacked.
"""

import os
import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.kernels.code import elf, fatbins, names, reader, tools
from pytest_gpuperf.kernels.code.cubin import Cubin
from pytest_gpuperf.records.code import Code
from pytest_gpuperf.records.errors import GpuperfError

BATCH_BYTES = 4 << 20  # of fatbins, which can unpack to thirty times that
_TEMPORARY = re.compile(r"( in)? '[^']*input'")
_EXTRACTED = re.compile(r"Extracting ELF file +\d+: (.*\.(sm_\w+)\.cubin)$")

Report = Callable[[float], None]
"""Is told what share of the work is done."""


@dataclass(frozen=True, eq=False)
class Module:
    """One cubin."""

    batch: int
    file: str
    architecture: str
    members: frozenset[int]
    """A hash of the name of each of its kernels, by which its counterpart in another build is known."""


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    name: str
    module: Module
    code: Code
    """Its outline, with no mix."""
    instruction_bytes: int
    device_function: bool


class Binary:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            self._batches = _batches(fatbins.locate(path))

    def kernels(self, wanted: Callable[[str], bool], report: Report) -> list[Kernel]:
        """Those of the wanted architectures, in the file's own order. Nothing is disassembled."""
        found: list[Kernel] = []
        architectures: set[str] = set()
        for batch in range(len(self._batches)):
            report(batch / len(self._batches))
            with self._extracted(batch) as (folder, cubins):
                architectures.update(cubins.values())
                for file, architecture in cubins.items():
                    if wanted(architecture):
                        found += _kernels(Cubin((folder / file).read_bytes()), batch, file, architecture)
        if not found:
            raise GpuperfError(self._why_empty(architectures, wanted))
        return found

    def disassemble(self, kernels: Iterable[Kernel], advance: Callable[[int], None]) -> dict[Kernel, Code]:
        """A kernel that nvdisasm refuses keeps its outline. `advance` is told the bytes of each piece that is done."""
        batches: dict[int, dict[str, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
        for kernel in kernels:
            batches[kernel.module.batch][kernel.module.file].append(kernel)
        found: dict[Kernel, Code] = {}
        for batch, files in batches.items():
            workers = min(reader.MOST_WORKERS, len(os.sched_getaffinity(0)))
            with self._extracted(batch) as (folder, _), ThreadPoolExecutor(workers) as pool:
                for read in pool.map(_disassembled, map(folder.joinpath, files), files.values()):
                    found |= read
                    advance(sum(kernel.instruction_bytes for kernel in read))
        return found

    @contextmanager
    def _extracted(self, batch: int) -> Iterator[tuple[Path, dict[str, str]]]:
        """A folder with the batch's cubins, and the architecture of each."""
        with self._explained(), tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
            cubins = _extract(self._parts(batch), Path(folder))
            yield Path(folder), {str(path.relative_to(folder)): architecture for path, architecture in cubins}

    def _parts(self, batch: int) -> list[bytes]:
        with self.path.open("rb") as file:
            return [os.pread(file.fileno(), part.stop - part.start, part.start) for part in self._batches[batch]]

    def _why_empty(self, architectures: set[str], wanted: Callable[[str], bool]) -> str:
        if architectures and not any(map(wanted, architectures)):
            known = ", ".join(sorted(architectures, key=lambda name: (len(name.rstrip("af")), name)))
            return f"{self.path} has no machine code for that architecture; it has {known}"
        for batch in range(len(self._batches)):
            with self._explained(), tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
                if "PTX file" in "".join(_cuobjdump(self._parts(batch), Path(folder), "--list-ptx")):
                    return f"{self.path} {fatbins.ONLY_PTX}"
        return f"{self.path} has no kernels in its device code"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuperfError(f"cannot read {self.path}: {error.strerror}") from None
        except (elf.DamagedError, tools.ToolError, struct.error, IndexError) as error:
            raise GpuperfError(f"{self.path} is cut short or damaged: {_TEMPORARY.sub('', str(error))}") from None


def _batches(parts: list[slice]) -> list[list[slice]]:
    batches: list[list[slice]] = []
    room = 0
    for part in parts:
        if room < part.stop - part.start:
            batches.append([])
            room = BATCH_BYTES
        batches[-1].append(part)
        room -= part.stop - part.start
    return batches


def _extract(parts: list[bytes], folder: Path) -> list[tuple[Path, str]]:
    """Each cubin's file and architecture.

    cuobjdump names a cubin after its source file where it knows that, and writes it over any other of that name.
    Then each fatbin is unpacked into a folder of its own, or each entry of one.
    """
    if len(parts) == 1 or all(map(fatbins.is_fatbin, parts)):
        lines = _cuobjdump(parts, folder, "--extract-elf", "all")
        cubins = [(folder / found[1], found[2]) for line in lines if (found := _EXTRACTED.match(line))]
        if len(dict(cubins)) == len(cubins):
            return cubins
    smaller = parts if len(parts) > 1 else fatbins.entries(parts[0])
    return [cubin for index, part in enumerate(smaller) for cubin in _extract([part], folder / str(index))]


def _cuobjdump(parts: list[bytes], folder: Path, *options: str) -> list[str]:
    folder.mkdir(exist_ok=True)
    with (folder / "input").open("wb") as file:
        file.writelines(parts)
    return list(tools.output("cuobjdump", *options, "input", folder=folder))


def _kernels(cubin: Cubin, batch: int, file: str, architecture: str) -> list[Kernel]:
    module = Module(batch, file, architecture, frozenset(hash(names.stable(name)) for name in cubin.functions))
    return [
        Kernel(name, module, cubin.outline(name), len(cubin.instructions(name)), not cubin.is_kernel(name))
        for name in cubin.functions
    ]


def _disassembled(path: Path, kernels: list[Kernel]) -> dict[Kernel, Code]:
    found: dict[str, Code] = {}
    with suppress(tools.ToolError):
        found = reader.read_file(path, [kernel.name for kernel in kernels])
    return {kernel: found.get(kernel.name, kernel.code) for kernel in kernels}
