"""Reads a GPU's state before, during and after a benchmark, on a thread of its own."""

import threading
from collections.abc import Callable, Sequence
from statistics import median_low
from typing import Any

from pytest_gpuperf.records.device import Conditions, DeviceState

INTERVAL_S = 0.02  # a few readings within the shortest benchmark
TIMEOUT_S = 2.0  # NVML can block on a faulty GPU; the benchmark then goes on without it


class Poller:
    def __init__(self, read: Callable[[], DeviceState]) -> None:
        self._read = read
        self._before: DeviceState | None = None
        self._during: list[DeviceState] = []
        self._after: DeviceState | None = None
        self._ready = threading.Event()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="gpuperf-poller", daemon=True)
        self._thread.start()
        self._ready.wait(TIMEOUT_S)

    def saw(self, throttle_reason: str) -> bool:
        """In its latest reading."""
        latest = self._during[-1] if self._during else self._before
        return latest is not None and throttle_reason in (latest.throttle_reasons or ())

    def finish(self) -> Conditions:
        if not self._done.is_set():
            self._done.set()
            self._thread.join(TIMEOUT_S)
        return Conditions(before=self._before, during=typical(self._during), after=self._after)

    def _poll(self) -> None:
        self._before = self._read()
        self._ready.set()
        while not self._done.wait(INTERVAL_S):
            self._during.append(self._read())
        self._after = self._read()


def typical(states: Sequence[DeviceState]) -> DeviceState | None:
    """Median readings, with every throttle reason seen and the most other processes."""
    if not states:
        return None
    combine: dict[str, Callable[[list[Any]], Any]] = {
        "throttle_reasons": lambda seen: tuple(sorted(set().union(*seen))),
        "other_processes": max,
    }
    readings = {}
    for name in DeviceState.__struct_fields__:
        if known := [value for state in states if (value := getattr(state, name)) is not None]:
            readings[name] = combine.get(name, median_low)(known)
    return DeviceState(**readings)
