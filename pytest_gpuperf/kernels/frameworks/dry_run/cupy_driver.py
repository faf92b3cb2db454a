"""CUDA for the real CuPy, under which it works out shapes and types and compiles as on a GPU, and launches nothing.

CuPy's modules take CUDA's functions from a table of two modules as they are imported, so that table is changed first.
It cannot be changed back. Device memory is only addresses, and no array has values.
"""

import ctypes
import itertools
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from unittest.mock import Mock

from pytest_gpuperf.kernels.code import occupancy
from pytest_gpuperf.kernels.code.cubin import Cubin
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import DeadEnd, Gpu, ValuesNeeded

_TYPES: dict[str, Any] = {"PyObject *": ctypes.py_object, "int": ctypes.c_int, "unsigned int": ctypes.c_uint}
_BUILT_IN = re.compile(r"__global__ void cupyx?_")
_ALIGNMENT = 512
_IGNORED = (
    "setDevice deviceSynchronize free freeHost memset memsetAsync memcpy memcpyAsync memcpy2D memcpy2DAsync "
    "eventRecord eventDestroy eventSynchronize streamDestroy streamSynchronize streamWaitEvent "
    "moduleUnload funcSetAttribute _ensure_context"
)
_ZERO = "getDevice ctxGetDevice eventQuery streamQuery streamIsCapturing pointerGetMemoryType streamGetFlags"
_ONE = "getDeviceCount ctxGetCurrent eventCreate eventCreateWithFlags streamCreateWithFlags streamCreateWithPriority"


@dataclass(frozen=True)
class Function:
    symbol: str
    cubin: bytes
    """Empty for one of CuPy's own kernels, which are not compiled."""


@dataclass(frozen=True)
class CupyLaunch:
    function: Function
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int


class _Cuda:
    def __init__(self) -> None:
        self.on_launch: Callable[[CupyLaunch], None] | None = None
        self.installed = False
        self._handles: list[Any] = [None]
        self._kept: list[object] = []
        self._address = 1 << 48  # beyond any that the host has

    def install(self, gpu: Gpu) -> None:
        """Due before CuPy is imported."""
        modules = [import_module(f"cupy_backends.cuda.api.{name}") for name in ("runtime", "driver")]
        answers = self._answers(gpu, modules[0])
        for module, (name, answer) in itertools.product(modules, answers.items()):
            if name in module.__pyx_capi__:
                self._redirect(module.__pyx_capi__[name], answer)
                setattr(module, name, answer)
        self.installed = True

    def adapt(self, cupy: Any) -> None:
        """Due once CuPy is imported."""
        compile_module = cupy.cuda.compiler._compile_module_with_cache

        def compile_unless_built_in(source: str, *args: Any, **kwargs: Any) -> Any:
            if not _BUILT_IN.search(source) or kwargs.get("name_expressions"):
                return compile_module(source, *args, **kwargs)
            (module := cupy.cuda.function.Module()).load(b"")
            return module

        def read(*args: object, **kwargs: object) -> None:
            raise ValuesNeeded(None)

        def sort(*args: object, **kwargs: object) -> None:
            raise DeadEnd("needs a GPU for Thrust")

        cupy.cuda.compiler._compile_module_with_cache = compile_unless_built_in
        cupy._core.set_routine_accelerators([])  # CUB's and Thrust's kernels are launched by a CUDA of their own
        if thrust := getattr(cupy.cuda, "thrust", None):
            thrust.sort = thrust.argsort = thrust.lexsort = sort
        vars(import_module("cupy_backends.cuda.libs"))["curand"] = Mock()  # so that a test can make random inputs
        cupy.ndarray.get = read
        cupy.ndarray.__repr__ = cupy.ndarray.__str__ = lambda array: f"array(<not computed>, shape={array.shape})"

    def _answers(self, gpu: Gpu, runtime: Any) -> dict[str, Callable[..., object]]:
        card = gpu.torch_properties()
        attributes = {
            runtime.cudaDevAttrMaxThreadsPerBlock: card.max_threads_per_block,
            runtime.cudaDevAttrMaxSharedMemoryPerBlock: card.shared_memory_per_block,
            runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: card.shared_memory_per_block_optin,
            runtime.cudaDevAttrMaxThreadsPerMultiProcessor: card.max_threads_per_multi_processor,
            runtime.cudaDevAttrMultiProcessorCount: card.multi_processor_count,
            runtime.cudaDevAttrWarpSize: card.warp_size,
            75: card.major,  # CuPy has no names for the two parts of the compute capability
            76: card.minor,
        }
        properties = {
            "name": card.name.encode(),
            "major": card.major,
            "minor": card.minor,
            "warpSize": card.warp_size,
            "multiProcessorCount": card.multi_processor_count,
            "totalGlobalMem": card.total_memory,
        }
        return {
            **dict.fromkeys(_IGNORED.split(), lambda *args: None),
            **dict.fromkeys(_ZERO.split(), lambda *args: 0),
            **dict.fromkeys(_ONE.split(), lambda *args: 1),
            "deviceGetAttribute": lambda attribute, device: attributes.get(attribute, 0),
            "getDeviceProperties": lambda device: properties,
            "memGetInfo": lambda: (card.total_memory, card.total_memory),
            "malloc": self._allocate,
            "hostAlloc": self._allocate_on_host,
            "moduleLoadData": lambda image: self._handle(image and image + b"\0"),  # CuPy drops a cubin's last byte
            "moduleGetFunction": lambda module, name: self._handle(Function(name, self._handles[module])),
            "moduleGetGlobal": lambda module, name: self._allocate(1),
            "funcGetAttribute": self._attribute,
            "launchKernel": self._launch,
            "launchCooperativeKernel": self._launch,
        }

    def _redirect(self, capsule: object, answer: Callable[..., object]) -> None:
        """A capsule is named after the C signature of its function, to which Cython adds parameters of its own."""
        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
        signature = name_of(capsule).decode()
        result, *parameters = (each.strip() for each in re.split(r"[(,]", signature.removesuffix(")")))
        own = itertools.takewhile(lambda each: each not in ("void", "int __pyx_skip_dispatch"), parameters)
        callback = ctypes.CFUNCTYPE(*(_TYPES.get(each, ctypes.c_ssize_t) for each in (result, *own)))(answer)
        self._kept.append(callback)
        ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), callback)

    def _handle(self, target: object) -> int:
        self._handles.append(target)
        return len(self._handles) - 1

    def _allocate(self, size: int) -> int:
        start = self._address
        self._address += size + -size % _ALIGNMENT
        return start

    def _allocate_on_host(self, size: int, flags: int) -> int:
        self._kept.append(memory := mmap.mmap(-1, size))
        return ctypes.addressof(ctypes.c_char.from_buffer(memory))

    def _attribute(self, attribute: int, handle: int) -> int:
        """Of CUfunction_attribute: a block's most threads, local memory and registers."""
        function = self._handles[handle]
        code = Cubin(function.cubin).outline(function.symbol) if function.cubin else None
        known = {3: code.local_bytes, 4: code.registers} if code else {}
        return {0: occupancy.MAX_BLOCK_THREADS, **known}.get(attribute) or 0

    def _launch(self, handle: int, *sizes: int) -> None:
        if self.on_launch:
            self.on_launch(CupyLaunch(self._handles[handle], sizes[:3], sizes[3:6], sizes[6]))


CUDA = _Cuda()
