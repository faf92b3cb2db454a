"""The wall timer: the host's clock around a whole step, from idle GPUs to idle GPUs."""

from collections.abc import Callable

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda import devices
from pytest_gpuperf.kernels.cuda.timers.base import CudaTimer
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.records.device import Conditions


class WallTimer(CudaTimer):
    def __init__(
        self, context: TimingContext, call: Call, options: TimerOptions, conditions: Callable[[], Conditions]
    ) -> None:
        super().__init__(context, call, options, conditions)
        self._has_futures = bool(frameworks.futures(call.result))

    def _time_launch(self) -> int:
        call, now = self._call, clock.now_ns
        with self._launch_range():
            start = now()
            call()
            returned = now()
            if self._has_futures:
                frameworks.await_futures(call.result)
            devices.synchronize(self._others)
            end = now()
        self._host_ns.append(returned - start)
        return end - start
