"""Puts the host, the GPUs and the status files together into snapshots, and keeps their history."""

import platform
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from pytest_gpuperf.device import status_files
from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.monitor import host
from pytest_gpuperf.monitor.inventory import GpuReader
from pytest_gpuperf.monitor.snapshot import (
    DataFlow,
    Gpu,
    GpuMemory,
    History,
    Memory,
    Pressure,
    Process,
    Snapshot,
    Usage,
)
from pytest_gpuperf.records.status import Kernel, Transfer

HISTORY_READINGS = 240  # one for each column of a very wide terminal
# The least share of its memory that must be free for each level; below them all it is critical.
PRESSURES: tuple[tuple[float, Pressure], ...] = ((0.50, "ok"), (0.30, "elevated"), (0.15, "warning"))


TIMEOUT_S = 0.4  # for NVML, in each snapshot; a GPU that takes longer shows its last reading


class Collector:
    def __init__(self) -> None:
        self._cpu = host.CpuReader()
        self._reader = GpuReader()
        self._history: defaultdict[str, deque[int | None]] = defaultdict(partial(deque, maxlen=HISTORY_READINGS))

    def snapshot(self, timeout_s: float) -> Snapshot:
        """`timeout_s` is how long NVML may take over the list of GPUs, and again over the GPUs."""
        found = self._reader.read(timeout_s)
        gpus = tuple(self._completed(reading.gpu) for reading in found.readings)
        errors = [f"GPU {gpu.index} {gpu.error}" for gpu in gpus if gpu.error]
        try:
            entries = status_files.read()
        except OSError as error:
            entries = []
            errors.append(f"Running benchmarks cannot be seen: {error}")
        entries_of_runs = [entry for entry in entries if isinstance(entry, Kernel | Transfer)]
        entries_of_runs.sort(key=lambda entry: entry.started_at_s)
        cpu, ram = self._cpu.read(), host.ram()
        memories = tuple(memory for reading in found.readings for memory in reading.memory)
        level, scarcest = pressure(ram, memories)
        return Snapshot(
            taken_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            host=platform.node(),
            driver=found.driver,
            cpu=replace(cpu, history_pct=self._recorded("cpu", cpu.utilization_pct)),
            gpus=gpus,
            no_gpus_reason=found.no_gpus_reason,
            memory=Memory(
                ram=ram,
                ram_history_pct=self._recorded("ram", ram.used_pct if ram else None),
                swap=host.swap(),
                gpus=memories,
                scarcest=scarcest,
            ),
            data_flow=DataFlow(
                links=tuple(reading.link for reading in found.readings),
                transfers=tuple(entry for entry in entries_of_runs if isinstance(entry, Transfer)),
            ),
            kernels=tuple(_placed(entry, gpus) for entry in entries_of_runs if isinstance(entry, Kernel)),
            pressure=level,
            errors=tuple(errors),
        )

    def _completed(self, gpu: Gpu) -> Gpu:
        return replace(
            gpu,
            history_pct=self._recorded(f"gpu {gpu.index}", gpu.utilization_pct),
            processes=_described(gpu.processes),
            mig_instances=tuple(replace(part, processes=_described(part.processes)) for part in gpu.mig_instances),
        )

    def _recorded(self, series: str, value_pct: float | None) -> History:
        self._history[series].append(None if value_pct is None else round(value_pct))
        return tuple(self._history[series])


def pressure(ram: Usage | None, gpus: Sequence[GpuMemory]) -> tuple[Pressure | None, str | None]:
    """The level, and the memory that sets it."""
    usages = {"RAM": ram} | {f"GPU {memory.label}": memory.usage for memory in gpus}
    free = {name: usage.free_bytes / usage.total_bytes for name, usage in usages.items() if usage and usage.total_bytes}
    if not free:
        return None, None
    scarcest = min(free, key=free.__getitem__)
    return next((level for least, level in PRESSURES if free[scarcest] >= least), "critical"), scarcest


def _described(processes: tuple[Process, ...] | None) -> tuple[Process, ...] | None:
    return None if processes is None else tuple(map(host.described, processes))


def _placed(kernel: Kernel, gpus: Sequence[Gpu]) -> Kernel:
    uuids = {str(gpu.index): gpu.uuid for gpu in gpus}
    uuids |= {f"{gpu.index}.{part.index}": part.uuid for gpu in gpus for part in gpu.mig_instances}
    label = next((label for label, uuid in uuids.items() if uuid and gpu_id(uuid) == kernel.card), None)
    return replace(kernel, gpu=label, elapsed_s=round(max(0.0, time.time() - kernel.started_at_s), 3))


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
