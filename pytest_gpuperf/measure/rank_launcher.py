"""Starts a fresh group of ranks: every rank starts one child on its own machine, and they meet in a new store."""

import dataclasses
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_gpuperf.measure.launcher import AbandonedError, Launcher, Watch
from pytest_gpuperf.measure.protocol import Reply, Request, Stop
from pytest_gpuperf.ranks import rendezvous, watchdog
from pytest_gpuperf.ranks.group import StoreGroup
from pytest_gpuperf.ranks.place import Place, child_environment

TOPIC = "rank 0's verdict"
TASK = "child"
_LOG_LINES = 6


@dataclass(frozen=True)
class RankLauncher:
    launcher: Launcher
    group: StoreGroup
    place: Place
    timeout_s: float

    def run(self, request: Request, folder: Path, watch: Watch) -> Reply:
        """On rank 0, while the others follow it. Its own child's results are those of the whole group."""
        store = rendezvous.connect(self.place.host, 0, self.timeout_s, serve=True)
        request = replace(request, as_rank=True)
        self.group.order(TOPIC, TASK, (request, store.port))
        return self._run(request, store, folder, watch)

    def follow(self, scratch: Path, order: Any) -> None:
        """On any other rank, at rank 0's order."""
        request, port = msgspec.convert(order, tuple[Request, int])
        store = rendezvous.connect(self.place.host, port, self.timeout_s)
        self._run(replace(request, baseline=None), store, Path(tempfile.mkdtemp(dir=scratch)), lambda reply: None)

    def _run(self, request: Request, store: Any, folder: Path, watch: Watch) -> Reply:
        keys = rendezvous.own_keys(store, self.place, session=1)

        def watch_group(reply: Reply) -> None:
            watch(reply)
            if watchdog.finding_of(keys):  # the children have given up, and one that is frozen cannot leave by itself
                raise AbandonedError

        launcher = dataclasses.replace(
            self.launcher, environment=child_environment(self.launcher.environment, store.port)
        )
        with self.group.untimed():
            reply = launcher.run(request, folder, watch_group)
            last_words = ""
            if reply.ending is None and not watchdog.finding_of(keys):
                watchdog.raise_alarm(keys, watchdog.Alarm("crashed, or ended early", culprit=self.group.rank))
                lines = reply.log.strip().splitlines()[-_LOG_LINES:]
                last_words = "\n".join([f"rank {self.group.rank} wrote:", *lines])
        endings: Any = self.group.agree("the end of a fresh group", (last_words, launcher.interrupts.count), list)
        if any(interrupts for _, interrupts in endings):
            reply.stop = Stop("interrupt")
        if self.group.rank == 0:  # the store ends with its call
            told = next((words for words, _ in endings if words), "")
            reply.log = "\n".join(filter(None, (told, watchdog.finding_of(keys)))) or reply.log
        return reply
