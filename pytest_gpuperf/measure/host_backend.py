"""The `host` backend: wall-clock time of callables, for machines with no GPU."""

from contextlib import AbstractContextManager, nullcontext
from statistics import median, median_low

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Backend, Call, Timer, TimerOptions
from pytest_gpuperf.device import host
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.ranks import group
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Conditions, Device, HostState
from pytest_gpuperf.records.errors import GpuperfError

_BATCH_NS = 500_000  # well under a scheduler's time slice, so that few of the launches after a batch's first wait
_OTHER_THREADS = 0.1  # other threads that work less than this share of the caller's time are idling


class HostBackend(Backend):
    name = "host"

    def __init__(self) -> None:
        self._device = Device(model=host.processor())
        host.settle_allocator()

    def device(self) -> Device:
        return self._device

    def run(self, call: Call) -> None:
        call.prepare()
        if any(map(_is_on_gpu, (*call.args, *call.kwargs.values()))):
            raise GpuperfError("the host backend would time only the launch of work on GPU arrays; use backend='cuda'")
        call()
        frameworks.await_futures(call.result)

    def timer(self, call: Call, options: TimerOptions) -> AbstractContextManager[Timer]:
        """The GPU's timers and cache modes mean nothing here, and what is recorded says so."""
        self.run(call)
        return nullcontext(_HostTimer(call))


class _HostTimer(Timer):
    method = Method("wall", "warm")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._has_futures = bool(frameworks.futures(call.result))
        self._references_ns: list[int] = []
        self._waiting: list[float] = []

    def sample(self, most: int) -> list[int]:
        began = clock.now_ns()
        durations = [self._launch_less_wait()]
        while len(durations) < most and clock.now_ns() - began < _BATCH_NS:
            self._prepare()
            durations.append(self._launch())
        self._references_ns.append(host.reference_ns())
        return durations

    def conditions(self) -> Conditions:
        waiting = round(median(self._waiting), 3) if self._waiting else None
        return Conditions(host=HostState(reference_ns=median_low(self._references_ns), waiting=waiting))

    def _prepare(self) -> None:
        if self._call.setup:
            self._call.prepare()
        self._call.result = None

    def _launch(self) -> int:
        call, now = self._call, clock.now_ns
        start = now()
        call()
        if self._has_futures:
            frameworks.await_futures(call.result)
        return now() - start

    def _launch_less_wait(self) -> int:
        """On a busy machine every long launch waits for a processor, and no statistic would see past that.

        The wait of one thread among several cannot be taken out, so it is recorded as a disturbance instead.
        """
        self._prepare()
        group.current().align()
        before = host.usage()
        duration, after = self._launch(), host.usage()
        if before is None or after is None:
            return duration
        own, others = after.own_ns - before.own_ns, after.others_ns - before.others_ns
        # A wait may have fallen just outside the launch, which cannot have been shorter than its work.
        wait = max(0, min(after.waited_ns - before.waited_ns, duration - own))
        threaded = others > _OTHER_THREADS * max(own, _BATCH_NS)
        self._waiting.append(wait / duration if threaded and wait else 0.0)
        return duration if threaded else duration - wait


def _is_on_gpu(value: object) -> bool:
    """`is_cuda` comes first, since a tensor that requires grad raises an error for the array interface."""
    return getattr(value, "is_cuda", False) is True or hasattr(value, "__cuda_array_interface__")
