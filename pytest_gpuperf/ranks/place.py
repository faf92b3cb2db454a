"""Whether this process is a rank, and which. It is read from the variables that torchrun sets."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

TAKEN = "GPUPERF_RANK_OF"
"""Names the rendezvous of a pytest that is a rank. What that pytest starts inherits it, and so is no rank."""

_REQUIRED = ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True, kw_only=True)
class Place:
    rank: int
    local_rank: int
    world_size: int
    nodes: int
    host: str
    port: int
    restarts: int = 0
    hosts_store: bool = False
    """Otherwise torchrun's agent hosts it, or this process's parent."""

    @property
    def rendezvous(self) -> str:
        return f"{self.host}:{self.port}"


def find_place(environment: Mapping[str, str] = os.environ) -> Place | None:
    if not all(name in environment for name in _REQUIRED):
        return None
    rank = int(environment["RANK"])
    place = Place(
        rank=rank,
        local_rank=int(environment["LOCAL_RANK"]),
        world_size=int(environment["WORLD_SIZE"]),
        nodes=int(environment.get("GROUP_WORLD_SIZE", 1)),
        host=environment["MASTER_ADDR"],
        port=int(environment["MASTER_PORT"]),
        restarts=int(environment.get("TORCHELASTIC_RESTART_COUNT", 0)),
        hosts_store=rank == 0 and environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
    )
    return None if environment.get(TAKEN) == place.rendezvous else place


def child_environment(environment: Mapping[str, str], port: int) -> dict[str, str]:
    """The same rank of a fresh group, whose store rank 0's process hosts on this port."""
    inherited = {name: value for name, value in environment.items() if name not in (TAKEN, "TORCHELASTIC_ERROR_FILE")}
    return inherited | {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
