"""The graph timer: replays a call as a CUDA graph, so that no launch within it waits for the one before to be sent."""

import ctypes
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cupy.cuda import runtime

from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.events import EventTimer
from pytest_gpuperf.records.errors import GpuperfError

CALLS = 10  # in one warm graph. Fixed, since a figure from another count would not be comparable

_RECORD_EXTERNAL = 1
_SET_DEPENDENCIES = 1


class GraphTimer(EventTimer):
    """A warm graph has several calls, which share the cost of a pair of events.

    A cold graph has one call and its two events. It cannot have more, since only the host can reset persisting lines.
    """

    def __init__(self, context: TimingContext, call: Call, options: TimerOptions) -> None:
        if call.setup or options.sync:
            what = "a setup between its launches" if call.setup else "a call that synchronises"
            raise GpuperfError(f'a CUDA graph cannot hold {what}. Use timer="events" or timer="cupti"')
        super().__init__(context, call, options)
        if not self._flush:
            self.calls_in_launch = CALLS
            self.floor_ns = self.step_ns = None
        try:
            self._replay = capture(context.stream, self._record_cold if self._flush else self._record_warm)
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
        record_event(self._context.start, self._context.stream)
        self._call()
        record_event(self._context.stop, self._context.stream)

    def _record_warm(self) -> None:
        for index in range(CALLS):
            if index:
                separate(self._context.stream)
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


def record_event(event: Any, stream: Any) -> None:
    """As a node that records at each replay. A plain record in a capture only orders streams."""
    status = driver.library().cuEventRecordWithFlags(
        ctypes.c_void_p(event.ptr), ctypes.c_void_p(stream.ptr), _RECORD_EXTERNAL
    )
    if status:
        raise RuntimeError(f"cuEventRecordWithFlags answered {status}")


def separate(stream: Any) -> None:
    """Add an empty node, so that what follows cannot start early: a programmatic dependency joins only two kernels."""
    cuda, handle = driver.library(), ctypes.c_void_p(stream.ptr)
    graph, last, node = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    state, count = ctypes.c_int(), ctypes.c_size_t()
    status = (
        cuda.cuStreamGetCaptureInfo_v2(handle, ctypes.byref(state), None, *map(ctypes.byref, (graph, last, count)))
        or cuda.cuGraphAddEmptyNode(ctypes.byref(node), graph, last, count)
        or cuda.cuStreamUpdateCaptureDependencies(handle, ctypes.byref(node), ctypes.c_size_t(1), _SET_DEPENDENCIES)
    )
    if status:
        raise RuntimeError(f"adding an empty node to the graph failed with status {status}")


def capture(stream: Any, record: Callable[[], None]) -> Callable[[], None]:
    """A function that replays what `record` queues."""
    if torch := frameworks.active_torch():
        return _capture_with_torch(torch, stream, record)
    stream.begin_capture()
    replay: Callable[[], None] = _ended(record, stream.end_capture).launch
    return replay


def _capture_with_torch(torch: Any, stream: Any, record: Callable[[], None]) -> Callable[[], None]:
    """Its allocator and its random generator have to know of a capture."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()

    def end() -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # of an empty graph, which we flag ourselves
                graph.capture_end()
        except RuntimeError:
            _recover(torch, stream, pool)
            raise

    with frameworks.on_stream(stream):  # again, since the call itself may have been the first to use torch
        graph.capture_begin(pool=pool, capture_error_mode="relaxed")
        _ended(record, end)

    def replay() -> None:
        with frameworks.on_stream(stream):
            graph.replay()

    return replay


def _recover(torch: Any, stream: Any, pool: Any) -> None:
    """After a failed capture torch thinks that it goes on: it frees no memory, and refuses to draw random numbers."""
    with suppress(AttributeError, RuntimeError):  # there is no public call for the allocator's part
        torch._C._cuda_endAllocateToPool(stream.device_id, pool)
    with warnings.catch_warnings(action="ignore"):
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="relaxed")
        empty.capture_end()


def _ended(record: Callable[[], None], end: Callable[[], Any]) -> Any:
    try:
        record()
    except BaseException:
        with suppress(RuntimeError):  # the stream has to leave capture mode, and the first error is the one to tell
            end()
        raise
    return end()
