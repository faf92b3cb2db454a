"""What is stored of a benchmark that several ranks measured together."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from pytest_gpuperf.records.units import listed

_Count = Annotated[int, Meta(ge=1)]
_Nanoseconds = Annotated[int, Meta(ge=0, le=2**62)]
_RANKS_SHOWN = 8
_NOT_SETTINGS = ("NCCL_DEBUG", "NCCL_COMM_ID", "NCCL_HOSTID", "NCCL_VERSION", "TORCH_NCCL_ASYNC_ERROR_HANDLING")
# A number, or a choice among NCCL's own words. Any other text may be a path, a host or an address.
_SETTING = re.compile(r"(TORCH_)?NCCL_(\w+=-?\d+|(ALGO|PROTO|NET|\w+_LEVEL|\w+_MODE|\w+_POLICY)=[\w ,;:^|]+)")

BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "all_reduce": lambda ranks: 2 * (ranks - 1) / ranks,
    "all_gather": lambda ranks: (ranks - 1) / ranks,
    "reduce_scatter": lambda ranks: (ranks - 1) / ranks,
    "all_to_all": lambda ranks: (ranks - 1) / ranks,
    "broadcast": lambda ranks: 1.0,
    "reduce": lambda ranks: 1.0,
}
"""Bus bandwidth over algorithm bandwidth, as doc/PERFORMANCE.md of NVIDIA's nccl-tests defines them."""


class Ranks(Struct, frozen=True, kw_only=True, omit_defaults=True):
    world_size: _Count
    nodes: _Count
    backend: str | None = None
    """Of the default process group, for each kind of device. None if there was no group."""
    settings: dict[str, str] = {}
    """NCCL's environment variables on rank 0."""

    def __post_init__(self) -> None:
        """Drop every variable that is not to be stored, also from an entry that an earlier release wrote."""
        for name, value in list(self.settings.items()):
            if name.startswith(_NOT_SETTINGS) or not _SETTING.fullmatch(f"{name}={value}"):
                del self.settings[name]


class RankSummary(Struct, frozen=True, omit_defaults=True):
    """One rank's own launches."""

    median_ns: _Nanoseconds
    p10_ns: _Nanoseconds
    p99_ns: _Nanoseconds
    arrival_ns: _Nanoseconds | None = None
    """Its time outside collectives, up to the start of the last one. None if none was seen."""


def named(ranks: Sequence[int]) -> str:
    """Such as "rank 1", or "rank 0, rank 2 and rank 3"."""
    names = [f"rank {rank}" for rank in ranks]
    if 1 < len(names) <= _RANKS_SHOWN:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return listed(names, _RANKS_SHOWN)
