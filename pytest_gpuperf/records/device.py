"""What a benchmark ran on, and the state it was in. Unknown is None, never zero."""

from msgspec import Struct


class Target(Struct, frozen=True, order=True, omit_defaults=True):
    """What chooses the baseline: results are compared only within one target."""

    backend: str
    model: str
    """The GPU model with its MIG profile, or the processor of the host backend."""
    tag: str = ""

    # A stored result outlives its backend, so these stand for what the built-in ones say of themselves.
    @property
    def timed(self) -> bool:
        return self.backend != "compile"

    @property
    def on_gpu(self) -> bool:
        return self.backend == "cuda"

    @property
    def on_host(self) -> bool:
        return self.backend == "host"

    def __str__(self) -> str:
        return f"{self.backend}: {self.model}" + (f", tag {self.tag}" if self.tag else "")


class Device(Struct, frozen=True, kw_only=True):
    """The identity of the device that a backend measures on."""

    model: str
    card: str | None = None
    """A digest that tells two physical GPUs (or MIG instances) of one model apart."""
    peak_bytes_per_s: float | None = None
    versions: dict[str, str] = {}


class DeviceState(Struct, frozen=True, kw_only=True):
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_w: int | None = None
    power_limit_w: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    utilization_pct: int | None = None
    memory_used_mib: int | None = None
    other_processes: int | None = None


class HostState(Struct, frozen=True, kw_only=True):
    """How much of a processor the host backend got."""

    reference_ns: int
    """The time of a fixed loop, run between the launches: the host's counterpart of a clock reading."""
    waiting: float | None
    """The share of the typical launch that is waiting for a processor, and could not be taken out of it."""


class Conditions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    before: DeviceState | None = None
    during: DeviceState | None = None
    """Median readings, with every throttle reason seen and the most other processes."""
    after: DeviceState | None = None
    idle: DeviceState | None = None
    """Read while this process left the GPU alone. Only formats 1 and 2 have it."""
    host: HostState | None = None
