"""A measured benchmark. These types are stored: read docs/reference/baseline-format.md before changing one."""

import ast
from statistics import fmean, median
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from pytest_gpuperf.records.device import Conditions, DeviceState, Target
from pytest_gpuperf.records.footprint import Choices, Footprint
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.ranks import BUS_FACTORS, Ranks, RankSummary
from pytest_gpuperf.records.statistics import PastNoise, RunSummary, Verdict

Nanoseconds = Annotated[int, Meta(ge=0, le=2**62)]
Origin = Literal["main", "extra", "confirmation"]
Unheld = Literal["declared", "synchronises", "serialised", "side streams", "queue full"]

Key = tuple[Target, str]
"""A benchmark's target and id."""

DEFAULT_THRESHOLD = 0.03
HOST_CONTROL = "host"
_LARGEST_FIGURE = 1e15


def is_held(unheld: Unheld | None) -> bool:
    """A call that overflows the launch queue is still held until the queue is full, so its figure does not jump."""
    return unheld in (None, "queue full")


class Note(Struct, frozen=True):
    """A warning: a word for the table, and a sentence for below it."""

    code: str
    text: str


class Method(Struct, frozen=True, omit_defaults=True):
    timer: str
    cache: str
    load: str | None = None
    """Whether the GPU was "rested" or under "sustained" load; None where that was not controlled."""
    revision: int = 1
    """Raised whenever a change to the timer can move the figure of unchanged code."""


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True):
    parameters: dict[str, str] = {}
    """The test's parameters that are plain values."""
    arguments: tuple[str, ...] = ()
    """The shape and dtype of each array argument, and the type of each other one."""


def parameter_value(text: str) -> str | float:
    """One of a workload's parameters as the string or the number that it was; any other stays as its text."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    return value if isinstance(value, str | int | float) else text


class Launch(Struct, frozen=True, kw_only=True):
    """How a RawKernel was launched. It may change without making timings incomparable."""

    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_mem: int


class Environment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    measured_at: str
    commit: str | None = None
    dirty: bool = False
    card: str | None = None
    peak_bytes_per_s: float | None = None
    versions: dict[str, str] = {}
    metadata: dict[str, str] = {}
    tests_before: int | None = None
    """How many benchmarks its process had run, any of which may have left a setting changed."""
    previous_test: str | None = None
    ranks: Ranks | None = None
    """None outside torchrun."""


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How the benchmark asked to be judged, kept so that `gpuperf compare` agrees with the plugin."""

    threshold: Annotated[float, Meta(gt=0)] = DEFAULT_THRESHOLD
    own_threshold: bool = False
    """The test set the threshold itself, so no command line overrides it."""
    tail_threshold: Annotated[float, Meta(gt=0)] | None = None
    host_threshold: Annotated[float, Meta(gt=0)] | None = None
    memory_threshold: Annotated[float, Meta(gt=0)] | None = None
    budget_s: float | None = None
    min_speedup: Annotated[float, Meta(gt=0)] | None = None
    asserted: bool = False
    """`assert_faster` set `min_speedup`, so a speed-up that is neither shown nor ruled out fails too."""
    limits: dict[str, float] = {}
    """Bounds on the footprint, by the names of their settings."""
    gate: bool = True
    accept: tuple[str, ...] = ()
    xfail: bool = False
    """Its test is expected to fail, which excuses the test's own claims."""
    overruled: dict[Verdict, Verdict] = {}
    """The verdict that `pytest_gpuperf_verdict` replaced, with the one that it gave."""


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One pass of warm-up and sampling."""

    origin: Origin = "main"
    summary: RunSummary
    """Computed from every launch, also where `samples_ns` has been thinned."""
    mean_ns: Nanoseconds | None = None
    host: RunSummary | None = None
    """Of the time that the call took to return to its caller."""
    floor_ns: int | None = None
    step_ns: int | None = None
    clock_mhz: int | None = None
    """The SM's clock, as measured on the device just before the warm-up of a rested run."""
    idle: bool = False
    """No work was seen on the device."""
    unheld: Unheld | None = None
    """Why the host's launch time is in the figures of a timer that normally keeps it out."""
    discarded: int = 0
    """Launches that were timed again because the hold gave way."""
    steady: bool = True
    precise: bool = True
    bimodal: bool = False
    outliers: int = 0
    outlier_cluster: str | None = None
    warmup_launches: int = 0
    conditions: Conditions = Conditions()
    controls: dict[str, Annotated[float, Meta(gt=0)]] = {}
    """Nanoseconds that the backend's fixed work took, by name, just before the benchmark's launches."""
    choices: Choices = ()
    """What Triton's autotuner picked in that process."""
    ranks: tuple[RankSummary, ...] = ()
    """Under torchrun, by rank. The run's own figures are then of the slowest rank in each launch."""
    collective: str | None = None
    """The one collective that the call was seen to make."""
    summarized: bool = False
    """Another tool kept no launches: `summary` is estimated from its figures, and `samples_ns` is a placeholder."""
    warmup_ns: tuple[Nanoseconds, ...] = ()
    samples_ns: Annotated[tuple[Nanoseconds, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        for summary in filter(None, (self.summary, self.host)):
            if summary.count < 1 or not all(0 <= figure <= _LARGEST_FIGURE for figure in astuple(summary)):
                raise ValueError("its summary has no launches, or a figure that is negative or absurd")

    @property
    def mean_s(self) -> float:
        return 1e-9 * (fmean(self.samples_ns) if self.mean_ns is None else self.mean_ns)

    @property
    def state(self) -> DeviceState | None:
        """What NVML said of the GPU during the run."""
        return self.conditions.during or self.conditions.after


class Relative(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A benchmark's place in its test's table of speed-ups, and the way to its reference."""

    row: dict[str, str] = {}
    """The parameters that it shares with its reference, as they are shown."""
    column: dict[str, str] = {}
    """The parameters that `relative_to` names. Empty where that names a measurement."""
    reference: str
    """The heading of the reference's column."""
    reference_case: str | None = ""
    """The brackets that end the name of the reference's test. None if no such case exists."""
    order: tuple[int, int] = (0, 0)
    """Of its case within the test, and of its measurement within the case."""


class Level(Struct, frozen=True):
    """A save that changed a benchmark, and the time that it measured, if any."""

    since: str
    median_s: float | None


class Benchmark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    test: str
    """The test that measures it: its path from the project's root, and its name."""
    name: str | None = None
    """Of its measurement, where its id does not begin with its test and so does not tell."""
    body: str | None = None
    """A digest of its test's source without the name, by which a renamed test is recognised."""
    original_id: str | None = None
    """Its id at the commit that was measured, if it has been renamed since."""
    numbered_case: str | None = None
    """pytest's own brackets, such as `[shape0]`, where its id has the parameters' values in their place."""
    target: Target
    version: int = 1
    group: str | None = None
    method: Method
    workload: Workload = Workload()
    launch: Launch | None = None
    bytes: float | None = None
    collective: str | None = None
    """The one that its test says it makes."""
    flops: float | None = None
    items: float | None = None
    extra_info: dict[str, Any] = {}
    """The test's own facts, which are never compared."""
    relative: Relative | None = None
    policy: Policy = Policy()
    test_failed: bool = False
    notes: tuple[Note, ...] = ()
    """Warnings that only the process which measured it could give."""
    environment: Environment
    footprint: Footprint = Footprint()
    past_noise: PastNoise | None = None
    """The noise between runs in the saves before this one. The storage fills it in."""
    levels: tuple[Level, ...] = ()
    """The last few changes up to this entry, by which a merge tells which branch made one. The storage fills it in."""
    refreshed_from_s: tuple[float, ...] = ()
    """The medians that it had before each `gpuperf refresh`, which keep accepted slowdowns in force."""
    runs: tuple[Run, ...]
    """Empty for a kernel that was compiled and not launched, which then has no `median_s` or `spread`."""

    def __post_init__(self) -> None:
        compiled = self.footprint.resources or self.footprint.dry_run or self.footprint.binary
        if not self.runs and (self.target.timed or not compiled):
            raise ValueError("it has no runs")

    @property
    def key(self) -> Key:
        return self.target, self.id

    @property
    def numbered_id(self) -> str:
        """Its id with pytest's numbers, which is that of an entry whose parameters' values are not known."""
        return self.id.replace(TestId.parse(self.test).case, self.numbered_case) if self.numbered_case else self.id

    @property
    def measurement(self) -> str | None:
        """The name that its test gave it."""
        return self.id.removeprefix(f"{self.test}::") if self.id.startswith(f"{self.test}::") else self.name

    @property
    def median_s(self) -> float:
        return median(run.summary.median_s for run in self.runs)

    @property
    def spread(self) -> float:
        return median(run.summary.spread for run in self.runs)

    @property
    def host_s(self) -> float | None:
        known = [run.host.median_s for run in self.runs if run.host]
        return median(known) if known else None

    @property
    def unheld(self) -> Unheld | None:
        return self.runs[0].unheld if self.runs else None

    @property
    def held(self) -> bool:
        return is_held(self.unheld)

    @property
    def bytes_per_s(self) -> float | None:
        return self.bytes / self.median_s if self.bytes is not None and self.runs and self.median_s else None

    @property
    def bus_bytes_per_s(self) -> float | None:
        """As in nccl-tests, where `bytes_per_s` is called the algorithm bandwidth."""
        if (rate := self.bytes_per_s) is None or (ranks := self.environment.ranks) is None:
            return None
        factor = BUS_FACTORS.get(self.collective or self.runs[0].collective or "")
        return rate * factor(ranks.world_size) if factor else None

    @property
    def flops_per_s(self) -> float | None:
        return self.flops / self.median_s if self.flops is not None and self.runs and self.median_s else None

    @property
    def items_per_s(self) -> float | None:
        return self.items / self.median_s if self.items is not None and self.runs and self.median_s else None

    @property
    def peak_share(self) -> float | None:
        """Bandwidth as a share of the GPU's peak."""
        achieved, peak = self.bytes_per_s, self.environment.peak_bytes_per_s
        return achieved / peak if achieved is not None and peak and self.bus_bytes_per_s is None else None
