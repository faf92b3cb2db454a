"""What a call does on the GPU, apart from how long it takes: its kernels, their resources and their machine code."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Status = Literal["same", "changed", "new", "gone"]

WIDTHS = (8, 16, 32, 64, 128, 256)
"""Of global loads and stores, in bits."""


def access(width: int, direction: str) -> str:
    """The class of a global "load" or "store"."""
    return f"{width}-bit {direction}"


class Code(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Counts are of instructions as they stand in the code, however often each one runs."""

    digest: str
    """Of the instructions. Comments, names, paths and the addresses of variables do not change it."""
    bytes_digest: str | None = None
    """Of a binary's kernel as it is stored. While that stays the same, it is not disassembled again."""
    compiler: str | None = None
    """The release of ptxas, such as "13.0.88"."""
    registers: int | None = None
    local_bytes: int | None = None
    """Each thread's stack frame, which includes spilled registers."""
    mix: dict[str, int] = {}
    """The count of each class, and of all as "instruction". It is empty if the code could not be disassembled."""
    in_loops: dict[str, int] = {}
    """The part of `mix` that lies inside loops."""
    loop_depth: int = 0
    """How deeply the loops that read or write global memory are nested."""
    source_lines: dict[str, dict[str, list[int]]] = {}
    """The lines behind the classes that a failure can name, by class and then by file."""


class FindingText(Struct, frozen=True, omit_defaults=True):
    """One difference between two versions of a kernel, in words."""

    kind: str
    fact: str
    harmful: bool = False
    """Whether it is known to cost time."""
    guess: str | None = None
    """The edit that usually lies behind it, as a question."""

    def __str__(self) -> str:
        return f"{self.fact}; {self.guess}" if self.guess else self.fact


class BinaryKernel(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One kernel of a binary for one architecture, as `gpuperf code` prints it."""

    name: str
    """Mangled."""
    architecture: str
    status: Status | None = None
    """None where there is no other binary to compare with."""
    harmful: bool | None = None
    """None for a kernel that is only listed, or gone."""
    findings: tuple[FindingText, ...] = ()
    previous_name: str | None = None
    """Of the kernel that it was compared with, if that had another name."""
    demangled: str
    device_function: bool = False
    registers: int | None
    local_bytes: int | None
    instruction_bytes: int
    digest: str
    compiler: str | None


class Resources(Struct, frozen=True, kw_only=True):
    registers: int
    """For each thread."""
    static_shared_bytes: int
    dynamic_shared_bytes: int
    local_bytes: int
    """Each thread's stack frame, as the driver's `local_size_bytes`. It includes spilled registers."""
    spill_store_bytes: int | None
    spill_load_bytes: int | None
    max_threads: int | None
    """The limit on a block that `__launch_bounds__` sets; None without one."""
    occupancy: float | None
    """The share of a multiprocessor's warps that can be resident, from 0 to 1."""
    limiter: str | None
    """What keeps occupancy under 1: "registers", "shared memory", "block size" or "blocks"."""
    source: str | None
    """A digest of the source, its headers and its options, which is the same in every checkout."""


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


class LaunchGroup(Struct, frozen=True, kw_only=True, omit_defaults=True):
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
    function: str | None = None
    """Of a Triton kernel that was only compiled, like the rest: its name, without a configuration or a number."""
    config: str | None = None
    """Its configuration, if an autotuner has several."""
    operands: str | None = None
    """The types and shapes of its tensors."""
    operations: str | None = None
    """The functions and operators that its source uses, by which it is known under another name."""


StepKind = Literal[
    "launch", "copy to the host", "copy from the host", "wait", "compilation", "recompilation", "graph", "graph break"
]


class Step(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that one line of the user's code does in a call, however often."""

    kind: StepKind
    """A compilation is a form of a kernel that the call needs, and a graph is one of a function under `torch.compile`.
    A recompilation is either of them, if the call before did not need it."""
    name: str
    """Of the operator, the kernel or the function."""
    place: str | None = None
    count: int = 1
    read_bytes: int = 0
    """In device memory, like the next, over all of `count`. It is the operands' size, or 0 for CuPy's kernels."""
    written_bytes: int = 0
    varying: tuple[str, ...] = ()
    """The arguments in which a kernel's forms differ. A `tl.constexpr` has that word after its name."""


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
    work: tuple[LaunchGroup, ...] = ()
    """The longest of those kernels and copies."""
    steps: tuple[Step, ...] | None = None
    """All that it does once its caches are warm."""
    code: dict[str, Code] = {}
    """The machine code of its kernels, by name. Empty where that is unknown, as without the `code` extra."""
    scalars: tuple[str, ...] | None = None
    """The numbers among its arguments. They may change without making timings incomparable."""
    dry_run: bool = False
    """Whether its work is the user's kernels that it would launch, which were only compiled."""
    binary: bool = False
    """Whether its code is all that a binary has for one architecture."""
    stopped_at: str | None = None
    """The file and line at which a call that was only compiled could not go on, so its later work is unknown."""

    @property
    def lists_all_work(self) -> bool:
        return self.kernels is not None and sum(each.count for each in self.work) == self.kernels + (self.copies or 0)


class Choice(Struct, frozen=True, kw_only=True):
    """The configuration that one tuned kernel ran with."""

    kernel: str
    config: str
    offered: str
    """A digest of the configurations that the autotuner had to pick from, and of the arguments that it tunes by."""
    source: str
    """A digest of the kernel's source."""


Choices = tuple[Choice, ...]
"""Of one call, in the order of their first launches."""
