"""Captures a stream's work in a CUDA graph, and adds nodes of our own to the capture."""

import ctypes
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda import driver

_RECORD_EXTERNAL = 1
_SET_DEPENDENCIES = 1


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
