"""The event timer: flush, hold the stream, queue one launch between two events, and release."""

import math
import threading
from contextlib import nullcontext, suppress
from statistics import median
from typing import Self

import cupy
from cupy.cuda import runtime

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels.cuda.launch import synchronize
from pytest_gpuperf.kernels.cuda.timers import untimed_work
from pytest_gpuperf.kernels.cuda.timers.base import CudaTimer
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.rest import BURST_S
from pytest_gpuperf.records.benchmark import is_held
from pytest_gpuperf.records.statistics import RunSummary

# Each timeout that expires is followed by the next. A slow host or a late JIT gets through a longer one; only a call
# that waits for the GPU outlasts them all. The last stays under the 2 s at which a display's watchdog ends a kernel.
HOLD_TIMEOUTS_S = (0.025, 0.025, 0.15, 0.9)
# A rank's hold also lasts until the slowest rank has queued its launch. Each hold times out by itself, whatever the
# host or another rank does, so it can delay a collective and never deadlock it.
RANK_HOLD_TIMEOUTS_S = (0.25, 0.25, 0.25, 0.9)
# After a timeout the call runs unheld so many times, or for so long: libraries load and tune over their first calls.
SETTLING_CALLS = 64
SETTLING_S = 0.1
_FINEST_STEP_NS = 32
_RECHECK_LAUNCHES = 5

_FIRST_PAUSE_S = 0.0001  # a queue takes milliseconds to fill
_PAUSE_GROWTH = 1.3  # keeps an event near the back however slowly it fills, with at most 30 events in all
_WAIT_SHARE = 0.7  # of the hold's timeout: late enough for the queue to have filled, and early enough to be held
_PENDING = 600


def _on_any_rank(rows: list[tuple[bool, ...]]) -> list[bool]:
    return [any(column) for column in zip(*rows, strict=True)]


class EventTimer(CudaTimer):
    """Subclasses keep its holding, and replace what is queued and how it is read."""

    def __init__(self, context: TimingContext, call: Call, options: TimerOptions) -> None:
        untimed_work.refuse_futures(call)
        super().__init__(context, call, options)
        self.unheld = "declared" if options.sync else None
        if calibration := context.calibration:
            self.floor_ns, self.step_ns = round(calibration.floor_ns), calibration.step_ns
            self.dithered = calibration.dithered
        self._timeouts_s = list(RANK_HOLD_TIMEOUTS_S if self._ranks.size > 1 else HOLD_TIMEOUTS_S)
        self._just_timed_out = False

    def verify(self, summary: RunSummary) -> bool:
        if self._ranks.size > 1:  # a launch may wait for other ranks, so only work that outlasts the stream is evidence
            untimed_work.refuse_escapes(self._context, self._call, math.inf)
            return not self._does_nothing(summary.median_s * 1e9)
        try:
            self._refuse_escapes(summary.median_s * 1e9)
        except untimed_work.EscapeError:
            # The checks go by the typical time, which may have moved since: a neighbour left, or the input grew.
            self._refuse_escapes(median(self.sample(1)[0] for _ in range(_RECHECK_LAUNCHES)))
        return not self._does_nothing(summary.median_s * 1e9)

    def _time_launch(self) -> float | None:
        if not is_held(self.unheld):
            self._queue()
            synchronize(self._others)
        elif not self._run_held():
            return None
        return self._read()

    def _run_held(self) -> bool:
        """Say whether the launch counts: the hold lasted until it was queued, or until the queue was full."""
        hold, timeout_s = self._context.hold, self._timeouts_s[0]
        try:
            hold.engage(timeout_s)
            serialised = hold.timed_out
            with QueueProbe(self._context, timeout_s) if self._just_timed_out else nullcontext() as probe:
                self._queue()
            self._ranks.align()
        finally:
            hold.release()
        synchronize(self._others)  # not just our stream, or work that escapes it would pile up
        seen = bool(probe and probe.full), hold.timed_out, serialised
        full, timed_out, serialised = self._ranks.agree("the end of a hold", seen, _on_any_rank)
        if full:
            self.unheld = "queue full"
        self._just_timed_out = timed_out and self.unheld != "queue full"
        if not self._just_timed_out:
            return probe is None
        del self._timeouts_s[0]
        if self._timeouts_s:
            self._settle()
        else:
            self.unheld = "serialised" if serialised else "synchronises"
        return False

    def _settle(self) -> None:
        started_s = clock.now_s()
        for _ in range(SETTLING_CALLS):
            self._prepare()
            self._queue()
            synchronize(self._others)
            if self._ranks.any("the end of an unheld launch", clock.now_s() - started_s > SETTLING_S):
                break
        if self._rested:
            self._context.bursts.start(capped=clock.now_s() - started_s > BURST_S)

    def _queue(self) -> None:
        call, context, now = self._call, self._context, clock.now_ns
        with self._launch_range():
            runtime.eventRecord(context.start.ptr, context.stream.ptr)
            began = now()
            call()
            ended = now()
            runtime.eventRecord(context.stop.ptr, context.stream.ptr)
        self._host_ns.append(ended - began)

    def _read(self) -> float | None:
        """None if the launch has to be made again."""
        return self._context.elapsed_ns()

    def _refuse_escapes(self, typical_ns: float) -> None:
        if not self.unheld:
            replayed = self.method.timer == "graph"
            if not replayed:  # capture itself refuses such a stream
                untimed_work.refuse_head_start(self._context, self._call, self._flush, typical_ns)
            untimed_work.refuse_side_work(self._context, self._call, self._flush, typical_ns, replayed)
        untimed_work.refuse_escapes(self._context, self._call, typical_ns)

    def _does_nothing(self, median_ns: float) -> bool:
        """Nearer to a pair of events with nothing between them than to one around the shortest kernel."""
        known = self._context.calibration
        return (
            known is not None
            and not self.unheld
            and median_ns <= (known.empty_ns + known.floor_ns) / 2 + _FINEST_STEP_NS
        )


class QueueProbe:
    """Tells a call that has filled its stream's launch queue from one that waits for the GPU.

    Either keeps the host from releasing the hold, and either can block a second thread that adds events to the stream:
    a copy to pageable memory does so through a lock in the driver. The last event that got in before tells them apart.
    When a wait is over it has finished, and when a full queue has room again it is still far from the front.

    It is a context around one held launch, whose time it spoils. Afterwards, `full` has the answer.
    """

    def __init__(self, context: TimingContext, timeout_s: float) -> None:
        self.full = False
        self._context = context
        self._wait_s = _WAIT_SHARE * timeout_s
        self._events = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        self._queued = threading.Event()
        self._thread = threading.Thread(target=self._probe)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._queued.set()
        self._thread.join()

    def _probe(self) -> None:
        hold, stream, (earlier, latest) = self._context.hold, self._context.stream, self._events
        pause_s = waited_s = _FIRST_PAUSE_S
        with suppress(runtime.CUDARuntimeError):  # the launching thread meets the same error, and reports it
            runtime.setDevice(stream.device_id)
            while waited_s < self._wait_s and not self._queued.wait(pause_s) and not hold.timed_out:
                runtime.eventRecord(latest.ptr, stream.ptr)
                if hold.timed_out:  # an event that was never recorded counts as finished
                    self.full = runtime.eventQuery(earlier.ptr) == _PENDING
                earlier, latest = latest, earlier
                pause_s *= _PAUSE_GROWTH
                waited_s += pause_s
