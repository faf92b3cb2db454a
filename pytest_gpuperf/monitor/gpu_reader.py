"""Reads each GPU on a thread of its own, since NVML can block for good on a faulty one."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from msgspec.structs import replace

from pytest_gpuperf.monitor import inventory
from pytest_gpuperf.monitor.inventory import Reading
from pytest_gpuperf.monitor.snapshot import Gpu

_T = TypeVar("_T")

STALE_S = 5.0  # a slow answer is still worth showing; after this long the last one would mislead


@dataclass(frozen=True)
class GpuReadings:
    readings: tuple[Reading, ...]
    driver: str | None
    no_gpus_reason: str | None
    """Why there are no readings."""
    pending: bool
    """Whether NVML has yet to give its first answer on the list of GPUs, or on one of them."""


class _BackgroundCall(Generic[_T]):
    """A call that may never return. Only one is ever in flight, so a stuck one costs one thread."""

    def __init__(self, call: Callable[[], _T], failed: Callable[[str], _T]) -> None:
        self._call, self._failed = call, failed
        self._thread: threading.Thread | None = None
        self._started_at_s = 0.0
        self._answer: _T | None = None
        self.pending = True

    def start(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._started_at_s = time.monotonic()
            self._thread = threading.Thread(target=self._run, name="gpuperf-nvml", daemon=True)
            self._thread.start()

    def answer(self, timeout_s: float) -> _T:
        """The timeout runs from the call's start, so one that is already late delays nobody again."""
        assert self._thread
        self._thread.join(max(0.0, self._started_at_s + timeout_s - time.monotonic()))
        waited_s = time.monotonic() - self._started_at_s
        answer = self._answer
        self.pending = answer is None
        if answer is None or (self._thread.is_alive() and waited_s > STALE_S):
            return self._failed(f"has not answered for {waited_s:.0f} s" if waited_s > 1 else "is being read")
        return answer

    def _run(self) -> None:
        try:
            self._answer = self._call()
        except Exception as error:
            self._answer = self._failed(f"cannot be read: {error!r}")


class GpuReader:
    def __init__(self, throughput: bool = True) -> None:
        self._throughput = throughput
        self._listing = _BackgroundCall(inventory.list_gpus, lambda cause: (0, None, f"NVML {cause}"))
        self._calls: list[_BackgroundCall[Reading]] = []
        self._identities: dict[int, Gpu] = {}

    def read(self, timeout_s: float) -> GpuReadings:
        """A GPU that has been seen stays in the list, with an error for as long as it cannot be read."""
        self._listing.start()
        count, driver, no_gpus_reason = self._listing.answer(timeout_s)
        for index in range(len(self._calls), count):
            read = partial(inventory.read_gpu, index, self._throughput)
            self._calls.append(_BackgroundCall(read, partial(Reading.failed, index)))
        for call in self._calls:
            call.start()
        readings = tuple(self._named(call.answer(timeout_s)) for call in self._calls)
        pending = self._listing.pending or any(call.pending for call in self._calls)
        return GpuReadings(readings, driver, None if readings else no_gpus_reason, pending)

    def _named(self, reading: Reading) -> Reading:
        gpu = reading.gpu
        if gpu.error is None:
            self._identities[gpu.index] = gpu
        elif known := self._identities.get(gpu.index):
            return Reading(replace(gpu, name=known.name, uuid=known.uuid), reading.memory, reading.link)
        return reading
