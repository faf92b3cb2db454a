"""Divides the tests among xdist's workers beforehand, so that a worker's children repeat just its own tests."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

REFERENCES = "references.json"
"""In the run's scratch folder: by node id, the test that each is relative to. Only a process that collects knows."""

# What xdist's own modes keep in one worker.
_GROUPS: dict[str, Callable[[str], str]] = {
    "loadfile": lambda nodeid: nodeid.partition("::")[0],
    "loadscope": lambda nodeid: nodeid.rpartition("::")[0],
    "loadgroup": lambda nodeid: nodeid.rpartition("@")[2] if nodeid.rfind("@") > nodeid.rfind("]") else nodeid,
    "each": lambda nodeid: "",
}


def shares(nodeids: Sequence[str], workers: int, mode: str, scratch: Path | None = None) -> list[int]:
    """For each test, the number of its share. Groups are dealt out in turn, and a test goes with its reference."""
    file = scratch / REFERENCES if scratch else None
    references = msgspec.json.decode(file.read_bytes(), type=dict[str, str]) if file and file.exists() else {}
    group, numbers = _GROUPS.get(mode, str), dict[str, int]()
    return [numbers.setdefault(group(references.get(nodeid, nodeid)), len(numbers)) % workers for nodeid in nodeids]


def scheduler(config: pytest.Config, log: Any, scratch: Path) -> Any:
    from xdist.scheduler import LoadScheduling

    class ShareScheduling(LoadScheduling):  # type: ignore[misc]
        @cached_property
        def _shares(self) -> list[int]:
            return shares(self.collection, self.numnodes, config.getoption("dist"), scratch)

        def _send_tests(self, node: Any, num: int) -> None:
            """A whole share. After a crash, the worker that takes over gets the rest of it."""
            if self.pending and not self.node2pending[node]:
                share = self._shares[self.pending[0]]
                self.node2pending[node] += [index for index in self.pending if self._shares[index] == share]
                self.pending[:] = [index for index in self.pending if self._shares[index] != share]
                node.send_runtest_some(list(self.node2pending[node]))

    return ShareScheduling(config, log)
