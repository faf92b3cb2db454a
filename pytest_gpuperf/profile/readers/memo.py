"""A dictionary that works out what it lacks: `map(memo.__getitem__, keys)` runs at C speed for repeated keys."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from pytest_gpuperf.profile.table import Ints

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    def __init__(self, work_out: Callable[[K], V]) -> None:
        self._work_out = work_out

    def __missing__(self, key: K) -> V:
        value = self[key] = self._work_out(key)
        return value

    def column(self, keys: Sequence[K]) -> Ints:
        """For a memo of integers."""
        return np.fromiter(map(self.__getitem__, keys), np.int64, len(keys))
