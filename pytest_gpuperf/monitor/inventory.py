"""Every GPU that NVML lists, with its links, limits and MIG instances.

Each is read on a thread of its own, since NVML can block for good on a faulty one.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import pynvml
from msgspec.structs import replace

from pytest_gpuperf.device import nvml
from pytest_gpuperf.device.nvml import process_lists, try_call
from pytest_gpuperf.monitor.snapshot import Gpu, GpuMemory, Instance, Link, Process, Usage

# For each generation: transfers a second on one lane, and the share of its bits that line coding leaves for data.
_LANES = {
    1: (2.5e9, 8 / 10),
    2: (5e9, 8 / 10),
    3: (8e9, 128 / 130),
    4: (16e9, 128 / 130),
    5: (32e9, 128 / 130),
    6: (64e9, 242 / 256),
    7: (128e9, 242 / 256),
}
_KB = 1024  # nvml.h says only "KB/s"
_SLOWDOWN_TLIMIT = 194  # NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT, which older bindings lack
_NO_NVML = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "NVIDIA's driver is not installed, or is hidden from this container",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "NVIDIA's driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "NVML and the loaded driver differ in version; reboot the machine",
}
_FAULTS = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "needs a reset",
    pynvml.NVML_ERROR_INVALID_ARGUMENT: "is no longer listed",
}
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


_T = TypeVar("_T")

STALE_S = 5.0  # a slow answer is still worth showing; after this long the last one would mislead


@dataclass(frozen=True)
class Reading:
    gpu: Gpu
    memory: tuple[GpuMemory, ...]
    link: Link

    @classmethod
    def failed(cls, index: int, error: str) -> "Reading":
        return cls(Gpu(index=index, error=error), (GpuMemory(gpu=index),), Link(gpu=index))


def list_gpus() -> tuple[int, str | None, str | None]:
    """How many there are, the driver's version, and the reason if there are none."""
    try:
        nvml.start()
        count = int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        return 0, None, _NO_NVML.get(error.value, f"NVML fails: {error}")
    return (count, nvml.driver_version(), None) if count else (0, None, "NVIDIA's driver is loaded, but lists no GPU")


def read_gpu(index: int, throughput: bool = True) -> Reading:
    """With `throughput` it takes 40 ms or more: NVML watches each direction of the link for 20 ms."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        state = nvml.sensors(handle)
        if state.temperature_c is None:
            _raise_if_faulty(handle)
    except pynvml.NVMLError as error:
        return Reading.failed(index, _FAULTS.get(error.value, f"cannot be read: {error}"))
    instances = _instances(handle)
    rates = try_call("nvmlDeviceGetUtilizationRates", handle, then=lambda rates: (int(rates.gpu), int(rates.memory)))
    utilization_pct, memory_bus_pct = rates or (None, None)
    gpu = Gpu(
        index=index,
        name=try_call("nvmlDeviceGetName", handle, then=str),
        uuid=try_call("nvmlDeviceGetUUID", handle, then=str),
        utilization_pct=utilization_pct,
        temperature_c=state.temperature_c,
        slowdown_temperature_c=_slowdown_c(handle, state.temperature_c),
        power_w=state.power_w,
        power_limit_w=state.power_limit_w,
        sm_clock_mhz=state.sm_clock_mhz,
        max_sm_clock_mhz=nvml.max_clock_mhz(handle),
        memory_clock_mhz=state.memory_clock_mhz,
        throttle_reasons=state.throttle_reasons,
        processes=_processes(handle),
        mig_instances=tuple(
            Instance(
                index=slot,
                name=try_call("nvmlDeviceGetName", instance, then=str),
                uuid=try_call("nvmlDeviceGetUUID", instance, then=str),
                processes=_processes(instance),
            )
            for slot, instance in instances.items()
        ),
    )
    parts = [GpuMemory(gpu=index, mig_instance=slot, usage=_usage(instance)) for slot, instance in instances.items()]
    link = _link(index, handle, memory_bus_pct, throughput)
    return Reading(gpu, (GpuMemory(gpu=index, usage=_usage(handle)), *parts), link)


def link_bytes_per_s(generation: int | None, width: int | None) -> int | None:
    """In each direction, before the packets' own overhead."""
    if generation not in _LANES or not width:
        return None
    transfers_per_s, efficiency = _LANES[generation]
    return round(transfers_per_s * efficiency * width / 8)


def _raise_if_faulty(handle: Any) -> None:
    """Raises if a reading is missing because the GPU is in trouble, not because it never gives it."""
    try:
        pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
    except pynvml.NVMLError as error:
        if error.value not in _UNSUPPORTED:
            raise


def _instances(handle: Any) -> dict[int, Any]:
    """Slots may be empty, and handles go stale when an instance is made again."""
    if not try_call("nvmlDeviceGetMigMode", handle, then=lambda modes: modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE):
        return {}
    slots = range(try_call("nvmlDeviceGetMaxMigDeviceCount", handle, then=int) or 0)
    found = {slot: try_call("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot, then=lambda it: it) for slot in slots}
    return {slot: instance for slot, instance in found.items() if instance is not None}


def _slowdown_c(handle: Any, temperature_c: int | None) -> int | None:
    """From Ada on, limits are stated as margins: the degrees still to go, and the margin at which it slows down."""
    stated = try_call("nvmlDeviceGetTemperatureThreshold", handle, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN, then=int)
    if stated and stated < 200:  # a negative margin reads as a huge unsigned number
        return stated
    margin = try_call("nvmlDeviceGetMarginTemperature", handle, then=int)
    if margin is None or temperature_c is None:
        return None
    last_margin = try_call("nvmlDeviceGetFieldValues", handle, [_SLOWDOWN_TLIMIT], then=_signed_field)
    return temperature_c + margin - (last_margin or 0)


def _signed_field(fields: Any) -> int | None:
    return int(fields[0].value.siVal) if fields[0].nvmlReturn == pynvml.NVML_SUCCESS else None


def _usage(instance: Any) -> Usage | None:
    """The second version leaves the driver's reserve out of what is used, as nvidia-smi does."""

    def usage(memory: Any) -> Usage:
        return Usage.of(int(memory.total), int(memory.used), int(memory.free))

    newer = try_call("nvmlDeviceGetMemoryInfo", instance, pynvml.nvmlMemory_v2, then=usage)
    return newer or try_call("nvmlDeviceGetMemoryInfo", instance, then=usage)


def _processes(instance: Any) -> tuple[Process, ...] | None:
    """The MPS server is among them, since it holds memory."""
    if (lists := process_lists(instance)) is None:
        return None
    found: list[Process] = []
    for listed in lists:
        seen = {process.pid for process in found}
        found += [Process(pid=each.pid, memory_bytes=each.usedGpuMemory) for each in listed if each.pid not in seen]
    return tuple(found)


def _link(index: int, handle: Any, memory_bus_pct: int | None, throughput: bool) -> Link:
    def rate(counter: int) -> int | None:
        return (
            try_call("nvmlDeviceGetPcieThroughput", handle, counter, then=lambda kb: _KB * int(kb))
            if throughput
            else None
        )

    generation = try_call("nvmlDeviceGetCurrPcieLinkGeneration", handle, then=int)
    width = try_call("nvmlDeviceGetCurrPcieLinkWidth", handle, then=int)
    return Link(
        gpu=index,
        generation=generation,
        width=width,
        max_generation=try_call("nvmlDeviceGetMaxPcieLinkGeneration", handle, then=int),
        max_width=try_call("nvmlDeviceGetMaxPcieLinkWidth", handle, then=int),
        peak_bytes_per_s=link_bytes_per_s(generation, width),
        transmit_bytes_per_s=rate(pynvml.NVML_PCIE_UTIL_TX_BYTES),
        receive_bytes_per_s=rate(pynvml.NVML_PCIE_UTIL_RX_BYTES),
        memory_bus_pct=memory_bus_pct,
    )


@dataclass(frozen=True)
class GpuReadings:
    readings: tuple[Reading, ...]
    driver: str | None
    no_gpus_reason: str | None
    """Why there are no readings."""
    pending: bool
    """Whether NVML has yet to give its first answer on the list of GPUs, or on one of them."""


class _BackgroundCall(Generic[_T]):
    """A call that may never return. Only one is ever in flight, so a stuck one costs one thread."""

    def __init__(self, call: Callable[[], _T], failed: Callable[[str], _T]) -> None:
        self._call, self._failed = call, failed
        self._thread: threading.Thread | None = None
        self._started_at_s = 0.0
        self._answer: _T | None = None
        self.pending = True

    def start(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._started_at_s = time.monotonic()
            self._thread = threading.Thread(target=self._run, name="gpuperf-nvml", daemon=True)
            self._thread.start()

    def answer(self, timeout_s: float) -> _T:
        """The timeout runs from the call's start, so one that is already late delays nobody again."""
        assert self._thread
        self._thread.join(max(0.0, self._started_at_s + timeout_s - time.monotonic()))
        waited_s = time.monotonic() - self._started_at_s
        answer = self._answer
        self.pending = answer is None
        if answer is None or (self._thread.is_alive() and waited_s > STALE_S):
            return self._failed(f"has not answered for {waited_s:.0f} s" if waited_s > 1 else "is being read")
        return answer

    def _run(self) -> None:
        try:
            self._answer = self._call()
        except Exception as error:
            self._answer = self._failed(f"cannot be read: {error!r}")


class GpuReader:
    def __init__(self, throughput: bool = True) -> None:
        self._throughput = throughput
        self._listing = _BackgroundCall(list_gpus, lambda cause: (0, None, f"NVML {cause}"))
        self._calls: list[_BackgroundCall[Reading]] = []
        self._identities: dict[int, Gpu] = {}

    def read(self, timeout_s: float) -> GpuReadings:
        """A GPU that has been seen stays in the list, with an error for as long as it cannot be read."""
        self._listing.start()
        count, driver, no_gpus_reason = self._listing.answer(timeout_s)
        for index in range(len(self._calls), count):
            read = partial(read_gpu, index, self._throughput)
            self._calls.append(_BackgroundCall(read, partial(Reading.failed, index)))
        for call in self._calls:
            call.start()
        readings = tuple(self._named(call.answer(timeout_s)) for call in self._calls)
        pending = self._listing.pending or any(call.pending for call in self._calls)
        return GpuReadings(readings, driver, None if readings else no_gpus_reason, pending)

    def _named(self, reading: Reading) -> Reading:
        gpu = reading.gpu
        if gpu.error is None:
            self._identities[gpu.index] = gpu
        elif known := self._identities.get(gpu.index):
            return Reading(replace(gpu, name=known.name, uuid=known.uuid), reading.memory, reading.link)
        return reading
