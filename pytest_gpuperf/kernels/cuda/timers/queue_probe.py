"""Tells a call that has filled its stream's launch queue from one that waits for the GPU.

Either keeps the host from releasing the hold, and either can block a second thread that adds events to the stream: a
copy to pageable memory does so through a lock in the driver. The last event that got in before tells them apart. When
a wait is over it has finished, and when a full queue has room again it is still far from the front.
"""

import threading
from contextlib import suppress
from typing import Self

import cupy
from cupy.cuda import runtime

from pytest_gpuperf.kernels.cuda.timers.context import TimingContext

_FIRST_PAUSE_S = 0.0001  # a queue takes milliseconds to fill
_PAUSE_GROWTH = 1.3  # keeps an event near the back however slowly it fills, with at most 30 events in all
_WAIT_SHARE = 0.7  # of the hold's timeout: late enough for the queue to have filled, and early enough to be held
_PENDING = 600


class QueueProbe:
    """A context around one held launch, whose time it spoils. Afterwards, `full` has the answer."""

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
