"""What a stress test is asked to do, what its workers report, and what it finds."""

from typing import Literal

from msgspec import Struct

LOADS = ("cpu", "compute", "memory", "pcie")


class Plan(Struct, frozen=True, kw_only=True):
    loads: tuple[str, ...] = LOADS
    duration_s: float = 30.0
    gpus: tuple[int, ...] | None = None
    """NVML's indices. None is every GPU that CUDA may use."""
    cpu_workers: int | None = None
    """None is one for each processor that this process may use."""


class Throughput(Struct, frozen=True, kw_only=True):
    device: str
    load: str
    unit: str
    start_per_s: float | None = None
    end_per_s: float | None = None
    lost: float | None = None
    """The share of the starting rate; negative for a gain."""


class GpuStress(Struct, frozen=True, kw_only=True):
    gpu: int
    name: str | None
    peak_temperature_c: int | None
    slowdown_temperature_c: int | None
    peak_power_w: int | None
    power_limit_w: int | None
    throttled_s: float | None
    throttled_by_s: dict[str, float]
    settled: bool | None
    settle_s: float | None
    """From the start of the load until the SM clock stays near its final value."""
    final_clock_mhz: int | None


class StressReport(Struct, frozen=True, kw_only=True):
    plan: Plan
    elapsed_s: float
    verdict: Literal["steady", "unsteady", "inconclusive"]
    reasons: tuple[str, ...]
    notes: tuple[str, ...]
    gpus: tuple[GpuStress, ...]
    throughput: tuple[Throughput, ...]


class WorkerSpec(Struct, frozen=True, kw_only=True):
    device: str
    """What the report calls it."""
    loads: tuple[str, ...]
    duration_s: float
    gpu: int | None = None
    uuid: str | None = None
    """NVML's index and UUID; both are None for the CPU."""
    neighbours: tuple[str, ...] = ()
    """The ids of all that shares its clocks and power, itself included."""


class State(Struct, frozen=True, tag=True):
    state: Literal["ready", "hidden", "failed"]
    cause: str = ""


class Rate(Struct, frozen=True, tag=True):
    load: str
    at_s: float
    """Since the worker was told to start."""
    per_s: float
