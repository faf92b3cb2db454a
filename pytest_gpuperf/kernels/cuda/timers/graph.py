"""The graph timer: replays a call as a CUDA graph, so that no launch within it waits for the one before to be sent."""

from collections.abc import Callable

from cupy.cuda import runtime

from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels.cuda.timers import capture
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.events import EventTimer
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.records.errors import GpuperfError

CALLS = 10  # in one warm graph. Fixed, since a figure from another count would not be comparable


class GraphTimer(EventTimer):
    """A warm graph has several calls, which share the cost of a pair of events.

    A cold graph has one call and its two events. It cannot have more, since only the host can reset persisting lines.
    """

    def __init__(
        self, context: TimingContext, call: Call, options: TimerOptions, conditions: Callable[[], Conditions]
    ) -> None:
        if call.setup or options.sync:
            what = "a setup between its launches" if call.setup else "a call that synchronises"
            raise GpuperfError(f'a CUDA graph cannot hold {what}. Use timer="events" or timer="cupti"')
        super().__init__(context, call, options, conditions)
        if not self._flush:
            self.calls_in_launch = CALLS
            self.floor_ns = self.step_ns = None
        try:
            self._replay = capture.capture(context.stream, self._record_cold if self._flush else self._record_warm)
        except Exception as error:  # it has run uncaptured, so the capture is the cause. Libraries differ in class
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            raise GpuperfError(
                f"it cannot be captured in a CUDA graph ({cause}). A graph takes no synchronisation, no copy to the "
                'host and no work on the default stream. Use timer="events"'
            ) from None
        self._replay()  # the first replay uploads the graph
        context.stream.synchronize()

    def _record_cold(self) -> None:
        self._call.result = None
        capture.record_event(self._context.start, self._context.stream)
        self._call()
        capture.record_event(self._context.stop, self._context.stream)

    def _record_warm(self) -> None:
        for index in range(CALLS):
            if index:
                capture.separate(self._context.stream)
            self._call.result = None
            self._call()

    def _prepare(self) -> None:
        """The graph writes to the result of the captured call, which must therefore stay."""

    def _queue(self) -> None:
        context = self._context
        with self._launch_range():
            if self._flush:
                self._replay()
            else:
                runtime.eventRecord(context.start.ptr, context.stream.ptr)
                self._replay()
                runtime.eventRecord(context.stop.ptr, context.stream.ptr)

    def _does_nothing(self, median_ns: float) -> bool:
        if self._flush:
            return super()._does_nothing(median_ns)
        calibration = self._context.calibration
        return calibration is not None and CALLS * median_ns <= calibration.floor_ns + (calibration.step_ns or 0)
