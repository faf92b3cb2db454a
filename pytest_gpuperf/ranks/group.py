"""The group through which every decision of the ranks passes. Outside torchrun it has one rank, and does nothing."""

import os
import platform
import random
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from pytest_gpuperf import clock
from pytest_gpuperf.device import lock
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ranks import named

_T = TypeVar("_T")

LEAD_FACTOR = 1.5  # a start is set this many times as far ahead as the last answer took to reach every rank
LONGEST_LEAD_S = 0.05  # well within a hold's timeout
_CLOCK_READINGS = 64  # few enough that the clocks of two machines do not drift apart over them

LONGEST_BACKOFF_S = 1.0  # twice as long as an attempt, so that one of two jobs soon gets its turn


class Group:
    """Every rank makes the same calls in the same order. A topic says, for an error, what a rank was about to do."""

    rank = 0
    size = 1

    def agree(self, topic: str, value: Any, decide: Callable[[list[Any]], _T]) -> _T:
        """What rank 0 decides from every rank's value. All are plain data, and `decide` must not raise."""
        return decide([value])

    def meet(self, topic: str) -> None:
        self.agree(topic, None, len)

    def any(self, topic: str, value: bool) -> bool:
        return self.agree(topic, bool(value), any)

    def first(self, topic: str, value: _T) -> _T:
        """Rank 0's value."""
        decided: _T = self.agree(topic, None if self.rank else value, lambda values: values[0])
        return decided

    def align(self) -> None:
        """Return at the same moment on every rank."""

    def now_s(self) -> float:
        """A clock that reads the same on every rank."""
        return clock.now_s()


_joined = [Group()]


def current() -> Group:
    return _joined[-1]


def now_s() -> float:
    return current().now_s()


@contextmanager
def joined(group: Group) -> Iterator[None]:
    _joined.append(group)
    try:
        yield
    finally:
        _joined.pop()


class OutOfStepError(GpuperfError):
    """The ranks were about to do different things."""


class Level(IntEnum):
    """Where ranks are out of step, those at the lowest level get an error, and the others wait for them."""

    STEP = 0
    END_OF_PHASE = 1
    LEAVING = 2
    END_OF_SESSION = 3


class _Message(Struct, array_like=True):
    topic: str
    level: int
    delay_s: float
    value: Any


class _Answer(Struct, array_like=True):
    at_s: float
    delay_s: float
    lowest: int
    disagreement: str | None
    value: Any


class StoreGroup(Group):
    """Several ranks. In one exchange, each rank leaves a value in the store and rank 0 leaves the answer."""

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.waiting = False
        self.met_at_s: float | None = clock.now_s()
        """When the ranks last met, by this rank's clock. None while something else keeps the time."""
        self.trouble: str | None = None
        """How this rank's test has ended, while it waits to tell the others."""
        self.out_of_step = False
        """Whether it has had an `OutOfStepError` since this was last cleared."""
        self.abandoned = False
        self.exchanges = 0
        self._store = store
        self._answer = _Answer(0.0, 0.0, 0, None, None)
        self._lags_s: deque[float] = deque(maxlen=_CLOCK_READINGS)
        self._offset_s = self._delay_s = 0.0

    def agree(self, topic: str, value: Any, decide: Callable[[list[Any]], _T], level: Level = Level.STEP) -> _T:
        with _alarm_deferred():
            while (answer := self._exchange(_Message(topic, level, self._delay_s, value), decide)).disagreement:
                if level == answer.lowest:
                    self.out_of_step = True
                    raise OutOfStepError(f"the ranks are out of step: {answer.disagreement}")
        decided: _T = answer.value
        return decided

    def align(self) -> None:
        """The answer reaches the ranks one after another, so each waits for a moment that lies a little after it."""
        self.meet("the start of a launch")
        lead_s = min(LEAD_FACTOR * self._answer.delay_s, LONGEST_LEAD_S)
        start_s = self._answer.at_s + self._offset_s + lead_s
        while clock.now_s() < start_s:
            os.sched_yield()

    def now_s(self) -> float:
        return self._answer.at_s

    def lead(self, topic: str, work: Callable[[], _T], kind: Any, tasks: Mapping[str, Callable[[Any], object]]) -> _T:
        """Rank 0 does the work, and all get its result. Meanwhile the others do each task that it orders."""
        if self.rank == 0:
            result = work()
            self.order(topic, "", result)
            return result
        order: Any = self.first(topic, None)
        while order[0]:
            tasks[order[0]](order[1])
            order = self.first(topic, None)
        return msgspec.convert(order[1], kind)  # type: ignore[no-any-return]

    def order(self, topic: str, task: str, argument: object = None) -> None:
        self.first(topic, (task, argument))

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For a wait that has a time limit of its own."""
        self.met_at_s = None
        try:
            yield
        finally:
            self.met_at_s = clock.now_s()

    def _exchange(self, message: _Message, decide: Callable[[list[Any]], object]) -> _Answer:
        encoded, sent_s = msgspec.msgpack.encode(message), clock.now_s()
        self.waiting = True
        try:
            data = self._send(encoded, decide)
        except RuntimeError:  # the store is gone, which the watchdog finds too
            self.abandoned = True
        if self.abandoned:
            threading.Event().wait()  # the watchdog ends the process
        self.waiting = False
        self.met_at_s = now_s = clock.now_s()
        answer = self._answer = msgspec.msgpack.decode(data, type=_Answer)
        self._lags_s.append(now_s - answer.at_s)
        # Ranks on rank 0's machine share its clock. For the others, the quickest answer bounds the difference.
        self._offset_s = 0.0 if sent_s <= answer.at_s <= now_s else min(self._lags_s)
        self._delay_s = self._lags_s[-1] - self._offset_s
        return answer

    def _send(self, message: bytes, decide: Callable[[list[Any]], object]) -> bytes:
        store = self._store
        self.exchanges = number = self.exchanges + 1
        store.set(f"from/{self.rank}", message)
        if store.add("arrived", 1) == number * self.size:
            store.set(f"all/{number}", b"1")
        if self.rank:
            return bytes(store.get(f"answer/{number}"))
        store.delete_key(f"all/{number - 1}")
        store.delete_key(f"answer/{number - 2}")
        store.wait([f"all/{number}"])
        received = store.multi_get([f"from/{rank}" for rank in range(self.size)])
        answer = msgspec.msgpack.encode(_answer([_decode(each) for each in received], decide))
        store.set(f"answer/{number}", answer)
        return answer


@contextmanager
def _alarm_deferred() -> Iterator[None]:
    """pytest-timeout raises from its handler, and an exchange that one rank leaves halfway would never end."""
    handler, rang = signal.getsignal(signal.SIGALRM), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGALRM, lambda *arguments: rang.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        if rang:
            handler(*rang[0])


_decode = msgspec.msgpack.Decoder(_Message).decode


def _answer(messages: list[_Message], decide: Callable[[list[Any]], object]) -> _Answer:
    by_topic = defaultdict(list)
    for rank, message in enumerate(messages):
        by_topic[message.topic].append(rank)
    value = disagreement = None
    if len(by_topic) == 1:
        value = decide([message.value for message in messages])
    else:
        disagreement = "; ".join(f"{named(ranks)} reached {topic}" for topic, ranks in by_topic.items())
    delay_s, lowest = max(each.delay_s for each in messages), min(each.level for each in messages)
    return _Answer(clock.now_s(), delay_s, lowest, disagreement, value)


class _HeldError(Exception):
    pass


def _give_up() -> None:
    raise _HeldError


@contextmanager
def lock_every_gpu(group: Group, path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Take the locks of all the ranks' GPUs, or none: two jobs that each kept some would wait for each other for ever.

    Of ranks that share a GPU, the lowest holds its lock.
    """
    holders = group.agree("the lock of its device", f"{platform.node()}:{path}", _lowest_of_each)
    while True:
        with ExitStack() as stack:
            held_elsewhere = False
            try:
                if group.rank in holders:
                    stack.enter_context(lock.exclusive(path, _give_up))
            except _HeldError:
                held_elsewhere = True
            if not group.any("the lock of its device", held_elsewhere):
                yield
                return
        waiting()
        clock.sleep(group.first("the lock of its device", random.SystemRandom().uniform(0, LONGEST_BACKOFF_S)))


def _lowest_of_each(locks: list[str]) -> list[int]:
    return list({name: rank for rank, name in reversed(list(enumerate(locks)))}.values())
