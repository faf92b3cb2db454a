"""Axes for the charts that are drawn both on the page and in files."""

import math
from collections.abc import Callable, Sequence

Tick = tuple[float, str]
"""A place on the axis, from 0 to 1, and its label."""

_MARGIN = 0.06
_MOST_TICKS = 6
_CLOSEST_LABELS = 0.07
_LONGEST_LABEL = 22


class Axis:
    """Logarithmic where the values are positive and far apart, and else linear."""

    def __init__(self, values: Sequence[float]) -> None:
        self.logarithmic = 0 < 8 * min(values) <= max(values)
        low, high = self._scaled(min(values)), self._scaled(max(values))
        # A tenth of the value at the least, so that noise looks flat.
        width = (high - low if self.logarithmic else max(high - low, abs(high) / 10) or 1.0) * (1 + 2 * _MARGIN)
        self._low, self._width = (low + high - width) / 2, width

    def place(self, value: float) -> float:
        return round((self._scaled(value) - self._low) / self._width, 4)

    def ticks(self, label: Callable[[float], str]) -> list[Tick]:
        low, high, rough = self._low, self._low + self._width, self._width / _MOST_TICKS
        if self.logarithmic:
            powers = range(math.floor(low), math.ceil(high), math.ceil(rough))
            values = [factor * 10.0**power for power in powers for factor in ((1, 2, 5) if rough < 0.4 else (1,))]
        else:
            power = 10.0 ** math.floor(math.log10(rough))
            step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
            values = [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(self.place(value), label(value)) for value in values if 0 <= self.place(value) <= 1]

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.logarithmic else value


def spaced(ticks: Sequence[Tick]) -> list[Tick]:
    """Those whose slanted labels do not touch."""
    kept: list[Tick] = []
    for place, label in ticks:
        if not kept or place - kept[-1][0] >= _CLOSEST_LABELS:
            kept.append((place, label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 3]}..."))
    return kept
