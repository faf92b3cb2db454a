"""The wall timer: the host's clock around a whole step, from idle GPUs to idle GPUs."""

from collections.abc import Callable

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, Timer, TimerOptions
from pytest_gpuperf.kernels import devices, frameworks, nvtx
from pytest_gpuperf.kernels.rig import Rig
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions


class WallTimer(Timer):
    def __init__(self, rig: Rig, call: Call, options: TimerOptions, conditions: Callable[[], Conditions]) -> None:
        self.method = Method("wall", options.cache)
        self._call = call
        self._flush = rig.flush if options.cache == "cold" else None
        self._conditions = conditions
        self._others = devices.other_devices()
        self._has_futures = bool(frameworks.futures(call.result))
        self._host_ns: list[int] = []

    def conditions(self) -> Conditions:
        return self._conditions()

    def host_ns(self) -> list[int]:
        return self._host_ns

    def sample(self, most: int) -> list[int]:
        call, now = self._call, clock.now_ns
        call.result = None
        if call.setup:
            call.prepare()
            devices.synchronize(self._others)
        if self._flush:
            self._flush.reset_persisting()
            self._flush()
        devices.synchronize(self._others)
        with nvtx.nvtx_range("launch", len(self._host_ns)):
            start = now()
            call()
            returned = now()
            if self._has_futures:
                frameworks.await_futures(call.result)
            devices.synchronize(self._others)
            end = now()
        self._host_ns.append(returned - start)
        return [end - start]
