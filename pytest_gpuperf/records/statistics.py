"""What the statistics return, of a run, a comparison and a history.

Changes, thresholds and spreads are fractions (0.03 is 3%); unknown is None.
"""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from pytest_gpuperf.records.device import Target

Deviation = Annotated[float, Meta(ge=0, le=100)]


class Verdict(StrEnum):
    """The outcome of comparing one metric of one benchmark with its baseline."""

    REGRESSED = "regressed"
    IMPROVED = "improved"
    UNCHANGED = "unchanged"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"
    NEW = "new"
    MISSING = "missing"


class Variance(Struct, frozen=True, kw_only=True):
    """How the launches of one process are distributed."""

    count: int
    median_s: float
    mean_s: float
    min_s: float
    max_s: float
    spread: float
    """A robust standard deviation (1.4826 median absolute deviations) over the median."""
    low_s: float
    high_s: float
    """`low_s` to `high_s` is a 95% interval of this process's median; for under 6 launches, their whole range."""
    p05_s: float
    p25_s: float
    p75_s: float
    p95_s: float
    p99_s: float
    bimodal: bool
    modes_s: tuple[float, ...]
    """The medians of the fast and the slow mode if `bimodal`, else the one median."""


class Outliers(Struct, frozen=True, kw_only=True):
    """The launches far from the rest. They are reported, never dropped."""

    count: int
    indices: tuple[int, ...]
    slow: int
    fast: int
    clustered: bool
    """They follow one another more closely than chance allows."""
    where: Literal["early", "middle", "late", "scattered", "none"]


class Warmup(Struct, frozen=True, kw_only=True):
    """The launches before the steady state."""

    launches: int
    """How many came before the steady state; all of them if there is none."""
    steady: bool
    direction: Literal["slow", "fast", "none"]
    """How the first launches differ from the last."""
    cost_s: float
    """Their total time beyond as many steady launches; negative if they were fast."""


class RunSummary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that the gate needs from the launches of one process. Baselines store it."""

    count: int
    """The number of launches."""
    median_s: float
    """The median launch. Like the percentiles, it is interpolated between timer steps."""
    p10_s: float
    """The 10th percentile: the launches that nothing disturbed."""
    p99_s: float
    """The 99th percentile: the tail."""
    spread: float
    """A robust standard deviation of the launches over the median."""
    error: float
    """The relative standard error of `median_s`, allowing for autocorrelation."""
    p10_error: float
    """The same for `p10_s`."""
    p99_error: float
    """The same for `p99_s`, erring high."""
    tie_s: float
    """What the timer may hide: its step, times the share of launches that read the same as the middle one."""
    dithered: bool = False
    """Whether the launches started anywhere within the timer's step, so that the median resolves a part of it."""

    def scaled(self, factor: float) -> "RunSummary":
        """As if every launch had taken so many times as long."""
        return replace(self, **{name: getattr(self, name) * factor for name in ("median_s", "p10_s", "p99_s", "tie_s")})


class SuiteNoise(Struct, frozen=True, kw_only=True):
    """What the whole baseline says about the machine."""

    size: int
    """The number of benchmarks, which share one allowance of false alarms."""
    spread: float
    """The typical relative spread of launches within a process, less what timer steps explain."""
    noise: float | None
    """The typical relative standard deviation between processes; None if no benchmark has two runs."""


class PastNoise(Struct, frozen=True, kw_only=True):
    """The relative standard deviation between the runs of one save, pooled over a benchmark's earlier saves."""

    degrees: Annotated[int, Meta(ge=1, le=10**6)]
    """The degrees of freedom behind it: one for each run of a save but the first."""
    median: Deviation
    p10: Deviation
    p99: Deviation


class TailComparison(Struct, frozen=True, kw_only=True):
    """The change in the 99th percentile."""

    verdict: Verdict
    baseline_s: float
    candidate_s: float
    change: float
    low: float
    high: float
    threshold: float


class Comparison(Struct, frozen=True, kw_only=True):
    """One benchmark against its baseline. Figures that a new or missing benchmark lacks are None."""

    verdict: Verdict
    threshold: float
    statistic: Literal["median", "p10", "p99"] = "median"
    """What the figures below describe: the median, unless another statistic decided the verdict."""
    baseline_s: float | None = None
    candidate_s: float | None = None
    change: float | None = None
    """`candidate_s / baseline_s - 1`; positive is slower."""
    low: float | None = None
    high: float | None = None
    """`low` to `high` is the interval of the change, wide enough to hold for the whole suite at once."""
    detectable: float | None = None
    """The smallest measured slowdown that would have been called a regression."""
    plausible: float | None = None
    """The largest slowdown that the runs do not rule out, for this benchmark alone."""
    suspect: bool = False
    """The runs so far leave room for a slowdown that confirmations could prove."""
    reason: str | None = None
    """For an inconclusive verdict: why, and what would settle it."""
    baseline_runs: int = 0
    candidate_runs: int = 0
    noise: float | None = None
    """The relative standard deviation between processes that the rule used."""
    systematic: float = 0.0
    """The part of the interval that no number of runs removes: the margin and the timer's step."""
    tail: TailComparison | None = None
    """None if a run has too few launches to show a tail."""


class Speedup(Struct, frozen=True, kw_only=True):
    """How many times faster a candidate is than a reference, with a 95% interval (None from one round)."""

    ratio: float
    low: float | None
    high: float | None
    rounds: int


class Resolution(Struct, frozen=True, kw_only=True):
    """What a machine can resolve for one benchmark."""

    noise: float
    """The relative standard deviation between runs."""
    threshold: float
    """The smallest threshold that a baseline of these runs can hold."""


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
