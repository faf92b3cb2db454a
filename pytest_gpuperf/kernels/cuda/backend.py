"""The `cuda` backend."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from pytest_gpuperf.backends import Backend, Call, Timer, TimerOptions
from pytest_gpuperf.device import nvml
from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.device.poller import Poller
from pytest_gpuperf.kernels import frameworks, nvtx
from pytest_gpuperf.kernels.cuda import cupti, driver, inspection, timeline
from pytest_gpuperf.kernels.cuda.launch import kernel_call, other_devices, synchronize
from pytest_gpuperf.kernels.cuda.timers.base import CudaTimer, WallTimer
from pytest_gpuperf.kernels.cuda.timers.context import current_context
from pytest_gpuperf.kernels.cuda.timers.controls import time_controls
from pytest_gpuperf.kernels.cuda.timers.cupti import CuptiTimer
from pytest_gpuperf.kernels.cuda.timers.events import EventTimer
from pytest_gpuperf.kernels.cuda.timers.graph import GraphTimer
from pytest_gpuperf.kernels.frameworks import triton
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Conditions, Device
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.footprint import Activity, Choices, Footprint
from pytest_gpuperf.records.units import counted

CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
TIMERS: dict[str, Callable[..., CudaTimer]] = {
    "events": EventTimer,
    "graph": GraphTimer,
    "cupti": CuptiTimer,
    "cupti-sum": CuptiTimer,
    "wall": WallTimer,
}


class CudaBackend(Backend):
    name = "cuda"
    xp = cupy
    torch_device = "cuda"

    def __init__(self, ordinal: int | None = None, own_processes: int = 0) -> None:
        """`own_processes` counts the other processes of this run, which are on the GPU but wait for this one."""
        try:
            self._count = runtime.getDeviceCount()
        except CUDA_ERRORS as error:
            raise BackendUnavailableError(f"CUDA finds no usable GPU ({error})") from None
        try:
            nvrtc_major, _ = cupy.cuda.nvrtc.getVersion()
        except RuntimeError:
            raise BackendUnavailableError(
                "CuPy cannot load NVRTC; install pytest-gpuperf with its cuda12 or cuda13 extra"
            ) from None
        if ordinal is not None and ordinal >= self._count:
            raise GpuperfError(f"there is no device {ordinal}: CUDA sees {counted(self._count, 'GPU')}, from 0")
        if ordinal is not None and ordinal != runtime.getDevice():  # selecting a device makes a context on it
            runtime.setDevice(ordinal)
        if nvrtc_major > 12 and driver.needs_cuda_12(runtime.getDevice()):
            raise BackendUnavailableError(f"{driver.TOO_OLD_FOR_CUDA_13}; install the cuda12 extra in place of cuda13")
        self._own_processes = own_processes

    def device(self) -> Device:
        return _identify(runtime.getDevice())

    def run(self, call: Call) -> None:
        runtime.deviceSynchronize()
        call.prepare()
        runtime.deviceSynchronize()
        call()
        frameworks.await_futures(call.result)
        synchronize(other_devices())

    @contextmanager
    def timer(self, call: Call, options: TimerOptions) -> Iterator[Timer]:
        name = options.timer or "events"
        if name not in TIMERS:
            raise GpuperfError(f"the cuda backend has no timer called {name!r}; it has {', '.join(TIMERS)}")
        context = current_context()
        gpu = nvml_gpu(runtime.getDevice())
        with ExitStack() as stack:
            poller = Poller(partial(gpu.state, 1 + self._own_processes)) if gpu else None
            conditions = stack.callback(poller.finish) if poller else Conditions
            stack.enter_context(frameworks.on_stream(context.stream))
            self.run(call)  # compiles, loads, and fills this stream's share of the memory pool
            make = partial(TIMERS[name], context, call, options)
            timer = None if TIMERS[name] is CuptiTimer else make()
            context.bursts.start(capped=poller is not None and poller.saw("power cap"))
            clock_mhz, controls_ns = context.clock.wake(), time_controls(context)
            if timer is None:  # CUPTI would record and slow the controls. The GPU idles while it attaches
                timer, clock_mhz = make(stack.enter_context(cupti.recording())), context.clock.wake()
            timer.read_conditions, timer.controls_ns = conditions, controls_ns
            if options.load == "rested":
                timer.clock_mhz = clock_mhz
            yield timer
            synchronize(other_devices())

    def inspect(self, call: Call, kernel: tuple[Any, Launch] | None) -> Footprint:
        if kernel:
            return inspection.of_kernel(call, *kernel)
        with frameworks.on_stream(current_context().stream):
            return inspection.of_callable(call)

    def choices(self, call: Call) -> Choices:
        return triton.choices(partial(self._run_on_timed_stream, call))

    def choosing(self, call: Call, wanted: Choices) -> AbstractContextManager[object]:
        return triton.choosing(partial(self._run_on_timed_stream, call), wanted)

    def _run_on_timed_stream(self, call: Call) -> None:
        call.result = None
        with frameworks.on_stream(current_context().stream):
            self.run(call)

    def architecture(self) -> str:
        return inspection.architecture()

    def profile(self, call: Call, launches: int) -> None:
        """None of our own kernels is launched, so a profile holds only the user's."""
        with self.annotate("warm-up"):
            self.run(call)
        timeline.launch_unheld(call, launches)

    def trace(self, call: Call, launches: int, name: str) -> tuple[list[Activity], str | None]:
        with frameworks.on_stream(current_context().stream), nvtx.keeping_ranges() as ranges:
            try:
                return timeline.recorded(call, launches) + ranges, None
            except cupti.CuptiUnavailableError as error:
                blocks = timeline.bracketed(current_context(), call, launches, name)
                return blocks + ranges, f"the trace shows each launch as one block, since {error}"

    def kernel(self, kernel: Any, launch: Launch) -> Call:
        return kernel_call(kernel, launch)

    def to_host(self, array: Any) -> np.ndarray[Any, Any]:
        if hasattr(array, "detach"):  # a torch tensor
            return np.asarray(array.detach().cpu())
        return np.asarray(cupy.asnumpy(array))

    def annotate(self, message: str) -> AbstractContextManager[object]:
        return nvtx.nvtx_range(message)

    def fault(self) -> str | None:
        """An ordinary error is reported once. One that a second synchronisation repeats is sticky."""
        message = None
        for _ in range(2 if driver.holds_gpu() else 0):
            try:
                if driver.has_context(runtime.getDevice()):
                    runtime.deviceSynchronize()
            except CUDA_ERRORS as error:
                message = str(error)
            else:
                return None
        return message


def visible_models() -> list[str]:
    """The model of each device, without making a context on any."""
    try:
        return [_identify(ordinal).model for ordinal in range(runtime.getDeviceCount())]
    except RuntimeError as error:
        raise BackendUnavailableError(str(error)) from None


@cache
def nvml_gpu(ordinal: int) -> nvml.Gpu | None:
    uuid = driver.device_uuid(ordinal)
    return nvml.Gpu.find(uuid) if uuid else None


@cache
def _identify(ordinal: int) -> Device:
    attributes = cupy.cuda.Device(ordinal).attributes
    uuid = driver.device_uuid(ordinal)
    versions = {
        "driver": nvml.driver_version(),
        "cuda": _version(runtime.driverGetVersion()),
        "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
        "cupy": cupy.__version__,
    }
    # The clock is in kHz and the bus in bits, and memory moves data on both edges of the clock.
    peak = 2 * 1e3 * attributes.get("MemoryClockRate", 0) * attributes.get("GlobalMemoryBusWidth", 0) / 8
    return Device(
        model=runtime.getDeviceProperties(ordinal)["name"].decode(),  # under MIG it ends with the profile
        card=gpu_id(uuid) if uuid else None,
        peak_bytes_per_s=peak or None,
        versions={name: version for name, version in versions.items() if version},
    )


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
