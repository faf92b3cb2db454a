"""Makes a checked call of a RawKernel, and waits for every GPU that this process uses."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import cupy
from cupy.cuda import runtime

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import arguments
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import GpuperfError

_NOT_FOUND = 500


def kernel_call(source: Any, launch: Launch) -> Call:
    kernel = compiled(source, launch.kernel)
    if prod(launch.block) > kernel.max_threads_per_block:
        raise GpuperfError(
            f"a block of {launch.block} has {prod(launch.block)} threads, "
            f"but {launch.kernel} allows {kernel.max_threads_per_block} on this GPU"
        )
    attributes = cupy.cuda.Device().attributes
    for name, dimensions in (("Grid", launch.grid), ("Block", launch.block)):
        for axis, size in zip("XYZ", dimensions, strict=False):
            if size > (most := attributes[f"Max{name}Dim{axis}"]):
                raise GpuperfError(f"the {name.lower()} is {size} along {axis.lower()}, and this GPU allows {most}")
    _allow_shared_memory(kernel, launch)
    grid, block, shared_mem = launch.grid, launch.block, launch.shared_mem

    def run(*args: Any) -> None:
        kernel(grid, block, args, shared_mem=shared_mem)

    sizes = driver.parameter_sizes(kernel.kernel.ptr)
    declared = arguments.declarations(kernel.code, launch.kernel)
    return Call(run, convert=partial(arguments.checked, launch.kernel, sizes=sizes, declared=declared))


def compiled(source: Any, name: str) -> Any:
    try:
        kernel = source.get_function(name) if isinstance(source, cupy.RawModule) else source
        _ = kernel.kernel
    except cupy.cuda.compiler.CompileException as error:
        raise GpuperfError(f"{name} does not compile:\n{error.get_message().strip()}") from None
    except cupy.cuda.driver.CUDADriverError as error:
        if error.status != _NOT_FOUND:
            raise
        raise GpuperfError(
            f'the source has no kernel called {name}. Declare it extern "C", '
            "or list it in the name_expressions of a RawModule"
        ) from None
    return kernel


def _allow_shared_memory(kernel: Any, launch: Launch) -> None:
    """More than 48 KiB has to be asked for."""
    if launch.shared_mem <= kernel.max_dynamic_shared_size_bytes:
        return
    most = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"] - kernel.shared_size_bytes
    if launch.shared_mem > most:
        raise GpuperfError(f"shared_mem={launch.shared_mem} is more than the {most} bytes that this GPU can give it")
    kernel.max_dynamic_shared_size_bytes = launch.shared_mem


def other_devices() -> list[int]:
    """Those with a context, apart from the current one. Selecting any other would make a context on it."""
    current = runtime.getDevice()
    return [
        ordinal for ordinal in range(runtime.getDeviceCount()) if ordinal != current and driver.has_context(ordinal)
    ]


def synchronize(others: Sequence[int]) -> None:
    runtime.deviceSynchronize()
    if others:
        current = runtime.getDevice()
        try:
            for ordinal in others:
                runtime.setDevice(ordinal)
                runtime.deviceSynchronize()
        finally:
            runtime.setDevice(current)
