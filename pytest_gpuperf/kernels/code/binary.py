"""The kernels of whatever a project builds, as cuobjdump extracts them.

cuobjdump holds all that it has unpacked in memory, which is gigabytes for a large library. So it is given the
library's fatbins a few at a time.
"""

import hashlib
import os
import re
import struct
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.kernels.code import fatbins, names, reader, tools
from pytest_gpuperf.kernels.code.cubin import Cubin, DamagedError
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Code

BATCH_BYTES = 4 << 20  # of fatbins, which can unpack to thirty times that
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)  # the last for a password or an unknown method
_TEMPORARY = re.compile(r"( in)? '[^']*input'")
_EXTRACTED = re.compile(r"Extracting ELF file +\d+: (.*\.(sm_\w+)\.cubin)$")

Source = str | os.PathLike[str] | bytes
Report = Callable[[str, float], None]
"""Is told what is being done, and what share of that is done."""


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    name: str
    """Mangled."""
    architecture: str
    batch: int
    file: str
    neighbours: str
    """A digest of the names in its cubin, which tells it from another kernel of its name."""
    code: Code
    """Its outline, with no mix."""
    instruction_bytes: int
    device_function: bool


@contextmanager
def opened(source: Source, report: Report) -> Iterator["Binary"]:
    """Open a file, every file under a folder or in a wheel, or the bytes of one."""
    for tool in ("cuobjdump", "nvdisasm"):
        tools.require(tool)
    name = "the given binary" if isinstance(source, bytes) else str(source)
    with tempfile.TemporaryDirectory(prefix="gpuperf-") as scratch:
        path = Path(scratch, "bytes") if isinstance(source, bytes) else Path(source)
        with _explained(name):
            if isinstance(source, bytes):
                path.write_bytes(source)
            if fatbins.is_zip(path):
                with zipfile.ZipFile(path) as wheel:
                    wheel.extractall(path := Path(scratch, "wheel"))
        yield Binary(name, path, Path(scratch), report)


class Binary:
    def __init__(self, name: str, path: Path, scratch: Path, report: Report) -> None:
        self.warnings: list[str] = []
        self._name, self._scratch, self._report = name, scratch, report
        self._refused: dict[str, tools.ToolError] = {}
        self._batches: list[tuple[Path, list[slice]]] = []
        # A library often has several links to it.
        inside = {
            file.resolve(): f"{name}/{file.relative_to(path)}" for file in sorted(path.rglob("*")) if file.is_file()
        }
        for file, label in inside.items() if path.is_dir() else [(path, name)]:
            with _explained(label):
                self._batches += [(file, batch) for batch in _batches(fatbins.locate(file))]
        if not self._batches:
            raise GpuperfError(f"{name} {fatbins.why_none(path)}")

    def kernels(self, architectures: Collection[str]) -> list[Kernel]:
        """List those of the architectures, or else all, in the file's own order. Nothing is disassembled."""
        found: list[Kernel] = []
        present: set[str] = set()
        with _explained(self._name):
            for batch in range(len(self._batches)):
                self._report(f"reading {Path(self._name).name}", batch / len(self._batches))
                with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                    for path, architecture in self._extract(self._parts(batch), Path(folder)):
                        present.add(architecture)
                        if is_wanted(architecture, architectures):
                            found += _kernels(path, batch, str(path.relative_to(folder)), architecture)
            for architecture, error in self._refused.items():
                if architecture in present or not present:
                    raise error
                if is_wanted(architecture, architectures):
                    self.warnings.append(f"the code of {self._name} for {architecture} was left out: {error}")
            if not found:
                raise GpuperfError(f"{self._name} {self._why_empty(present, architectures)}")
        return found

    def disassemble(self, kernels: Iterable[Kernel]) -> dict[Kernel, Code]:
        """Read the whole code of these kernels. One that nvdisasm refuses keeps its outline."""
        batches: dict[int, dict[str, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
        for kernel in kernels:
            batches[kernel.batch][kernel.file].append(kernel)
        found: dict[Kernel, Code] = {}
        pool, jobs = ThreadPoolExecutor(min(reader.MOST_WORKERS, len(os.sched_getaffinity(0)))), []
        try:
            with _explained(self._name):
                for batch, files in batches.items():
                    self._extract(self._parts(batch), folder := self._scratch / str(batch))
                    jobs += [pool.submit(_disassembled, folder / file, wanted) for file, wanted in files.items()]
                for done, job in enumerate(jobs):
                    self._report(f"disassembling {Path(self._name).name}", done / len(jobs))
                    found |= job.result()
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _parts(self, batch: int) -> list[bytes]:
        path, parts = self._batches[batch]
        with path.open("rb") as file:
            return [os.pread(file.fileno(), part.stop - part.start, part.start) for part in parts]

    def _extract(self, parts: list[bytes], folder: Path) -> list[tuple[Path, str]]:
        """Unpack the cubins, and return the file and the architecture of each.

        cuobjdump names a cubin after its source file where it knows that, and writes it over any other of that name.
        It also refuses a whole fatbin over one architecture. Then each fatbin is unpacked alone, or each entry of one.
        """
        whole = all(map(fatbins.is_fatbin, parts))
        try:
            if whole or len(parts) == 1:
                lines = _cuobjdump(parts, folder, "--extract-elf", "all")
                cubins = [(folder / found[1], found[2]) for line in lines if (found := _EXTRACTED.match(line))]
                if len(dict(cubins)) == len(cubins):
                    return cubins
        except tools.ToolError as error:
            if not whole:
                raise
            if len(parts) == 1 and len(list(fatbins.entries(parts[0]))) < 2:
                self._refused[fatbins.architecture(parts[0])] = error
                return []
        smaller = parts if len(parts) > 1 else fatbins.entries(parts[0])
        return [cubin for index, part in enumerate(smaller) for cubin in self._extract([part], folder / str(index))]

    def _why_empty(self, present: set[str], architectures: Collection[str]) -> str:
        if present and not any(is_wanted(each, architectures) for each in present):
            known = ", ".join(sorted(present, key=Architecture.parse))
            return f"has no machine code for that architecture; it has {known}"
        for batch in range(len(self._batches)):
            if "PTX file" in "".join(_cuobjdump(self._parts(batch), self._scratch, "--list-ptx")):
                return fatbins.ONLY_PTX
        return "has no kernels in its device code"


def is_wanted(name: str, architectures: Collection[str]) -> bool:
    """Tell whether it is among them, where none means all and sm_90 includes sm_90a."""
    return not architectures or name in architectures or _family(name) in architectures


def by_architecture(kernels: Iterable[Kernel]) -> dict[str, dict[str, Kernel]]:
    """Give each kernel a name that is its own within its architecture, and the same in the next build.

    Static kernels and copies of a template share a name. Their neighbours tell them apart, or else their code.
    """
    namesakes = defaultdict(list)
    for kernel in kernels:
        namesakes[_family(kernel.architecture), names.signature(kernel.name)].append(kernel)
    found: dict[str, dict[str, Kernel]] = defaultdict(dict)
    for (architecture, name), copies in namesakes.items():
        uses = Counter(kernel.neighbours for kernel in copies)
        for kernel in copies:
            mark = kernel.neighbours if uses[kernel.neighbours] == 1 else kernel.code.digest
            found[architecture][f"{name} #{mark[:8]}" if len(copies) > 1 else name] = kernel
    return {architecture: found[architecture] for architecture in sorted(found, key=Architecture.parse)}


def machine_code(file: Binary, kernels: Mapping[str, Kernel], known: Iterable[Code]) -> dict[str, Code]:
    """Read the code of each kernel. Only those whose bytes are not among the `known` are disassembled."""
    same = {code.bytes_digest: code for code in known}
    read = file.disassemble(kernel for kernel in kernels.values() if kernel.code.digest not in same)
    found = {}
    for name, kernel in kernels.items():
        outline = kernel.code
        figures = {"compiler": outline.compiler, "registers": outline.registers, "local_bytes": outline.local_bytes}
        found[name] = replace(read.get(kernel) or same[outline.digest], bytes_digest=outline.digest, **figures)
    return found


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpuperfError(f"cannot read {name}: {error.strerror}") from None
    except (DamagedError, tools.ToolError, struct.error, IndexError, *_ZIP_ERRORS) as error:
        raise GpuperfError(f"{name} is cut short or damaged: {_TEMPORARY.sub('', str(error))}") from None


def _family(architecture: str) -> str:
    return str(Architecture(Architecture.parse(architecture).number))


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


def _cuobjdump(parts: list[bytes], folder: Path, *options: str) -> list[str]:
    folder.mkdir(exist_ok=True)
    with (folder / "input").open("wb") as file:
        file.writelines(parts)
    return list(tools.output("cuobjdump", *options, "input", folder=folder))


def _kernels(path: Path, batch: int, file: str, architecture: str) -> Iterator[Kernel]:
    cubin = Cubin(path.read_bytes())
    neighbours = hashlib.sha256(repr((architecture, sorted(map(names.stable, cubin.functions)))).encode()).hexdigest()
    for name in cubin.functions:
        size = len(cubin.instructions(name))
        yield Kernel(name, architecture, batch, file, neighbours, cubin.outline(name), size, not cubin.is_kernel(name))


def _disassembled(path: Path, kernels: list[Kernel]) -> dict[Kernel, Code]:
    found: dict[str, Code] = {}
    with suppress(tools.ToolError):
        found = reader.read_file(path, [kernel.name for kernel in kernels])
    return {kernel: found.get(kernel.name, kernel.code) for kernel in kernels}
