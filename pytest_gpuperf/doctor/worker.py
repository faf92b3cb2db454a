"""The doctor's checks, as its child process runs them. Each imports what it needs, since any import may fail."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_gpuperf.device import lock, nvml
from pytest_gpuperf.doctor import device, timers, toolchain
from pytest_gpuperf.doctor.run import USAGE_ERROR, Finding, Status, append_finding, crashed, next_check
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.records.device import DeviceState
from pytest_gpuperf.records.errors import GpuperfError

if TYPE_CHECKING:
    from types import ModuleType

    from pytest_gpuperf.kernels.cuda.timers.context import Calibration, TimingContext

_LOCK_TRIES = 4  # of half a second each: enough for one benchmark of another run to end
_LOADED_READINGS = 15


class Checks:
    def __init__(self, ordinal: int, stack: ExitStack) -> None:
        """`stack` keeps the GPU's lock, so that the probes disturb no other measurement."""
        self._ordinal = ordinal
        self._stack = stack

    def check(self, name: str) -> Finding:
        of_gpu: dict[str, Callable[[nvml.Gpu], Finding]] = {
            "processes": lambda gpu: device.neighbours(gpu, int(driver.has_context(self._ordinal))),
            "mig": device.mig,
            "compute mode": device.sharing,
            "clocks": lambda gpu: device.clocks(gpu, self._loaded_states),
            "throttling": lambda gpu: device.throttling(gpu, self._loaded_states),
        }
        if name in of_gpu:
            return of_gpu[name](self._gpu) if self._gpu else Finding(name, Status.SKIPPED, "This check needs nvml.")
        others: dict[str, Callable[[], Finding]] = {
            "driver": toolchain.check_driver,
            "gpu": lambda: toolchain.check_gpu(self._ordinal),
            "cupy": lambda: toolchain.check_cupy(self._ordinal),
            "nvrtc": toolchain.check_nvrtc,
            "versions": lambda: toolchain.check_versions(self._ordinal),
            "nvml": lambda: device.answers(self._gpu),
            "launch": self._launch,
            "hold": lambda: timers.hold(self._probes.try_hold(self._context)),
            "timer": lambda: timers.timer(self._calibration),
            "durations": lambda: timers.durations(self._probes.try_spins(self._context), self._calibration),
            "flush": lambda: timers.flush(self._probes.try_flush(self._context)),
            "system": lambda: device.system(self._gpu, self._probes.has_watchdog(self._ordinal)),
        }
        return others[name]()

    def _launch(self) -> Finding:
        try:
            self._context.stream.synchronize()
        except TimeoutError:
            text = "Another gpuperf run is measuring on this GPU, and the probes would disturb it."
            return Finding("launch", Status.FAILED, text, "Run this again when it has finished.")
        return Finding("launch", Status.OK, "A kernel compiles, loads and runs.")

    @cached_property
    def _gpu(self) -> nvml.Gpu | None:
        uuid = driver.device_uuid(self._ordinal)
        return nvml.Gpu.find(uuid) if uuid else None

    @property
    def _probes(self) -> "ModuleType":
        from pytest_gpuperf.doctor import probes

        return probes

    @cached_property
    def _context(self) -> "TimingContext":
        from pytest_gpuperf.kernels.cuda.backend import CudaBackend
        from pytest_gpuperf.kernels.cuda.timers.context import current_context

        def waiting() -> None:
            if next(tries) >= _LOCK_TRIES:
                raise TimeoutError

        tries = count(1)
        if gpu_id := CudaBackend(self._ordinal).device().card:
            self._stack.enter_context(lock.exclusive(lock.gpu_lock(gpu_id), waiting))
        return current_context()

    @cached_property
    def _calibration(self) -> "Calibration | None":
        found: Calibration | None = self._probes.try_timer(self._context)
        return found

    @cached_property
    def _loaded_states(self) -> list[DeviceState]:
        assert self._gpu
        self._probes.leave_idle_clocks(self._context)
        states = []
        for _ in range(_LOADED_READINGS):
            self._probes.keep_busy(self._context)
            states.append(self._gpu.state(1))
        self._context.stream.synchronize()
        return states


def main(journal: str, ordinal: str) -> None:
    """Goes on from where the journal ends. After an error it stops, since a CUDA fault lasts as long as its process."""
    path = Path(journal)
    with ExitStack() as stack:
        checks = Checks(int(ordinal), stack)
        while name := next_check(path):
            try:
                append_finding(path, checks.check(name))
            except Exception as error:
                if name == "gpu" and isinstance(error, GpuperfError):
                    path.with_name(USAGE_ERROR).write_text(str(error), encoding="utf-8")
                else:
                    cause = " ".join(str(error).split())[:300]
                    append_finding(path, crashed(name, f"This check raised {type(error).__name__}: {cause}"))
                break
    os._exit(0)  # tearing down a faulted context can itself hang, or print tracebacks
