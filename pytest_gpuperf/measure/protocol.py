"""What a parent asks of a child, and what comes back."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Outcome
from pytest_gpuperf.records.tuning import Choices

REQUEST = "request.json"
OUTCOMES = "outcomes.jsonl"
STARTED = "started.txt"
ENDING = "ending.json"
LOG = "output.log"

# How CUDA, CuPy, PyTorch and JAX say that the card has no room for one more process.
_CARD_BUSY = re.compile(
    r"out.?of.?memory|MemoryAllocation|Devices?.?Unavailable|busy or unavailable|ALLOC_FAILED", re.IGNORECASE
)
_LOG_LINES = 15


class Request(Struct, frozen=True, kw_only=True):
    tests: dict[str, str] | None = None
    """The tests to run, each with its file. None asks for every benchmark that the arguments select."""
    relatives: int = 0
    """Processes of the same run that hold the card while they wait for this one."""
    borrows_card: bool = True
    """The parent holds the card's lock on the child's behalf."""
    last_resort: str | None = None
    """A folder to import from when the child's environment has no such module."""
    choices: dict[str, Choices] = {}
    """By benchmark: what its autotuners are to pick."""


class Ending(Struct, frozen=True, kw_only=True):
    """Written by a child that reached the end of its tests."""

    modules: dict[str, str]
    """The file of every module that it imported."""
    prefix: str
    base_prefix: str
    import_path: tuple[str, ...]
    collected: bool
    """False if a file could not be collected, and --continue-on-collection-errors let the others run."""


def latest_test(folder: Path) -> str | None:
    """The latest test that the child began."""
    file = folder / STARTED
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else None


class CardBusyError(GpuperfError):
    """A second process cannot have the card."""


class Reply(Struct, frozen=True, kw_only=True):
    outcomes: dict[str, Outcome]
    ending: Ending | None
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
            ending=msgspec.json.decode((folder / ENDING).read_bytes(), type=Ending) if ended else None,
            log=(folder / LOG).read_text(encoding="utf-8", errors="replace"),
        )

    @property
    def last_words(self) -> str:
        return "\n".join(self.log.strip().splitlines()[-_LOG_LINES:])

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
        if _CARD_BUSY.search(outcome.message if outcome else self.log):
            raise CardBusyError
        if outcome is None:
            raise GpuperfError(f"it ended before this test did:\n{self.last_words}")
        if outcome.status == "passed":
            raise GpuperfError("the test did not make this measurement there")
        raise GpuperfError(f"the test {outcome.status} there:\n{outcome.message}")
