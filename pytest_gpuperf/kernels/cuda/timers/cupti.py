"""The CUPTI timers: each kernel's own start and end, as a span or as a sum."""

from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels.cuda.cupti import CuptiUnavailableError, Recorder, by_launch
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.events import EventTimer
from pytest_gpuperf.records.benchmark import is_held
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import RunSummary


class CuptiTimer(EventTimer):
    """Launches are held as for events, so that a span has no gaps in which the GPU waited for Python."""

    def __init__(self, context: TimingContext, call: Call, options: TimerOptions, recorder: Recorder) -> None:
        super().__init__(context, call, options)
        self.floor_ns = self.step_ns = None
        self._recorder = recorder
        self._window = (0, 0)
        context.spin(0)  # CUPTI sets up its buffers at the first launch, which may wait for the device
        context.stream.synchronize()

    def verify(self, summary: RunSummary) -> bool:
        """Nothing escapes CUPTI, whatever its stream or device."""
        return summary.p99_s > 0

    def _queue(self) -> None:
        with self._launch_range():
            start = self._recorder.now()
            self._call()
            self._window = (start, self._recorder.now())

    def _read(self) -> float | None:
        try:
            calls, activities = self._recorder.drain()
            [work] = by_launch([self._window], calls, activities)
        except CuptiUnavailableError as error:
            raise GpuperfError(f'{error}. Use timer="events", which does not depend on its records') from None
        holds = [activity for activity in activities if activity.name == "gpuperf_hold"]
        early = False
        if holds and is_held(self.unheld):
            hold = max(holds, key=lambda activity: activity.end_ns)
            elsewhere = [each for each in work if (each.device, each.stream) != (hold.device, hold.stream)]
            early = any(activity.start_ns < hold.end_ns for activity in elsewhere)
        if self._ranks.any("the records of a launch", early):
            self.unheld = "side streams"  # that work ran during the hold, which would then count in its span
            return None
        if self.method.timer == "cupti-sum":
            return sum(activity.end_ns - activity.start_ns for activity in work)
        return max(activity.end_ns for activity in work) - min(activity.start_ns for activity in work) if work else 0
