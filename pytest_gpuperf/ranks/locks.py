"""Takes the locks of all the ranks' GPUs, or none: two jobs that each kept some would wait for each other for ever."""

import platform
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pytest_gpuperf import clock
from pytest_gpuperf.device import lock
from pytest_gpuperf.ranks.group import Group

LONGEST_BACKOFF_S = 1.0  # twice as long as an attempt, so that one of two jobs soon gets its turn


class _HeldError(Exception):
    pass


def _give_up() -> None:
    raise _HeldError


@contextmanager
def exclusive(group: Group, path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Of ranks that share a GPU, the lowest holds its lock."""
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
