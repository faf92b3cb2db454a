"""The GPU that Triton and a wrapper are told of in a dry run, who asks about it, and what interrupts a wrapper."""

import inspect
import linecache
import sys
from pathlib import PurePath
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, ClassVar

from pytest_gpuperf.kernels.code import occupancy
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError

_REGISTERS = 65_536
_DEFAULT_SHARED_BYTES = 48 * 1024  # what a block can have without opting in to more

# Wrappers size their grids by the number of multiprocessors, which an architecture does not fix. So one common model
# stands for each: its name, its multiprocessors, its memory in GiB and its L2 cache in MiB.
_MODELS = {
    70: ("Tesla V100", 80, 32, 6),
    75: ("Tesla T4", 40, 16, 4),
    80: ("NVIDIA A100", 108, 80, 40),
    86: ("NVIDIA GeForce RTX 3090", 82, 24, 6),
    89: ("NVIDIA L40S", 142, 48, 96),
    90: ("NVIDIA H100", 132, 80, 50),
    100: ("NVIDIA B200", 148, 180, 126),
    120: ("NVIDIA GeForce RTX 5090", 170, 32, 96),
}

_TEST_RUNNERS = {"pytest", "unittest"}

_LIBRARIES = {"torch", "triton", "numpy", "pytest_gpuperf", *sys.stdlib_module_names}


def check_architecture(arch: str) -> str:
    """Spell an architecture as NVRTC would, where there is none to ask."""
    name = str(Architecture.parse(arch))
    if occupancy.multiprocessor(name) is None:
        raise GpuperfError(f"there is no architecture called {arch!r}; there are {', '.join(occupancy.ARCHITECTURES)}")
    return name


class Gpu:
    asked_at_import: ClassVar[dict[str, str]] = {}
    """For each line that asked as its module was imported, the architecture that it keeps for the whole process."""

    def __init__(self, architecture: str) -> None:
        self.architecture = architecture
        self._caches: set[Any] = set()

    def become(self, architecture: str) -> None:
        """Wrappers cache what they learn of the GPU. Those caches are emptied, or one answer would serve for all."""
        self.architecture = architecture
        while self._caches:
            self._caches.pop().cache_clear()

    def asked(self) -> None:
        """Notes each function with a `functools` cache that waits for the answer."""
        frame: FrameType | None = sys._getframe(1)
        while frame:
            function: Any = frame.f_globals.get(frame.f_code.co_name)
            if hasattr(type(function), "cache_clear"):
                self._caches.add(function)
            frame = frame.f_back

    def capability(self) -> tuple[int, int]:
        return divmod(self._number(), 10)

    def torch_properties(self) -> SimpleNamespace:
        """As `torch.cuda.get_device_properties` gives them."""
        (major, minor), limits = self.capability(), self._limits()
        name, multiprocessors, memory_gib, l2_mib = self._model()
        return SimpleNamespace(
            name=name,
            major=major,
            minor=minor,
            multi_processor_count=multiprocessors,
            total_memory=memory_gib << 30,
            L2_cache_size=l2_mib << 20,
            warp_size=occupancy.WARP_THREADS,
            regs_per_multiprocessor=_REGISTERS,
            max_threads_per_block=occupancy.MAX_BLOCK_THREADS,
            max_threads_per_multi_processor=limits.warps * occupancy.WARP_THREADS,
            shared_memory_per_block=_DEFAULT_SHARED_BYTES,
            shared_memory_per_block_optin=limits.block_shared_bytes,
            shared_memory_per_multiprocessor=limits.shared_bytes,
        )

    def triton_properties(self) -> dict[str, int]:
        """As the `get_device_properties` of Triton's driver gives them."""
        return {
            "max_shared_mem": self._limits().block_shared_bytes,
            "max_num_regs": _REGISTERS,
            "multiprocessor_count": self._model()[1],
            "warpSize": occupancy.WARP_THREADS,
        }

    def _number(self) -> int:
        self.asked()
        if place := kernel_module():
            self.asked_at_import[place] = self.architecture
        return Architecture.parse(self.architecture).number

    def _model(self) -> tuple[str, int, int, int]:
        """An architecture with no model of its own takes that of the one before it."""
        own = self._number()
        return _MODELS[max(number for number in _MODELS if number <= own)]

    def _limits(self) -> occupancy.Multiprocessor:
        if (limits := occupancy.multiprocessor(self.architecture)) is None:
            raise GpuperfError(f"Triton's kernels cannot be checked for {self.architecture}, whose limits are unknown")
        return limits


def kernel_module() -> str | None:
    """The file and line that are being imported, if that module uses Triton.

    A module of tests does not count: it asks whether there is a GPU in order to skip the tests that really need one.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or is_library(frame):
        return None
    modules = (value for value in list(frame.f_globals.values()) if type(value) is ModuleType)
    packages = {module.__name__.partition(".")[0] for module in modules}
    if "triton" not in packages or packages & _TEST_RUNNERS:
        return None
    return f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"


class TritonLaunch(BaseException):
    """A callable that was being run on the host has come to a Triton kernel. No wrapper would catch this."""


class ValuesNeeded(BaseException):
    """The code reads a tensor that a kernel would have written. Wrappers might catch an `Exception`."""

    def __init__(self, operation: str | None) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_back and is_library(frame):
            frame = frame.f_back
        assert frame
        file, line = frame.f_code.co_filename, frame.f_lineno
        self.place = f"{PurePath(file).name}:{line}"
        statement = linecache.getline(file, line).strip()
        super().__init__(
            f"{self.place} needs real values{f' for {operation}' if operation else ''}, "
            f"but no Triton kernel is launched without a GPU: `{statement}`"
        )


def is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
