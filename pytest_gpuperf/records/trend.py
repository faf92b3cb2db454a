"""How a benchmark's time has moved through its history. Changes are fractions (0.03 is 3%); positive is slower."""

from msgspec import Struct

from pytest_gpuperf.records.device import Target


class Point(Struct, frozen=True, kw_only=True):
    """All the runs of one commit, or one measurement of code that belongs to no commit."""

    commit: str | None
    dirty: bool = False
    measured_at: str
    """When it was first measured."""
    median_s: float
    runs: int = 1


class Step(Struct, frozen=True, kw_only=True):
    """A lasting change of level."""

    index: int
    """Of the first point at the new level."""
    before_s: float
    after_s: float
    change: float
    low: float
    high: float
    """`low` to `high` is the interval of the change."""
    causes: tuple[str, ...] = ()
    """What else is recorded to differ between that point and the one before: a GPU, a driver, a library."""


class Drift(Struct, frozen=True, kw_only=True):
    """A change beyond the threshold, made of moves that each stay within it."""

    first: int
    last: int
    """The indices of the points that it runs from and to."""
    before_s: float
    after_s: float
    change: float
    """Without the steps that lie between them."""


class Trend(Struct, frozen=True, kw_only=True):
    """One benchmark on one target, for as long as its entries can be compared."""

    id: str
    target: Target
    points: tuple[Point, ...]
    threshold: float
    steps: tuple[Step, ...] = ()
    drift: Drift | None = None
    latest: Step | None = None
    """A change at the last point, which no later one has confirmed yet."""
    break_reason: str | None = None
    """Why it cannot be compared with the series of the same benchmark before it; None for the first."""
