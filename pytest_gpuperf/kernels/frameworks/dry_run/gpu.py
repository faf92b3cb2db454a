"""The GPU that the frameworks and a wrapper are told of in a dry run, who finds it, and what interrupts a wrapper."""

import inspect
import linecache
from types import FrameType, ModuleType, SimpleNamespace

from pytest_gpuperf.kernels.code import occupancy
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.kernels.frameworks import steps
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


def check_architecture(arch: str) -> str:
    """Spell an architecture as NVRTC would, where there is none to ask."""
    name = str(Architecture.parse(arch))
    if occupancy.multiprocessor(name) is None:
        raise GpuperfError(f"there is no architecture called {arch!r}; there are {', '.join(occupancy.ARCHITECTURES)}")
    return name


class Gpu:
    def __init__(self, architecture: str, only_benchmarks: bool = False) -> None:
        """A process has one architecture, since wrappers keep what they learn of the GPU."""
        self.architecture = architecture
        self._only_benchmarks = only_benchmarks

    def found_by_import(self) -> bool:
        """Say whether a module is being imported that is to find a GPU.

        A module of tests is not: it asks in order to skip the tests that really need one. In a process that also runs
        ordinary tests, only a module that uses Triton is, and what that imports.
        """
        frame, importing = inspect.currentframe(), []
        while frame:
            if frame.f_code.co_name == "<module>":
                importing.append(frame)
            frame = frame.f_back
        if not importing or steps.is_library(importing[0]) or _packages(importing[0]) & _TEST_RUNNERS:
            return False
        if self._only_benchmarks and "_pytest" not in _packages(importing[0]):  # which rewrites a test's assertions
            return True
        return any("triton" in used and not used & _TEST_RUNNERS for used in map(_packages, importing))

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
        return Architecture.parse(self.architecture).number

    def _model(self) -> tuple[str, int, int, int]:
        """An architecture with no model of its own takes that of the one before it."""
        own = self._number()
        return _MODELS[max(number for number in _MODELS if number <= own)]

    def _limits(self) -> occupancy.Multiprocessor:
        if (limits := occupancy.multiprocessor(self.architecture)) is None:
            raise GpuperfError(f"callables cannot be checked for {self.architecture}, whose limits are unknown")
        return limits


def _packages(frame: FrameType) -> set[str]:
    """Return the packages that a module has imported so far."""
    modules = (value for value in list(frame.f_globals.values()) if type(value) is ModuleType)
    return {module.__name__.partition(".")[0] for module in modules}


class DeadEnd(BaseException):
    """The code cannot go on without a GPU. Wrappers might catch an `Exception`."""

    def __init__(self, need: str, at: tuple[FrameType, int] | None = None) -> None:
        frame = steps.users_frame() or inspect.currentframe()
        assert frame
        frame, line = at or (frame, frame.f_lineno)
        self.place = steps.place(frame.f_code, line)
        super().__init__(f"{self.place} {need}: `{linecache.getline(frame.f_code.co_filename, line).strip()}`")


class ValuesNeeded(DeadEnd):
    """The code reads an array that a kernel would have written."""

    def __init__(self, operation: str | None) -> None:
        purpose = f" for {operation}" if operation else ""
        super().__init__(f"needs real values{purpose}, but no kernel is launched without a GPU")
