"""The machine at one moment, as the monitor shows and exports it. Unknown is None, never zero."""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from pytest_gpuperf.monitor.stress.records import StressReport
from pytest_gpuperf.records.status import Kernel, Transfer

Pressure = Literal["ok", "elevated", "warning", "critical"]
History = tuple[int | None, ...]
"""One reading for each refresh, the newest last."""


class Cpu(Struct, frozen=True, kw_only=True):
    name: str
    utilization_pct: int | None = None
    history_pct: History = ()
    cores_pct: tuple[int | None, ...] = ()
    steal_pct: int | None = None
    """The time that a hypervisor gave to other guests."""
    load_average: float | None = None
    temperature_c: int | None = None
    clock_mhz: int | None = None


class Process(Struct, frozen=True, kw_only=True):
    pid: int
    user: str | None = None
    command: str | None = None
    memory_bytes: int | None = None


class Instance(Struct, frozen=True, kw_only=True):
    """A MIG instance. Its sensors and clocks are its GPU's."""

    index: int
    name: str | None = None
    uuid: str | None = None
    processes: tuple[Process, ...] | None = None


class Gpu(Struct, frozen=True, kw_only=True):
    index: int
    """NVML's, as in nvidia-smi; CUDA may number the GPUs otherwise."""
    name: str | None = None
    uuid: str | None = None
    error: str | None = None
    utilization_pct: int | None = None
    history_pct: History = ()
    temperature_c: int | None = None
    slowdown_temperature_c: int | None = None
    power_w: int | None = None
    power_limit_w: int | None = None
    sm_clock_mhz: int | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    processes: tuple[Process, ...] | None = None
    mig_instances: tuple[Instance, ...] = ()


class Usage(Struct, frozen=True, kw_only=True):
    total_bytes: int
    used_bytes: int
    free_bytes: int
    """What can still be had. A driver's reserve is neither used nor free."""
    used_pct: float | None

    @classmethod
    def of(cls, total_bytes: int, used_bytes: int, free_bytes: int) -> "Usage":
        used_pct = round(100 * used_bytes / total_bytes, 1) if total_bytes else None
        return cls(total_bytes=total_bytes, used_bytes=used_bytes, free_bytes=free_bytes, used_pct=used_pct)


class GpuMemory(Struct, frozen=True, kw_only=True):
    gpu: int
    mig_instance: int | None = None
    usage: Usage | None = None

    @property
    def label(self) -> str:
        return str(self.gpu) if self.mig_instance is None else f"{self.gpu}.{self.mig_instance}"


class Memory(Struct, frozen=True, kw_only=True):
    ram: Usage | None = None
    ram_history_pct: History = ()
    swap: Usage | None = None
    gpus: tuple[GpuMemory, ...] = ()
    scarcest: str | None = None
    """The memory that sets the pressure."""


class Link(Struct, frozen=True, kw_only=True):
    """A GPU's PCIe link and memory bus. Transmit is from the GPU to the host."""

    gpu: int
    generation: int | None = None
    width: int | None = None
    max_generation: int | None = None
    max_width: int | None = None
    peak_bytes_per_s: int | None = None
    """The theoretical rate in each direction, at the present generation and width."""
    transmit_bytes_per_s: int | None = None
    receive_bytes_per_s: int | None = None
    memory_bus_pct: int | None = None


class DataFlow(Struct, frozen=True, kw_only=True):
    links: tuple[Link, ...] = ()
    transfers: tuple[Transfer, ...] = ()


class Snapshot(Struct, frozen=True, kw_only=True):
    taken_at: str
    host: str
    driver: str | None
    cpu: Cpu
    gpus: tuple[Gpu, ...]
    no_gpus_reason: str | None
    memory: Memory
    data_flow: DataFlow
    kernels: tuple[Kernel, ...]
    pressure: Pressure | None
    errors: tuple[str, ...]


def as_json(value: object) -> str:
    """In ASCII, so that a name cannot steer the terminal that it is printed on."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def export(snapshot: Snapshot, report: StressReport | None, folder: Path) -> Path:
    """Into a new file that only this user can read, since it holds command lines."""
    contents = as_json(msgspec.to_builtins(snapshot) | ({"stress": report} if report else {}))
    stem = f"gpuperf-monitor-{re.sub('[-:]', '', snapshot.taken_at)}"
    names = (f"{stem}-{number}.json" if number > 1 else f"{stem}.json" for number in count(1))
    while True:
        path = folder / next(names)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            path.write_text(f"{contents}\n", encoding="ascii")
            return path
