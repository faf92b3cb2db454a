"""What the stress test and its workers say to each other: a `WorkerSpec` as an argument, then lines of JSON."""

from typing import Literal

from msgspec import Struct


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
