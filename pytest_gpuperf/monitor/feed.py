"""Takes snapshots on a thread of its own, so that the screen never waits for one."""

import threading
import time
from collections.abc import Callable

from pytest_gpuperf.monitor.collector import Collector
from pytest_gpuperf.monitor.snapshot import Snapshot

TIMEOUT_S = 0.4  # for NVML, in each snapshot; a GPU that takes longer shows its last reading


class Feed:
    def __init__(self, interval_s: float, deliver: Callable[[Snapshot | Exception, bool], object]) -> None:
        """`deliver` is called on the feed's thread, and is told whether the snapshot was asked for."""
        self._interval_s, self._deliver = interval_s, deliver
        self._wake = threading.Event()
        self._closed = False
        self.paused = False

    def start(self) -> None:
        self._wake.set()
        threading.Thread(target=self._run, name="gpuperf-feed", daemon=True).start()

    def refresh(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self) -> None:
        collector, due_s = Collector(), 0.0
        while True:
            asked = self._wake.wait(None if self.paused else max(0.0, due_s - time.monotonic()))
            if asked:
                self._wake.clear()
            if self._closed:
                return
            if asked or not self.paused:
                due_s = time.monotonic() + self._interval_s
                try:
                    self._deliver(collector.snapshot(TIMEOUT_S), asked)
                except Exception as error:
                    self._deliver(error, asked)
