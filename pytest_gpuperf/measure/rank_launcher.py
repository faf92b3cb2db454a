"""Starts a fresh group of ranks: every rank starts one child on its own machine, and they meet in a new store."""

import dataclasses
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_gpuperf.measure.launcher import Launcher, Tick
from pytest_gpuperf.measure.protocol import Reply, Request
from pytest_gpuperf.ranks import rendezvous, watchdog
from pytest_gpuperf.ranks.exchange import StoreGroup
from pytest_gpuperf.ranks.place import Place, child_environment

TOPIC = "rank 0's verdict"
TASK = "child"
_LOG_LINES = 6


class _EndedError(Exception):
    """The children have given up, and one that is frozen cannot leave by itself."""


@dataclass(frozen=True)
class RankLauncher:
    launcher: Launcher
    group: StoreGroup
    place: Place
    timeout_s: float

    def run(self, request: Request, folder: Path, tick: Tick) -> Reply:
        """On rank 0, while the others follow it. Its own child's results are those of the whole group."""
        store = rendezvous.connect(self.place.host, 0, self.timeout_s, serve=True)
        request = replace(request, as_rank=True)
        self.group.order(TOPIC, TASK, (request, store.port))
        return self._run(request, store, folder, tick)

    def follow(self, order: Any, scratch: Path, own_processes: int) -> None:
        """On any other rank, at rank 0's order."""
        request, port = msgspec.convert(order, tuple[Request, int])
        store = rendezvous.connect(self.place.host, port, self.timeout_s)
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._run(replace(request, own_processes=own_processes), store, folder, lambda done, test: None)

    def _run(self, request: Request, store: Any, folder: Path, tick: Tick) -> Reply:
        keys = rendezvous.own_keys(store, self.place, session=1)

        def watch(done: int, test: str | None) -> None:
            tick(done, test)
            if watchdog.finding_of(keys):
                raise _EndedError

        environment = child_environment(self.launcher.environment, store.port)
        with self.group.untimed(), suppress(_EndedError):
            dataclasses.replace(self.launcher, environment=environment).run(request, folder, watch)
        reply, last_words = Reply.read(folder), ""
        if reply.ending is None and not watchdog.finding_of(keys):
            watchdog.raise_alarm(keys, f"rank {self.group.rank} crashed, or ended early")
            last_words = "\n".join([f"rank {self.group.rank} wrote:", *reply.log.strip().splitlines()[-_LOG_LINES:]])
        told = self.group.agree("the end of a fresh group", last_words, lambda found: next(filter(None, found), ""))
        if self.group.rank:
            return reply
        return replace(reply, log="\n".join(filter(None, (told, watchdog.finding_of(keys)))) or reply.log)
