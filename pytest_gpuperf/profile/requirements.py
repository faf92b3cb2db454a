"""The kinds of data that commands need, and how to collect each."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.records.errors import GpuperfError

_NSYS = "nsys profile -t cuda,nvtx --cuda-graph-trace=node --export=sqlite -o run python app.py"
_NCU = "ncu --set full --csv --page raw --print-units base --log-file ncu.csv python app.py"
_OURS = "pytest --gpuperf --gpuperf-trace=trace.json"


def _torch(options: str) -> str:
    return f'torch.profiler.profile({options}), then its export_chrome_trace("trace.json")'


class MissingLayerError(GpuperfError):
    """No loaded file holds what the analysis needs. Any one of the lines in `collect` would record it."""

    def __init__(self, layer: str, message: str, collect: tuple[str, ...]) -> None:
        super().__init__("\n  ".join((f"{message} Collect it with:", *collect)))
        self.layer, self.message, self.collect = layer, message, collect


@dataclass(frozen=True)
class Requirement:
    layer: str
    meaning: str
    collect: tuple[str, ...]
    met_by: Callable[[Profile], object]

    def check(self, profile: Profile) -> None:
        if not self.met_by(profile):
            empty = (layer for layer in profile.layers if not layer.launches)
            causes = (f"{Path(layer.path).name}: {note}" for layer in empty for note in layer.notes)
            message = f"This command needs the {self.layer} layer ({self.meaning}), which none of the files holds."
            raise self.unmet(" ".join((message, *causes)))

    def unmet(self, message: str) -> MissingLayerError:
        return MissingLayerError(self.layer, message, self.collect)


def _has_clock(profile: Profile) -> bool:
    return any(work.timed[:1].any() for work in (profile.kernels, profile.copies, profile.memsets, profile.graphs))


KERNELS = Requirement("kernels", "time by kernel", (_NSYS, _OURS), lambda p: len(p.kernels) or len(p.totals))
LAUNCHES = Requirement("launches", "each launch's duration", (_NSYS, _OURS), lambda p: len(p.kernels))
TIMELINE = Requirement("timeline", "when work ran on the GPU", (_NSYS, _OURS), _has_clock)
OPERATORS = Requirement(
    "operators",
    "what launched each kernel",
    (_torch("record_shapes=True"), _NSYS),
    lambda p: len(p.ops) or len(p.ranges),
)
RANGES = Requirement(
    "ranges", "NVTX ranges or profiler steps", (_NSYS, _torch("schedule=schedule")), lambda p: len(p.ranges)
)
STACKS = Requirement("stacks", "Python frames", (_torch("with_stack=True"),), lambda p: len(p.frames))
ALLOCATIONS = Requirement(
    "allocations",
    "memory events",
    ("nsys profile --cuda-memory-usage=true --export=sqlite -o memory python app.py", _torch("profile_memory=True")),
    lambda p: len(p.allocations),
)
COUNTERS = Requirement("counters", "hardware metrics, or declared bytes and flops", (_NCU,), lambda p: len(p.counters))

ALL = (KERNELS, LAUNCHES, TIMELINE, OPERATORS, RANGES, STACKS, ALLOCATIONS, COUNTERS)
