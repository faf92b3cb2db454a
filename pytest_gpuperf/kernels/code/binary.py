"""The kernels of a shared library, an object, an archive, a fatbin or a cubin, as cuobjdump extracts them.

cuobjdump holds all that it has unpacked in memory, which is gigabytes for a large library. So it is given the
library's fatbins a few at a time, and their cubins are deleted before the next ones are unpacked.
"""

import os
import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from pytest_gpuperf.kernels.code import fatbins, names, reader, tools
from pytest_gpuperf.kernels.code.cubin import Cubin, DamagedError
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Code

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
            known = ", ".join(sorted(architectures, key=Architecture.parse))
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
        except (DamagedError, tools.ToolError, struct.error, IndexError) as error:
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


class Pairing(NamedTuple):
    pairs: list[tuple[Kernel, Kernel]]
    gone: list[Kernel]
    new: list[Kernel]
    successors: list[tuple[Kernel, Kernel]]
    """The gone and new ones that differ only in parameters or template arguments, or as sm_90 and sm_90a do."""


def pair(old: list[Kernel], new: list[Kernel]) -> Pairing:
    """Find which kernel of one build is which of another. Static ones and copies of a template can share a name."""
    pairs = []
    for before, after in _groups(old, new, lambda kernel: (names.stable(kernel.name), kernel.module.architecture)):
        pairs += _namesakes(before, after)
    paired = {kernel for both in pairs for kernel in both}
    gone, added = ([kernel for kernel in side if kernel not in paired] for side in (old, new))
    successors = []
    if gone and added:
        for before, after in _groups(gone, added, _loosely):
            if len(before) == len(after):
                successors += _namesakes(before, after)
        paired = {kernel for both in successors for kernel in both}
        left = ([kernel for kernel in side if kernel not in paired] for side in (gone, added))
        for before, after in _groups(next(left), next(left), partial(_loosely, short=names.template)):
            if len(before) == len(after) == 1:
                successors.append((before[0], after[0]))
    return Pairing(pairs, gone, added, successors)


def _loosely(kernel: Kernel, short: Callable[[str], str] = names.without_parameters) -> Hashable:
    return short(names.signature(kernel.name)), Architecture.parse(kernel.module.architecture).number


def _groups(
    old: Iterable[Kernel], new: Iterable[Kernel], key: Callable[[Kernel], Hashable]
) -> list[tuple[list[Kernel], list[Kernel]]]:
    groups: dict[Hashable, tuple[list[Kernel], list[Kernel]]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((old, new)):
        for kernel in kernels:
            groups[key(kernel)][side].append(kernel)
    return list(groups.values())


def _namesakes(old: list[Kernel], new: list[Kernel]) -> list[tuple[Kernel, Kernel]]:
    """The other kernels of its cubin say which one a kernel is; failing that its code does, and then its place."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    pairs: dict[Kernel, Kernel] = {}
    keys: tuple[Callable[[Kernel], Hashable], ...] = (
        lambda kernel: (kernel.module.members, kernel.code.digest),
        lambda kernel: kernel.module.members,
        lambda kernel: kernel.code.digest,
    )
    for key in keys:
        for before, after in _groups(old, new, key):
            pairs |= zip(before, after, strict=False)
        taken = set(pairs.values())
        old, new = [each for each in old if each not in pairs], [each for each in new if each not in taken]
    for earlier, later in sorted(product(old, new), key=_unlikeness):
        if earlier not in pairs and later not in taken:
            pairs[earlier] = later
            taken.add(later)
    return list(pairs.items())


def _unlikeness(both: tuple[Kernel, Kernel]) -> float:
    before, after = (kernel.module.members for kernel in both)
    return len(before ^ after) / len(before | after)
