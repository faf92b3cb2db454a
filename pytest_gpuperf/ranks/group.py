"""The one object through which every decision passes. Outside torchrun it is a group of one, and does nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pytest_gpuperf import clock

_T = TypeVar("_T")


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
