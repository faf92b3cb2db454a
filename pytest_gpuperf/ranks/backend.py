"""Makes any backend launch a call equally often on every rank, and finds the rank that keeps the others waiting."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from types import FrameType
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Backend, Call, Timer, TimerOptions
from pytest_gpuperf.ranks.group import StoreGroup
from pytest_gpuperf.records.benchmark import Launch, Run
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.records.footprint import Activity, Choices, Footprint
from pytest_gpuperf.records.ranks import BUS_FACTORS, RankSummary
from pytest_gpuperf.records.statistics import RunSummary

_T = TypeVar("_T")

ARRIVAL_LAUNCHES = 3  # the quickest counts, since a busy host only ever adds to it
_UNTIMED = "a launch that is not timed"

_OTHER_NAMES = {
    "all_gather_into_tensor": "all_gather",
    "all_gather_single": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}
_WAITING = {*BUS_FACTORS, *_OTHER_NAMES, "barrier", "gather", "scatter", "send", "recv", "batch_isend_irecv"}


class Arrival:
    """Times how long a rank works before it reaches its collectives, in a launch that is not timed.

    A collective makes every rank wait for the last, so only the time outside the collectives tells the ranks apart.
    """

    def __init__(self, wait_for_stream: Callable[[], None]) -> None:
        self.own_ns: int | None = None
        """Up to the start of the last collective, less the earlier ones. None if none was seen."""
        self._collectives: list[str | None] = []
        self._wait_for_stream = wait_for_stream
        self._inside: FrameType | None = None
        self._since_ns = 0

    @property
    def collective(self) -> str | None:
        """The call's only collective, if that is one of all the ranks and has a bus bandwidth."""
        return self._collectives[0] if len(self._collectives) == 1 else None

    def watch(self, call: Callable[[], object]) -> None:
        if sys.getprofile():  # another profiler's place is not taken
            call()
            return
        self._since_ns = clock.now_ns()
        sys.setprofile(self._on_event)
        try:
            call()
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        name = frame.f_code.co_name
        if event == "return" and frame is self._inside:
            self._wait_for_stream()
            self._inside, self._since_ns = None, clock.now_ns()
        elif event == "call" and not self._inside and name in _WAITING and _in_torch_distributed(frame):
            self._wait_for_stream()  # the collective would wait for this work too
            self._inside, self.own_ns = frame, (self.own_ns or 0) + clock.now_ns() - self._since_ns
            name, group = _OTHER_NAMES.get(name, name), frame.f_locals.get("group")
            of_all = group is None or group is frame.f_globals["GroupMember"].WORLD
            self._collectives.append(name if of_all and name in BUS_FACTORS else None)


def _in_torch_distributed(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d"


class RankBackend:
    """Rank 0 alone inspects, traces and checks a call. The others launch it whenever rank 0 does."""

    def __init__(self, backend: Backend, group: StoreGroup) -> None:
        self._backend, self._group = backend, group

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    @contextmanager
    def timer(self, call: Call, options: TimerOptions) -> Iterator[Timer]:
        self._group.meet(f"a measurement on the {self._backend.name} backend with {options}")
        with self._backend.timer(call, options) as timer:
            yield RankTimer(timer, call, self._backend, self._group)

    def inspect(self, call: Call, kernel: tuple[Any, Launch] | None) -> Footprint:
        return _led(self._group, self._backend, call, partial(self._backend.inspect, call, kernel), Footprint)

    def choices(self, call: Call) -> Choices:
        return _led(self._group, self._backend, call, partial(self._backend.choices, call), Choices)

    def trace(self, call: Call, launches: int, name: str) -> tuple[list[Activity], str | None]:
        work = partial(self._backend.trace, call, launches, name)
        return _led(self._group, self._backend, call, work, tuple[list[Activity], str | None])


class RankTimer(Timer):
    """The time of a launch is the slowest rank's. Every rank reads the same times, and so samples for as long."""

    def __init__(self, timer: Timer, call: Call, backend: Backend, group: StoreGroup) -> None:
        self._timer, self._call, self._backend, self._group = timer, call, backend, group
        self._own_ns: list[float] = []
        self._host_ns: list[int] = []
        self.clock_mhz = timer.clock_mhz
        self.method, self.unheld, self.floor_ns, self.step_ns = (
            timer.method,
            timer.unheld,
            timer.floor_ns,
            timer.step_ns,
        )

    def sample(self, most: int) -> list[float]:
        timer, discarded = self._timer, self._timer.discarded
        timer.unheld = self.unheld
        self._own_ns.append(float(timer.sample(1)[0]))
        own = self._own_ns[-1], max(timer.host_ns()[-1:], default=None), timer.unheld, timer.discarded - discarded
        duration_ns, host_ns, self.unheld, again = self._group.agree("the end of a launch", own, _greatest)
        self.discarded += again
        if host_ns is None:
            self._host_ns.clear()
        else:
            self._host_ns.append(host_ns)
        return [duration_ns]

    def conditions(self) -> Conditions:
        return self._timer.conditions()

    def controls(self) -> Mapping[str, float]:
        """The slowest rank's, like the time of a launch."""
        found: Any = self._group.agree("the controls", dict(self._timer.controls()), list)
        return {name: max(each.get(name, 0.0) for each in found) for name in found[0]}

    def host_ns(self) -> Sequence[int]:
        return self._host_ns

    def verify(self, summary: RunSummary) -> bool:
        return _led(self._group, self._backend, self._call, partial(self._timer.verify, summary), bool)

    def with_ranks(self, run: Run) -> Run:
        """The run with each rank's own figures."""
        arrivals = [self._arrival() for _ in range(ARRIVAL_LAUNCHES)]
        seen = [each.own_ns for each in arrivals if each.own_ns is not None]
        p10_ns, median_ns, p99_ns = map(round, np.percentile(self._own_ns[-run.summary.count :], (10, 50, 99)))
        own = RankSummary(median_ns, p10_ns, p99_ns, min(seen, default=None))
        ranks = msgspec.convert(self._group.agree("the end of a measurement", own, list), tuple[RankSummary, ...])
        return replace(run, ranks=ranks, collective=arrivals[-1].collective)

    def _arrival(self) -> Arrival:
        call, arrival = self._call, Arrival(getattr(self._timer, "wait_for_stream", lambda: None))
        self._group.meet(_UNTIMED)
        if call.setup:
            call.prepare()
        self._backend.run(Call(arrival.watch, (call,)))
        return arrival


def _greatest(rows: list[list[Any]]) -> list[Any]:
    return [max((each for each in column if each is not None), default=None) for column in zip(*rows, strict=True)]


def _led(group: StoreGroup, backend: Backend, call: Call, work: Callable[[], _T], kind: Any) -> _T:
    """The setup is repeated as well, since it too may hold a collective."""
    function, setup = call.function, call.setup

    def announced(task: str, step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step, updated=())
        def announce(*args: Any, **kwargs: Any) -> Any:
            group.order(_UNTIMED, task)
            return step(*args, **kwargs)

        return announce

    if group.rank == 0:
        call.function, call.setup = announced("launch", function), setup and announced("setup", setup)
    try:
        tasks = {"launch": lambda _: backend.run(Call(call)), "setup": lambda _: call.prepare()}
        return group.lead(_UNTIMED, work, kind, tasks)
    finally:
        call.function, call.setup = function, setup
