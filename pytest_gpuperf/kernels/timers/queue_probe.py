"""Tells a call that has filled its stream's launch queue from one that waits for the GPU.

Either keeps the host from releasing the hold. Only a full queue also blocks a second thread that adds to the stream,
and lets it go on as soon as the GPU starts, while the stream still has work.
"""

import threading
from contextlib import suppress
from typing import Self

import cupy
from cupy.cuda import runtime

from pytest_gpuperf.kernels.timers.context import TimingContext

_WAIT_SHARE = 0.7  # of the hold's timeout: late enough for the queue to have filled, and early enough to be held
_PENDING = 600


class QueueProbe:
    """A context around one held launch. Afterwards, `full` has the answer."""

    def __init__(self, context: TimingContext, timeout_s: float) -> None:
        self.full = False
        self._context = context
        self._event = cupy.cuda.Event(disable_timing=True)
        self._thread = threading.Timer(_WAIT_SHARE * timeout_s, self._probe)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.cancel()
        self._thread.join()

    def _probe(self) -> None:
        with suppress(runtime.CUDARuntimeError):  # the launching thread meets the same error, and reports it
            runtime.setDevice(self._context.stream.device_id)
            if not self._context.hold.timed_out:
                runtime.eventRecord(self._event.ptr, self._context.stream.ptr)
                self.full = self._context.hold.timed_out and runtime.eventQuery(self._event.ptr) == _PENDING
