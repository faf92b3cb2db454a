"""Detects work that events on our stream do not see: on a side stream, or on another GPU."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cupy.cuda import runtime

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.kernels.cuda.launch import other_devices, synchronize
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError

SLACK_NS = 20_000  # what waking the host after a synchronisation can vary by
SLACK_SHARE = 0.01  # of a launch, on top: after a long one the host's caches are cold
JOIN_SLACK_NS = 5_000  # what joining streams on the device can vary by, with two steps of a coarse timer
SLOWER_FACTOR = 1.25  # a launch that checks may meet an idle GPU's lower clocks
MOST_TRIES = 30  # before it is refused: enough that a busy host leaves some of them alone
FEWEST_TRIES = 3  # before it is cleared: a host that stalls in a try hides what the GPU did meanwhile
TRIES_S = 0.5
HEAD_START_SHARE = 0.6  # a rested GPU runs a power-capped kernel faster, but not in less than this share of its time
LONG_NS = 20e6  # beside a longer call, the usual hold or a stall of the host hides next to nothing
_HOLD_S = 0.15

_REMEDY = (
    'Time it whole with timer="wall" or timer="cupti", or have the side stream wait for the current one first, '
    "and the current one wait for it afterwards"
)


class EscapeError(GpuperfError):
    """Some of a call's work runs where the events do not see it."""


class _Probe(NamedTuple):
    """Nanoseconds from the start of an unheld launch. A busy host only ever adds to each."""

    queued: float
    on_stream: float
    """By the events around it."""
    stream_done: float
    devices_done: float


def refuse_futures(call: Call) -> None:
    if frameworks.futures(call.result):
        raise GpuperfError('it returns JAX arrays, whose work runs on streams of JAX\'s own. Use timer="wall"')


def refuse_escapes(context: TimingContext, call: Call, typical_ns: float) -> None:
    """Launch it unheld, in turns with an empty kernel, and see whether the GPU works for longer than we timed."""
    others = other_devices()
    probes: list[_Probe] = []
    blanks: list[_Probe] = []
    for _ in _tries():
        blanks += [_probe(context, lambda: context.spin(0), others) for _ in range(2)]
        _prepare(call)
        probes.append(_probe(context, call, others))
        best, empty = (_Probe(*map(min, zip(*tries, strict=True))) for tries in (probes, blanks))
        after_ns = (best.devices_done - best.stream_done) - (empty.devices_done - empty.stream_done)
        unseen_ns = (best.on_stream - best.queued) - max(0, empty.on_stream - empty.queued) - typical_ns
        outlasts = after_ns > SLACK_NS + SLACK_SHARE * best.stream_done
        clean = not outlasts and unseen_ns <= (SLOWER_FACTOR - 1) * typical_ns + SLACK_NS
        if clean and (len(probes) >= FEWEST_TRIES or typical_ns > LONG_NS):
            return
    if outlasts:
        where = "a side stream or another GPU" if others else "a side stream"
        finding = f"{where} went on working for {units.duration(after_ns * 1e-9)} after the timed stream had finished"
    else:
        finding = f"about {units.duration(unseen_ns * 1e-9)} of it runs on a side stream that starts without waiting"
    raise _escaped(finding)


def refuse_head_start(context: TimingContext, call: Call, flush: Callable[[], None] | None, typical_ns: float) -> None:
    """A side stream that does not wait for ours works during the hold, so the longer the hold, the less is timed."""
    if not 2 * SLACK_NS < typical_ns < LONG_NS:
        return

    def call_and_linger() -> None:
        call()
        clock.sleep(2e-9 * typical_ns)

    for _ in range(MOST_TRIES):
        _prepare(call, flush)
        time_ns = context.hold.time_ns(call_and_linger, _HOLD_S)
        if time_ns is None or time_ns > HEAD_START_SHARE * typical_ns:
            return
    raise _escaped("a side stream starts on it without waiting for the timed one")


def refuse_side_work(
    context: TimingContext, call: Call, flush: Callable[[], None] | None, typical_ns: float, replayed: bool
) -> None:
    """Hold every stream and time them all on the device, which shows side work too short for the host's clock."""
    if not context.calibration or typical_ns > LONG_NS or not driver.record_every_stream(context.stop.ptr):
        return

    def on_every_stream(launch: Callable[[], None]) -> None:
        driver.make_every_stream_wait(context.stream.record(context.start).ptr)
        launch()
        driver.record_every_stream(context.stop.ptr)
        context.stream.wait_event(context.stop)  # CUDA does not say that a context's event has a time of its own

    if replayed:  # a call can take longer than its graph
        _prepare(call, flush)
        typical_ns = max(typical_ns, context.hold.time_ns(call, _HOLD_S) or math.inf)
    spans_ns = []
    for _ in _tries():
        _prepare(call, flush)
        whole_ns = context.hold.time_ns(lambda: on_every_stream(call), _HOLD_S)
        empty_ns = context.hold.time_ns(lambda: on_every_stream(lambda: context.spin(0)))
        if whole_ns is not None and empty_ns is not None:
            spans_ns.append(whole_ns - empty_ns + context.calibration.floor_ns)
            if spans_ns[-1] <= SLOWER_FACTOR * typical_ns + JOIN_SLACK_NS:
                return
    if len(spans_ns) >= FEWEST_TRIES:
        raise _escaped(f"with its side streams it takes {units.duration(min(spans_ns) * 1e-9)}")


def _tries() -> Iterator[int]:
    deadline = clock.now_s() + TRIES_S
    return (index for index in range(MOST_TRIES) if index < FEWEST_TRIES or clock.now_s() < deadline)


def _prepare(call: Call, flush: Callable[[], None] | None = None) -> None:
    call.reset()
    runtime.deviceSynchronize()
    if flush:
        flush()


def _escaped(finding: str) -> EscapeError:
    return EscapeError(f"its work escapes the timed stream, so its time would read too low: {finding}. {_REMEDY}")


def _probe(context: TimingContext, launch: Callable[[], None], others: list[int]) -> _Probe:
    now = clock.now_ns
    synchronize(others)
    began = now()
    context.start.record(context.stream)
    launch()
    context.stop.record(context.stream)
    queued = now()
    context.stream.synchronize()
    stream_done = now()
    synchronize(others)
    devices_done = now()
    on_stream = context.elapsed_ns()
    return _Probe(queued - began, on_stream, stream_done - began, devices_done - began)
