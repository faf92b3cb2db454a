"""The host's side of a snapshot: processor, RAM, swap, and the names of processes."""

import time
import warnings
from contextlib import suppress
from typing import Any

import psutil
from msgspec.structs import replace

from pytest_gpuperf.device.host import processor
from pytest_gpuperf.device.status_files import encodable
from pytest_gpuperf.monitor.snapshot import Cpu, Process, Usage

SHORTEST_WINDOW_S = 0.1  # the system counts a processor's time in ticks of 10 ms
SENSORS_INTERVAL_S = 10.0  # each core's clock and temperature is a file to read, which adds up on a large machine
_LONGEST_COMMAND = 300
_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")
_FAILURES = (OSError, psutil.Error, AttributeError, NotImplementedError, ValueError)


class CpuReader:
    """Utilisation is over the time since the last reading."""

    def __init__(self) -> None:
        self._cpu = Cpu(name=processor())
        self._times, self._read_at_s = _cpu_times(), time.monotonic()
        self._sensors_due_s = 0.0

    def read(self) -> Cpu:
        time.sleep(max(0.0, self._read_at_s + SHORTEST_WINDOW_S - time.monotonic()))
        before, self._times, self._read_at_s = self._times, _cpu_times(), time.monotonic()
        if self._read_at_s >= self._sensors_due_s:
            self._sensors_due_s = self._read_at_s + SENSORS_INTERVAL_S
            self._cpu = replace(self._cpu, temperature_c=_temperature_c(), clock_mhz=_clock_mhz())
        spent = [[b - a for a, b in zip(*pair, strict=True)] for pair in zip(before, self._times, strict=False)]
        busy_s, stolen_s, total_s = (sum(core[part] for core in spent) for part in range(3))
        return replace(
            self._cpu,
            utilization_pct=_percent(busy_s, total_s),
            steal_pct=_percent(stolen_s, total_s),
            cores_pct=tuple(_percent(busy, total) for busy, _, total in spent),
            load_average=_load_average(),
        )


def ram() -> Usage | None:
    """Caches that the system would give up count as free."""
    with suppress(*_FAILURES):
        memory = psutil.virtual_memory()
        return Usage.of(memory.total, memory.total - memory.available, memory.available)
    return None


def swap() -> Usage | None:
    with suppress(*_FAILURES), warnings.catch_warnings(action="ignore"):  # it warns of counters that we do not use
        memory = psutil.swap_memory()
        return Usage.of(memory.total, memory.used, memory.free)
    return None


def described(process: Process) -> Process:
    """With its user and command, where its id means something here: in a container it may be the host's."""
    with suppress(*_FAILURES):
        if process.pid:
            found = psutil.Process(process.pid)
            words = found.cmdline() or [found.name()]
            command = " ".join([words[0].rpartition("/")[2], *words[1:]])
            return replace(process, user=encodable(found.username()), command=encodable(command, _LONGEST_COMMAND))
    return process


def _cpu_times() -> list[tuple[float, float, float]]:
    """For each core, the seconds that it has been busy, stolen and there at all."""

    def parts(core: Any) -> tuple[float, float, float]:
        total = sum(core) - core.guest - core.guest_nice  # also counted as user time
        return total - core.idle - core.iowait, core.steal, total

    with suppress(*_FAILURES):
        return [parts(core) for core in psutil.cpu_times(percpu=True)]
    return []


def _percent(part: float, whole: float) -> int | None:
    return max(0, min(100, round(100 * part / whole))) if whole > 0 else None


def _load_average() -> float | None:
    with suppress(*_FAILURES):
        return round(psutil.getloadavg()[0], 2)
    return None


def _clock_mhz() -> int | None:
    with suppress(*_FAILURES):
        if clock := psutil.cpu_freq():
            return round(clock.current) or None
    return None


def _temperature_c() -> int | None:
    with suppress(*_FAILURES):
        chips = psutil.sensors_temperatures()
        return round(max(sensor.current for name in _SENSORS for sensor in chips.get(name, ())))
    return None
