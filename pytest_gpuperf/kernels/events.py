"""The event timer: one duration for each launch, queued in batches behind the hold."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from statistics import median

from cupy.cuda import runtime

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, Timer, TimerOptions
from pytest_gpuperf.kernels import devices, escape, nvtx
from pytest_gpuperf.kernels.rig import BATCH, Rig
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.records.statistics import RunSummary

# Each timeout that expires is followed by the next. A slow host or a late JIT gets through a longer one; only a call
# that waits for the GPU outlasts them all. The last stays under the 2 s at which a display's watchdog ends a kernel.
HOLD_TIMEOUTS_S = (0.025, 0.15, 0.9)
_QUEUEING_SHARE = 0.2  # of the timeout, so that a batch still fits when the host has a slow moment
_FINEST_STEP_NS = 32
_RECHECK_LAUNCHES = 5
_NO_RANGE = nullcontext()


class EventTimer(Timer):
    """Subclasses keep its holding and batching, and replace what is queued and how it is read."""

    name = "events"
    most_in_batch = BATCH

    def __init__(self, rig: Rig, call: Call, options: TimerOptions, conditions: Callable[[], Conditions]) -> None:
        escape.refuse_futures(call)
        self.method = Method(self.name, options.cache)
        self.unheld = "declared" if options.sync else None
        if calibration := rig.calibration:
            self.floor_ns, self.step_ns = round(calibration.floor_ns), calibration.step_ns
        self._rig = rig
        self._call = call
        self._flush = rig.flush if options.cache == "cold" else None
        self._conditions = conditions
        self._others = devices.other_devices()
        self._timeouts = list(HOLD_TIMEOUTS_S)
        self._batch = 1
        self._overflows = 0
        self._launches = 0
        self._host_ns: list[int] = []

    def conditions(self) -> Conditions:
        return self._conditions()

    def host_ns(self) -> list[int]:
        return self._host_ns

    def verify(self, summary: RunSummary) -> bool:
        try:
            self._refuse_escapes(summary.median_s * 1e9)
        except escape.EscapeError:
            # The checks go by the typical time, which may have moved since: a neighbour left, or the input grew.
            self._refuse_escapes(median(self.sample(1)[0] for _ in range(_RECHECK_LAUNCHES)))
        return not self._does_nothing(summary.median_s * 1e9)

    def sample(self, most: int) -> list[float]:
        while True:
            # A setup may do anything, synchronising included, so it runs with nothing held: one launch to a batch.
            count = 1 if self._call.setup or self.unheld else min(most, self._batch)
            if self._call.setup:
                self._call.prepare()
                runtime.deviceSynchronize()
            if self._flush:
                self._flush.reset_persisting()
            timed = len(self._host_ns)
            if self.unheld:
                self._queue(count)
                devices.synchronize(self._others)
                sound = True
            else:
                sound = self._run_held(count)
            if sound and (durations := self._durations(count)):
                return durations
            self.discarded += count
            del self._host_ns[timed:]

    def _refuse_escapes(self, typical_ns: float) -> None:
        if not self.unheld and self.name == "events":  # capture itself refuses such a stream
            escape.refuse_head_start(self._rig, self._call, self._flush, typical_ns)
        escape.refuse_escapes(self._rig, self._call, typical_ns)

    def _run_held(self, count: int) -> bool:
        """Run a batch behind the hold, and say whether the hold lasted until all of it was queued."""
        hold, timeout_s = self._rig.hold, self._timeouts[0]
        try:
            hold.engage(timeout_s)
            serialised = hold.timed_out
            started = clock.now_s()
            self._queue(count)
            queueing_s = clock.now_s() - started
        finally:
            hold.release()
        devices.synchronize(self._others)  # not just our stream, or work that escapes it would pile up
        if hold.timed_out:
            del self._timeouts[0]
            self._batch = 1
            self._overflows += count > 1
            if not self._timeouts:
                self.unheld = "serialised" if serialised else "synchronises"
            return False
        if self._overflows < 2:  # once may be a stalled host; twice is a full queue, and the batch stays at one
            fitting = int(_QUEUEING_SHARE * HOLD_TIMEOUTS_S[0] * count / queueing_s)
            self._batch = max(1, min(self.most_in_batch, fitting))
        return True

    def _queue(self, count: int) -> None:
        call, flush, stream, now = self._call, self._flush, self._rig.stream.ptr, clock.now_ns
        for start, stop in self._rig.events[:count]:
            call.result = None  # its memory is free for this launch, which then allocates nothing new
            if flush:
                flush()
            with self._launch_range():
                runtime.eventRecord(start.ptr, stream)
                began = now()
                call()
                ended = now()
                runtime.eventRecord(stop.ptr, stream)
            self._host_ns.append(ended - began)

    def _durations(self, count: int) -> list[float]:
        """Empty if the batch has to be run again."""
        return [1e6 * runtime.eventElapsedTime(start.ptr, stop.ptr) for start, stop in self._rig.events[:count]]

    def _launch_range(self) -> AbstractContextManager[object]:
        self._launches += 1
        return nvtx.nvtx_range("launch", self._launches - 1) if nvtx.listening() else _NO_RANGE

    def _does_nothing(self, median_ns: float) -> bool:
        """Nearer to a pair of events with nothing between them than to one around the shortest kernel."""
        known = self._rig.calibration
        return (
            known is not None
            and not self.unheld
            and median_ns <= (known.empty_ns + known.floor_ns) / 2 + _FINEST_STEP_NS
        )
