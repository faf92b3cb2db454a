"""The stress test's loads on a GPU, as steps of some milliseconds that the GPU's own events time."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib import resources
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.records.status import Direction

_THREADS, _BLOCKS_PER_SM = 256, 8
_CHAINS, _CHAIN_STEPS, _COMPUTE_LAUNCHES = 8, 1 << 14, 8
_BUFFER_BYTES, _MEMORY_LAUNCHES = 512 << 20, 16  # several times the largest L2
_COPY_BYTES, _COPIES = 32 << 20, 4  # large enough for a copy's latency not to count


@dataclass(frozen=True)
class Step:
    load: str
    amount: int
    """Operations or bytes."""
    enqueue: Callable[[Any], None]
    launches: int
    direction: Direction | None = None


class LoadStream:
    """Steps that take turns on one stream. Streams run side by side, each from a thread of its own."""

    def __init__(self, ordinal: int, steps: list[Step]) -> None:
        self.steps = steps
        self._ordinal = ordinal
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._events = [cupy.cuda.Event(block=True) for _ in range(len(steps) + 1)]  # waiting must not spin a core

    def turn(self) -> list[float]:
        """Run each step once, and return the seconds that each took."""
        runtime.setDevice(self._ordinal)
        with self._stream as stream:
            self._events[0].record(stream)
            for step, event in zip(self.steps, self._events[1:], strict=True):
                for _ in range(step.launches):
                    step.enqueue(stream)
                event.record(stream)
        self._events[-1].synchronize()
        return [1e-3 * cupy.cuda.get_elapsed_time(*self._events[at : at + 2]) for at in range(len(self.steps))]


def find_ordinal(uuid: str) -> int | None:
    """CUDA's number for the GPU or instance that has this UUID in NVML; None if it is hidden. Makes no context."""
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == 100:  # cudaErrorNoDevice
            return None
        raise
    return next((ordinal for ordinal in range(count) if driver.device_uuid(ordinal) == uuid.partition("-")[2]), None)


def load_streams(ordinal: int, loads: Collection[str]) -> list[LoadStream]:
    """The two kernels take turns, since side by side each one's rate would depend on its share of the SMs."""
    runtime.setDevice(ordinal)
    kernels = [make() for load, make in (("compute", _compute), ("memory", _memory)) if load in loads]
    found = [LoadStream(ordinal, kernels)] if kernels else []
    if "pcie" in loads:
        found += [LoadStream(ordinal, [_copy("to_device")]), LoadStream(ordinal, [_copy("to_host")])]
    return found


def _kernel(name: str) -> Any:
    code = resources.files(__package__).joinpath("loads.cu").read_text(encoding="utf-8")
    kernel = cupy.RawKernel(code, f"gpuperf_stress_{name}")
    kernel.compile()
    return kernel


def _blocks() -> int:
    return _BLOCKS_PER_SM * int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def _compute() -> Step:
    kernel, blocks = _kernel("compute"), _blocks()
    args = (np.uint32(_CHAIN_STEPS), cupy.empty(1, np.float32))
    flops = 2 * _CHAINS * _CHAIN_STEPS * _THREADS * blocks * _COMPUTE_LAUNCHES
    return Step("compute", flops, lambda stream: kernel((blocks,), (_THREADS,), args), _COMPUTE_LAUNCHES)


def _memory() -> Step:
    kernel, blocks = _kernel("memory"), _blocks()
    count = min(_BUFFER_BYTES, runtime.memGetInfo()[0] // 2) // 16  # it leaves room for whoever else is on the GPU
    args = (cupy.empty(4 * count, np.uint32), np.uint64(count))
    moved_bytes = 2 * 16 * count * _MEMORY_LAUNCHES
    return Step("memory", moved_bytes, lambda stream: kernel((blocks,), (_THREADS,), args), _MEMORY_LAUNCHES)


def _copy(direction: Direction) -> Step:
    host, device = cupy.cuda.PinnedMemory(_COPY_BYTES), cupy.cuda.Memory(_COPY_BYTES)
    inward = direction == "to_device"
    target, source = (device, host) if inward else (host, device)
    kind = runtime.memcpyHostToDevice if inward else runtime.memcpyDeviceToHost

    def enqueue(stream: Any) -> None:
        runtime.memcpyAsync(target.ptr, source.ptr, _COPY_BYTES, kind, stream.ptr)

    return Step(direction, _COPY_BYTES * _COPIES, enqueue, _COPIES, direction)
