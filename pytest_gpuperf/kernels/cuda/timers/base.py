"""What every timer does around one launch (the setup, the rest and the flush), and the simplest timer, `wall`."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, Timer, TimerOptions
from pytest_gpuperf.kernels import frameworks, nvtx
from pytest_gpuperf.kernels.cuda.launch import other_devices, synchronize
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.ranks import group
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions

REVISION = 2  # raise it with any change that can move a figure: an entry of another revision is incomparable
_NO_RANGE = nullcontext()


class CudaTimer(Timer):
    calls_in_launch = 1

    def __init__(self, context: TimingContext, call: Call, options: TimerOptions) -> None:
        self.method = Method(options.timer or "events", options.cache, options.load, REVISION)
        self._context = context
        self._call = call
        self._flush = context.flush if options.cache == "cold" else None
        self._rested = options.load == "rested"
        self._others = other_devices()
        self._ranks = group.current()
        self._launches = 0
        self._host_ns: list[int] = []
        self.controls_ns: dict[str, float] = {}
        self.read_conditions: Callable[[], Conditions] = Conditions

    def controls(self) -> dict[str, float]:
        return self.controls_ns

    def conditions(self) -> Conditions:
        return self.read_conditions()

    def host_ns(self) -> list[int]:
        """With a full queue, the call's time is mostly its wait for our hold."""
        return [] if self.unheld == "queue full" else self._host_ns

    def wait_for_stream(self) -> None:
        self._context.stream.synchronize()

    def sample(self, most: int) -> list[float]:
        while True:
            self._prepare()
            if self._rested:
                self._context.bursts.pause_if_due()
            if self._flush:
                self._flush()
            self._ranks.align()
            timed = len(self._host_ns)
            if (duration_ns := self._time_launch()) is not None:
                self._context.bursts.count(duration_ns * 1e-9)
                return [duration_ns / self.calls_in_launch]
            self.discarded += 1
            del self._host_ns[timed:]

    @abstractmethod
    def _time_launch(self) -> float | None:
        """Nanoseconds, from idle GPUs to idle GPUs; None if the launch has to be made again."""

    def _prepare(self) -> None:
        self._call.reset()
        if self._call.setup:
            synchronize(self._others)

    def _launch_range(self) -> AbstractContextManager[object]:
        self._launches += 1
        return nvtx.nvtx_range("launch", self._launches - 1) if nvtx.listening() else _NO_RANGE


class WallTimer(CudaTimer):
    """Reads the host's clock around a whole step, from idle GPUs to idle GPUs."""

    def __init__(self, context: TimingContext, call: Call, options: TimerOptions) -> None:
        super().__init__(context, call, options)
        self._has_futures = bool(frameworks.futures(call.result))

    def _time_launch(self) -> int:
        call, now = self._call, clock.now_ns
        with self._launch_range():
            start = now()
            call()
            returned = now()
            if self._has_futures:
                frameworks.await_futures(call.result)
            synchronize(self._others)
            end = now()
        self._host_ns.append(returned - start)
        return end - start
