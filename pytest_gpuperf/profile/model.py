"""The columnar model that readers fill and analyses read. `builder.Builder` makes one.

- Times are integer nanoseconds, never negative; `Profile.origin_ns` plus a time gives the file's own clock, which
  is the Unix epoch where the file says when it was recorded.
- UNKNOWN (-1) in an integer column and NaN in a float column mean that no layer says. Neither is zero.
- A text column holds indexes into `Profile.strings`, where each text appears once. Texts are as the file has them,
  control characters included.
- A `row_of` column holds row numbers of that table of the profile; `table.look_up` follows them.
- A table of `Spans` is sorted by start, with the rows that have no clock after those, in their own order.
- Every launch is counted once: GPU time is `kernels.duration_ns` plus the `counted` rows of `totals.duration_ns`.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile.table import UNKNOWN, Flags, Floats, Ids, Ints, Table, column, figure, number, row_of, text

LayerKind = Literal["kineto", "nsys", "ncu", "proton", "trace", "results"]


class Direction(IntEnum):
    UNKNOWN = -1
    HOST_TO_DEVICE = 0
    DEVICE_TO_HOST = 1
    DEVICE_TO_DEVICE = 2
    HOST_TO_HOST = 3
    PEER_TO_PEER = 4


class RangeKind(IntEnum):
    NVTX = 0
    ANNOTATION = 1
    """`record_function`, or a range of our own trace."""
    STEP = 2
    """`ProfilerStep#N`."""


class Spans(Table):
    name: Ids = text()
    start_ns: Ints = number()
    """UNKNOWN where the layer has no clock (Nsight Compute, Proton, results)."""
    duration_ns: Ints = number()
    """Always known for work on a GPU; may be zero."""
    process: Ints = number(0)
    """The process id; for results, the number of the run. Correlation, thread and stream ids are a process's own."""

    @property
    def timed(self) -> Flags:
        return np.not_equal(self.start_ns, UNKNOWN)

    @cached_property
    def end_ns(self) -> Ints:
        return np.where(self.timed, self.start_ns + self.duration_ns, UNKNOWN)


class GpuWork(Spans):
    """`op`, `range`, `step` and `frame` enclose the launch call, not the time that the work ran."""

    device: Ints = number(0)
    """A key of `Profile.devices`, which has every device that is used."""
    stream: Ints = number(0)
    """One queue is a (process, device, stream). UNKNOWN for results."""
    correlation: Ints = number()
    call: Ids = row_of("calls")
    """The launch call. All the kernels of one graph launch share it."""
    op: Ids = row_of("ops")
    """The innermost operator."""
    range: Ids = row_of("ranges")
    """The innermost range on the launching thread, else on any thread of the process."""
    step: Ids = row_of("ranges")
    """The profiler step, whichever thread marked it."""
    frame: Ids = row_of("frames")
    """The innermost Python frame; `Frames.parent` leads out to the user's code."""


class Kernels(GpuWork):
    """One row for each launch. For results, a row is one timed call and its name is the benchmark's id."""

    grid: Ids = column(np.int32, width=3)
    """Of shape (rows, 3), like `block`."""
    block: Ids = column(np.int32, width=3)
    registers: Ids = column(np.int32)
    """For each thread."""
    shared_bytes: Ids = column(np.int32)
    """Static and dynamic, for each block."""
    occupancy_pct: Floats = figure()
    """PyTorch's estimate of achieved occupancy. Measured occupancy is in `Counters`."""
    warmup: Flags = column(np.bool_, False)
    """The gate discarded this launch as warm-up (results only)."""


class Transfers(GpuWork):
    """Copies, or memsets."""

    bytes: Ints = number()
    direction: Ids = column(np.int32)
    """A `Direction`."""
    pageable: Ids = column(np.int32)
    """1 if either side is pageable host memory, 0 if neither is."""
    unified: Flags = column(np.bool_, False)
    """A migration of unified memory."""


class HostSpans(Spans):
    thread: Ints = number(0)


class Calls(HostSpans):
    """Runtime and driver API calls, whether or not they launched anything."""

    correlation: Ints = number()
    op: Ids = row_of("ops")
    """The innermost operator around the call."""


class Ops(HostSpans):
    """One row for each call of an operator. Proton's scopes are here too, with no start and no duration."""

    parent: Ids = row_of("ops")
    """The operator directly around it, always an earlier row; so too in `Ranges` and `Frames`."""
    depth: Ids = column(np.int32, 0)
    shapes: Ids = text()
    """Of its inputs, such as `[[32, 3], [3]]`."""
    frame: Ids = row_of("frames")


class Ranges(HostSpans):
    """NVTX ranges, annotations and profiler steps. One that was never closed lasts to the end of its layer."""

    parent: Ids = row_of("ranges")
    depth: Ids = column(np.int32, 0)
    kind: Ids = column(np.int32, RangeKind.NVTX)


class Frames(HostSpans):
    """Python calls; `name` is the function's. Those of a stack that was recorded without times have no clock."""

    parent: Ids = row_of("frames")
    depth: Ids = column(np.int32, 0)
    file: Ids = text()
    """UNKNOWN for a built-in or a module's label."""
    line: Ids = column(np.int32)


class Allocations(Table):
    """Allocations and frees, in order of time."""

    time_ns: Ints = number()
    bytes: Ints = number(0)
    """Negative for a free, which may be of memory allocated before the profile began."""
    address: Ints = number()
    device: Ints = number(0)
    """UNKNOWN for host memory."""
    process: Ints = number(0)
    thread: Ints = number(0)
    allocated_bytes: Ints = number()
    """The allocator's own total for the device after this event."""
    reserved_bytes: Ints = number()
    op: Ids = row_of("ops")


class Totals(Table):
    """Launches known only as a sum (Proton): one row for each kernel under each scope."""

    name: Ids = text()
    launches: Ints = number()
    duration_ns: Ints = number()
    device: Ints = number(0)
    op: Ids = row_of("ops")
    frame: Ids = row_of("frames")
    counted: Flags = column(np.bool_, True)
    """False where another layer gives these launches, so that the row must not be added to any sum."""


class Counters(Table):
    """What is known of one launch beyond its time: measured (Nsight Compute) or declared (Proton, results).

    `name` is the id that the kernel has in `kernels` or `totals`, however this layer spelled it. Never summed as time.
    """

    name: Ids = text()
    device: Ints = number(0)
    duration_ns: Ints = number()
    grid: Ids = column(np.int32, width=3)
    block: Ids = column(np.int32, width=3)
    registers: Ids = column(np.int32)
    shared_bytes: Ids = column(np.int32)
    range: Ids = row_of("ranges")
    compute_pct: Floats = figure()
    """SM throughput, from 0 to 100 of its peak, like the next two."""
    memory_pct: Floats = figure()
    dram_pct: Floats = figure()
    dram_bytes_per_s: Floats = figure()
    bytes: Floats = figure()
    """Moved to and from DRAM by the launch."""
    flops: Floats = figure()
    peak_bytes_per_s: Floats = figure()
    """The roofs at this launch's clocks; `Device` has the GPU's."""
    peak_flops_per_s: Floats = figure()
    achieved_occupancy_pct: Floats = figure()
    theoretical_occupancy_pct: Floats = figure()
    limit_registers: Floats = figure()
    """Blocks that fit on one SM by registers; then by shared memory, by warps (block size) and by the SM's own cap."""
    limit_shared: Floats = figure()
    limit_warps: Floats = figure()
    limit_blocks: Floats = figure()
    waves: Floats = figure()
    """Waves for each SM: under 1, the grid does not fill the GPU."""
    l1_hit_pct: Floats = figure()
    l2_hit_pct: Floats = figure()


class Metrics(Table):
    """Every numeric metric of a row of `counters`, under the file's own name and in its printed unit."""

    counter: Ids = row_of("counters")
    section: Ids = text()
    name: Ids = text()
    unit: Ids = text()
    value: Floats = figure()


class Advice(Table):
    """Nsight Compute's rules."""

    counter: Ids = row_of("counters")
    rule: Ids = text()
    message: Ids = text()
    speedup_pct: Floats = figure()


class Device(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str | None = None
    compute_capability: tuple[int, int] | None = None
    sm_count: int | None = None
    peak_bytes_per_s: float | None = None
    peak_flops_per_s: float | None = None
    """In single precision, without tensor cores."""
    warp_size: int | None = None


class Layer(Struct, frozen=True, kw_only=True):
    """One input file."""

    kind: LayerKind
    path: str
    launches: int = 0
    """That the file holds, counted or not."""
    notes: tuple[str, ...] = ()
    """Sentences for the user: why it has no kernels, what was left out, what another layer gives instead."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile:
    strings: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()
    devices: dict[int, Device] = field(default_factory=dict)
    origin_ns: int = 0
    kernels: Kernels = field(default_factory=Kernels.of)
    copies: Transfers = field(default_factory=Transfers.of)
    memsets: Transfers = field(default_factory=Transfers.of)
    graphs: GpuWork = field(default_factory=GpuWork.of)
    """Graph launches that were traced whole, so that their kernels are not in `kernels`."""
    excluded: GpuWork = field(default_factory=GpuWork.of)
    """Launches whose recorded times cannot be true. They have no clock and no duration, and are in no total."""
    calls: Calls = field(default_factory=Calls.of)
    ops: Ops = field(default_factory=Ops.of)
    ranges: Ranges = field(default_factory=Ranges.of)
    frames: Frames = field(default_factory=Frames.of)
    allocations: Allocations = field(default_factory=Allocations.of)
    totals: Totals = field(default_factory=Totals.of)
    counters: Counters = field(default_factory=Counters.of)
    metrics: Metrics = field(default_factory=Metrics.of)
    advice: Advice = field(default_factory=Advice.of)

    def text(self, index: int | np.integer) -> str | None:
        return None if index == UNKNOWN else self.strings[index]

    def tables(self) -> dict[str, Table]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Table)}
