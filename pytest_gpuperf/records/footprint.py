"""What a call does on the GPU, apart from how long it takes."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.records.code import Code
from pytest_gpuperf.records.resources import Resources


class Activity(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One entry in a timeline: work on a GPU, or a call or a range on the host."""

    kind: Literal["kernel", "copy", "memset", "api", "range"]
    name: str
    start_ns: int
    end_ns: int
    device: int = 0
    stream: int = 0
    correlation: int = 0
    """Joins work on a GPU to the call that submitted it."""
    in_graph: bool = False
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    bytes: int | None = None
    shared_bytes: int | None = None
    """For each block: static and dynamic together."""
    local_bytes: int | None = None
    """For each thread."""

    def shifted(self, by_ns: int) -> "Activity":
        return replace(self, start_ns=self.start_ns + by_ns, end_ns=self.end_ns + by_ns)


class Work(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The kernels or copies of one name that one call makes."""

    name: str
    count: int
    duration_ns: int | None = None
    """Of all of them together; None for a Triton kernel that CUPTI did not record."""
    grid: tuple[int, ...] | None = None
    """This and the rest are of the launch with the most threads."""
    block: tuple[int, ...] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spills: int | None = None
    """Of a Triton kernel, like the next two. Triton counts them as words of local memory for each thread."""
    num_warps: int | None = None
    num_stages: int | None = None
    config: str | None = None
    """Of a Triton kernel that was only compiled, like the next two: its configuration, if an autotuner has several."""
    operands: str | None = None
    """The types and shapes of its tensors."""
    operations: str | None = None
    """The functions and operators that its source uses, by which it is known under another name."""


class Footprint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The facts about one call that do not depend on noise. What could not be had is None."""

    resources: Resources | None = None
    """Of a RawKernel."""
    registers: int | None = None
    """The most that any of its kernels uses."""
    peak_bytes: int | None = None
    """The most device memory that it holds at once, beyond its arguments."""
    allocations: int | None = None
    leaked_bytes: int | None = None
    """What stays allocated after each call, once its result is dropped."""
    kernels: int | None = None
    copies: int | None = None
    """Copies and memsets."""
    work: tuple[Work, ...] = ()
    """The longest of those kernels and copies."""
    code: dict[str, Code] = {}
    """The machine code of its kernels, by name. Empty where that is unknown, as without the `code` extra."""
    scalars: tuple[str, ...] | None = None
    """The numbers among its arguments. They may change without making timings incomparable."""
    dry_run: bool = False
    """Whether its work is the Triton kernels that it would launch, which were only compiled."""
    stopped_at: str | None = None
    """The file and line at which a call that was only compiled needed real values, so its later work is unknown."""

    @property
    def lists_all_work(self) -> bool:
        return self.kernels is not None and sum(each.count for each in self.work) == self.kernels + (self.copies or 0)
