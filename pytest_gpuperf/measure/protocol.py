"""What a parent asks of a child, and what comes back."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Outcome
from pytest_gpuperf.records.tuning import Choices

VERSION = 2  # of the request. Version 1 came with stored format 1, and did not state itself
REQUEST_VARIABLE = "GPUPERF_CHILD_REQUEST"
"""Names the request file. Its presence makes a pytest process a child."""

REQUEST = "request.json"
OUTCOMES = "outcomes.jsonl"
STARTED = "started.txt"
ENDING = "ending.json"
LOG = "output.log"

# How CUDA, CuPy, PyTorch and JAX say that the GPU has no room for one more process.
_GPU_BUSY = re.compile(
    r"out.?of.?memory|MemoryAllocation|Devices?.?Unavailable|busy or unavailable|ALLOC_FAILED", re.IGNORECASE
)
_LOG_LINES = 15


class Request(Struct, frozen=True, kw_only=True):
    """`gpuperf ab` sends one to other releases, so a field keeps its name in the file, and a new one has a default."""

    version: int = 1
    tests: dict[str, str] | None = None
    """The tests to run, in order, each with its file. None asks for every benchmark that the arguments select."""
    own_processes: int = field(default=0, name="relatives")
    """Processes of the same run that hold the GPU while they wait for this one."""
    parent_holds_lock: bool = field(default=True, name="borrows_card")
    fallback_import_path: str | None = field(default=None, name="last_resort")
    """A folder to import from when the child's environment has no such module."""
    choices: dict[str, Choices] = {}
    """By benchmark: what its autotuners are to pick."""
    list_libraries: bool = False
    keep_fixtures: bool = False
    """The parent is in a test. The child leaves its last test's fixtures set up, since they may share its files."""
    as_rank: bool = False
    """The child is one of a fresh group of ranks."""


class ExitInfo(Struct, frozen=True, kw_only=True):
    """Written by a child that reached the end of its tests."""

    modules: dict[str, str]
    """The file of every module that it imported."""
    prefix: str
    base_prefix: str
    import_path: tuple[str, ...]
    collected: bool
    """False if a file could not be collected, and --continue-on-collection-errors let the others run."""
    libraries: tuple[str, ...] | None = None
    """The shared libraries that it had loaded. None if it was not asked, or could not tell."""


def for_version_1(benchmark: Benchmark) -> Benchmark:
    """Without the values that a parent of that version would refuse. It ignores fields that it does not know."""
    runs = (replace(run, unheld="synchronises") if run.unheld == "queue full" else run for run in benchmark.runs)
    work = tuple(each for each in benchmark.footprint.work if each.duration_ns is not None)
    return replace(benchmark, runs=tuple(runs), footprint=replace(benchmark.footprint, work=work))


def latest_test(folder: Path) -> str | None:
    """The latest test that the child began."""
    file = folder / STARTED
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else None


class GpuBusyError(GpuperfError):
    """A second process cannot have the GPU."""


class Reply(Struct, frozen=True, kw_only=True):
    outcomes: dict[str, Outcome]
    ending: ExitInfo | None
    died_in: str | None
    """The test in which it crashed or hung."""
    log: str

    @classmethod
    def read(cls, folder: Path) -> "Reply":
        """Outcomes are written one to a line as tests end, so a crash loses only the line that it cuts short."""
        lines = (folder / OUTCOMES).read_bytes().split(b"\n")[:-1]
        outcomes = {outcome.test: outcome for outcome in map(msgspec.json.Decoder(Outcome).decode, lines)}
        ended = (folder / ENDING).exists()
        latest = latest_test(folder)
        return cls(
            outcomes=outcomes,
            died_in=None if ended or latest in outcomes else latest,
            ending=msgspec.json.decode((folder / ENDING).read_bytes(), type=ExitInfo) if ended else None,
            log=(folder / LOG).read_text(encoding="utf-8", errors="replace"),
        )

    @property
    def log_tail(self) -> str:
        return "\n".join(self.log.strip().splitlines()[-_LOG_LINES:])

    def reached(self, test: str) -> bool:
        return test in self.outcomes or test == self.died_in

    def benchmarks(self) -> list[Benchmark]:
        results = (result for outcome in self.outcomes.values() for result in outcome.results)
        return [result.benchmark for result in results if result.benchmark]

    def benchmark(self, test: str, name: str) -> Benchmark:
        outcome = self.outcomes.get(test)
        if outcome is None and self.ending and self.ending.collected:
            raise GpuperfError("it did not find this test. Are its parameters or its id made at random?")
        if outcome and outcome.status != "failed":
            for result in outcome.results:
                if result.id == name and result.benchmark:
                    return result.benchmark
        no_room = outcome and any(
            each.out_of_memory and name.endswith(f"::{each.measurement}") for each in outcome.absences
        )
        if no_room or _GPU_BUSY.search(outcome.message if outcome else self.log):
            raise GpuBusyError
        if outcome is None:
            raise GpuperfError(f"it ended before this test did:\n{self.log_tail}")
        if outcome.status == "passed":
            raise GpuperfError("the test did not make this measurement there")
        raise GpuperfError(f"the test {outcome.status} there:\n{outcome.message}")
