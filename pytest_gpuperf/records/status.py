"""What a running process tells the monitor about itself."""

from typing import Literal

from msgspec import Struct

Direction = Literal["to_device", "to_host", "between_devices"]


class Transfer(Struct, frozen=True, kw_only=True, tag=True, tag_field="kind"):
    label: str
    direction: Direction
    pid: int
    started_at_s: float
    """Since the epoch."""
    done_bytes: int | None = None
    total_bytes: int | None = None
    progress: float | None = None


class Kernel(Struct, frozen=True, kw_only=True, tag=True, tag_field="kind"):
    """A measurement under way."""

    name: str
    device: str
    pid: int
    started_at_s: float
    """Since the epoch."""
    card: str | None = None
    """The digest that a baseline stores."""
    gpu: str | None = None
    """The GPU's index, followed by the MIG instance's."""
    kernel: str | None = None
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    phase: str = "preparing"
    launches: int = 0
    progress: float = 0.0
    """The share of its cap on time that is spent. It ends sooner once its estimate is tight."""
    elapsed_s: float = 0.0
    estimate_s: float | None = None
