"""A few unheld launches under their NVTX ranges: for a profiler to watch, or for our own trace."""

from collections.abc import Callable

from cupy.cuda import Event, runtime

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import frameworks, nvtx
from pytest_gpuperf.kernels.cuda import cupti
from pytest_gpuperf.kernels.cuda.launch import other_devices, synchronize
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.records.footprint import Activity

_CLOCK_READINGS = 10


def launch_unheld(call: Call, launches: int, now: Callable[[], int] = clock.epoch_ns) -> list[tuple[int, int]]:
    """The stretch of the host's time in which each launch was submitted."""
    others, windows = other_devices(), []
    for index in range(launches):
        call.reset()
        synchronize(others)
        with nvtx.nvtx_range("launch", index):
            start = now()
            call()
            frameworks.await_futures(call.result)
            windows.append((start, now()))
        synchronize(others)
    return windows


def recorded(call: Call, launches: int) -> list[Activity]:
    """CUPTI's records of the launches and of the calls that made them, on the clock of `time.time_ns`."""
    with cupti.recording() as recorder:
        windows = launch_unheld(call, launches, recorder.now)
        offset = _offset(recorder.now)
        calls, activities = recorder.drain()
    found = [each for work in cupti.by_launch(windows, calls, activities) for each in work]
    # A runtime call and the driver call inside it can share an id. The outer one starts first, and stands for both.
    outermost = {made.correlation: made for made in sorted(calls, key=lambda made: -made.start_ns)}
    submitting = {each.correlation for each in found}
    found += [
        Activity(kind="api", name=made.name, start_ns=made.start_ns, end_ns=made.end_ns, correlation=made.correlation)
        for made in reversed(outermost.values())
        if made.correlation in submitting
    ]
    return [each.shifted(offset) for each in found]


def _offset(now: Callable[[], int]) -> int:
    """From `now` to `time.time_ns`, by the reading that was interrupted least."""
    readings = [(clock.epoch_ns(), now(), clock.epoch_ns()) for _ in range(_CLOCK_READINGS)]
    before, theirs, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return (before + after) // 2 - theirs


def bracketed(context: TimingContext, call: Call, launches: int, name: str) -> list[Activity]:
    """Without CUPTI: each launch as one block, from a pair of events."""
    origin, start, stop = Event(), context.start, context.stop
    origin.record(context.stream)
    origin.synchronize()
    origin_ns, found = clock.epoch_ns(), []

    def between_events() -> None:
        start.record(context.stream)
        call()
        frameworks.await_futures(call.result)
        stop.record(context.stream)

    for index in range(1, launches + 1):
        call.reset()
        [(began, ended)] = launch_unheld(Call(between_events), 1)
        first, last = (origin_ns + round(1e6 * runtime.eventElapsedTime(origin.ptr, end.ptr)) for end in (start, stop))
        found.append(Activity(kind="api", name="launch", start_ns=began, end_ns=ended, correlation=index))
        device = runtime.getDevice()
        found.append(Activity(kind="kernel", name=name, start_ns=first, end_ns=last, device=device, correlation=index))
    return found
