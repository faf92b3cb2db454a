"""NVML, one guarded call for each metric: what a GPU or driver does not give is None."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import pynvml
from msgspec.structs import replace

from pytest_gpuperf.records.device import DeviceState

_T = TypeVar("_T")

CLOCK_TOLERANCE = 0.03  # of the clock: a step or two of 15 MHz is normal, and this much is the usual threshold
# Someone's choice of clocks, or the ordinary ceiling of a GPU at full boost.
HARMLESS_THROTTLING = {"application clocks", "sync boost", "display clocks", "board limit", "reliability"}

# Only the first is an NVMLError: the library lacks a version of the call, the bindings lack it, or a name is garbled.
_NO_ANSWER = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError, AttributeError, UnicodeDecodeError)
_TEMPERATURE = "nvmlDeviceGetTemperatureV nvmlDeviceGetTemperature"
_THROTTLE = "nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetCurrentClocksThrottleReasons"
_MPS_SERVER = "nvidia-cuda-mps-server"
_IDLE = 0x1  # an idle GPU lowers its clocks, but nothing is holding it back
_THROTTLE_REASONS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
    0x100: "display clocks",
    0x200: "board limit",
    0x400: "reliability",
}


def try_call(names: str, *args: object, then: Callable[[Any], _T]) -> _T | None:
    """The answer of the first of these calls that has one. NVML renames calls, so old names follow new."""
    for name in names.split():
        try:
            return then(getattr(pynvml, name)(*args))
        except _NO_ANSWER:
            continue
    return None


@cache
def start() -> None:
    """Raises NVMLError. A failure is not cached, so a driver that is loaded later is found."""
    pynvml.nvmlInit()


def started() -> bool:
    with suppress(*_NO_ANSWER):
        start()
        return True
    return False


def driver_version() -> str | None:
    return try_call("nvmlSystemGetDriverVersion", then=str) if started() else None


def has_visible_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and started() and bool(try_call("nvmlDeviceGetCount", then=int))


def gpu_id(uuid: str) -> str:
    """What locks and baselines call the GPU or instance that has this UUID in NVML."""
    return hashlib.sha256(uuid.removeprefix("GPU-").removeprefix("MIG-").encode()).hexdigest()[:12]


def throttle_reasons(mask: int) -> tuple[str, ...]:
    bits = (1 << shift for shift in range(mask.bit_length()))
    return tuple(_THROTTLE_REASONS.get(bit, f"reason {bit:#x}") for bit in bits if mask & bit & ~_IDLE)


def sensors(handle: Any) -> DeviceState:
    """The clocks, temperature, power and throttle reasons of a whole GPU."""
    return DeviceState(
        sm_clock_mhz=try_call("nvmlDeviceGetClockInfo", handle, pynvml.NVML_CLOCK_SM, then=int),
        memory_clock_mhz=try_call("nvmlDeviceGetClockInfo", handle, pynvml.NVML_CLOCK_MEM, then=int),
        temperature_c=try_call(_TEMPERATURE, handle, pynvml.NVML_TEMPERATURE_GPU, then=int),
        power_w=try_call("nvmlDeviceGetPowerUsage", handle, then=_watts),
        power_limit_w=try_call("nvmlDeviceGetEnforcedPowerLimit", handle, then=_watts),
        throttle_reasons=try_call(_THROTTLE, handle, then=throttle_reasons),
    )


def max_clock_mhz(handle: Any, clock: int = pynvml.NVML_CLOCK_SM) -> int | None:
    return try_call("nvmlDeviceGetMaxClockInfo", handle, clock, then=int)


def process_lists(handle: Any) -> tuple[list[Any], list[Any], list[Any]] | None:
    """The compute processes, the graphics processes and the clients of MPS. A process may be on several lists."""

    def listed(kind: str) -> list[Any] | None:
        name = f"nvmlDeviceGet{kind}RunningProcesses"
        return try_call(f"{name} {name}_v2", handle, then=list)

    compute = listed("Compute")
    return None if compute is None else (compute, listed("Graphics") or [], listed("MPSCompute") or [])


@dataclass(frozen=True)
class Gpu:
    """A CUDA device as NVML knows it. Under MIG, memory and processes are the instance's; the rest is its GPU's."""

    instance: Any
    parent: Any

    @classmethod
    def find(cls, uuid: str) -> "Gpu | None":
        """By UUID, since NVML's indices ignore CUDA_VISIBLE_DEVICES and CUDA's ordering."""
        if not started():
            return None
        for prefix in ("GPU-", "MIG-"):
            handle = try_call("nvmlDeviceGetHandleByUUID", prefix + uuid, then=lambda found: found)
            if handle is not None:
                parent = try_call("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", handle, then=lambda found: found)
                return cls(handle, handle if parent is None else parent)
        return None

    def state(self, own_processes: int) -> DeviceState:
        """A reading. Processes are counted, not matched by id, which a container translates."""
        processes = self.process_ids()
        return replace(
            sensors(self.parent),
            utilization_pct=try_call("nvmlDeviceGetUtilizationRates", self.instance, then=lambda rates: int(rates.gpu)),
            memory_used_mib=try_call("nvmlDeviceGetMemoryInfo", self.instance, then=lambda info: int(info.used) >> 20),
            other_processes=None if processes is None else max(0, len(processes) - own_processes),
        )

    def process_ids(self) -> list[int] | None:
        """One entry for each process but the MPS server. Outside their namespace, several may share the id 0."""
        if (lists := process_lists(self.instance)) is None:
            return None
        compute, graphics, clients = (Counter(process.pid for process in each) for each in lists)
        return list(((compute - _mps_servers(compute, clients)) | graphics | clients).elements())


def _mps_servers(compute: Counter[int], clients: Counter[int]) -> Counter[int]:
    """The server runs only its clients' work. A container hides its name, but where there are clients there is one."""
    names = {
        pid: try_call("nvmlSystemGetProcessName", pid, then=str) for pid in compute if not (pid and pid in clients)
    }
    named = [pid for pid, name in names.items() if name and _MPS_SERVER in name]
    return Counter(named or ([pid for pid, name in names.items() if not name][:1] if clients else []))


def _watts(milliwatts: int) -> int:
    return round(milliwatts / 1000)
