"""What a measuring process is asked to do, and the events that it sends back. Both ends are of one version."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from pytest_gpuperf.measure.selection import CollectedTests
from pytest_gpuperf.records.benchmark import Benchmark, Policy, Relative
from pytest_gpuperf.records.footprint import Activity, Choices
from pytest_gpuperf.records.result import Absence, Result

REQUEST_VARIABLE = "GPUPERF_CHILD_REQUEST"
"""Names the request file. Its presence makes a pytest process a child."""

REQUEST = "request.json"
EVENTS = "events.jsonl"
LOG = "output.log"
_LOG_LINES = 15


class Request(Struct, frozen=True, kw_only=True):
    tests: tuple[str, ...] | None = None
    """The tests to run, in order. None asks for every benchmark that the arguments select."""
    untimed: frozenset[str] = frozenset()
    """Those of them whose calls are made once, only so that the others follow them as in every run."""
    first: bool = True
    """This is the first run of its tests, which also inspects and traces them and keeps pytest's reports."""
    most_failures: int = 0
    """As for pytest's --maxfail."""
    choices: dict[str, Choices] = {}
    """By benchmark: what its autotuners are to pick."""
    baseline: str | None = None
    """A file with the entries that its benchmarks will be compared with."""
    architecture: str | None = None
    """Of its dry runs. None stands for the first that the options name."""
    needs_cuda: bool = False
    """A marker chooses a backend that may use a GPU, so CuPy must keep the real CUDA."""
    options: dict[str, Any] = {}
    """Options that the parent has settled, such as a random seed."""
    own_processes: int = 0
    """Processes of the same run that hold the GPU while they wait for this one."""
    fallback_import_path: str | None = None
    """A folder to import from when the child's environment has no such module."""
    list_libraries: bool = False
    as_rank: bool = False
    """The child is one of a fresh group of ranks."""
    judged: tuple[Result, ...] = ()
    """If there are any, no test runs: these are put to `pytest_gpuperf_verdict`."""


class Ready(Struct, frozen=True, kw_only=True, tag=True):
    """Sent before the first test."""

    tests: tuple[str, ...]
    """Those of the request that it has found."""
    collected: CollectedTests
    models: dict[str, str]
    """The backends of those tests, each with its device's model."""
    architectures: tuple[str, ...] = ()
    """Those that the options name."""
    overrules: bool
    """Something implements `pytest_gpuperf_verdict`."""


class Status(Struct, frozen=True, tag=True):
    test: str
    detail: str = ""
    waiting: bool = False
    """Another measurement has the GPU."""


class Outcome(Struct, frozen=True, kw_only=True, tag=True):
    """All that one test produced."""

    test: str
    status: Literal["passed", "checked", "skipped", "out of memory", "xfailed", "failed"] = "passed"
    """A checked test ended at a kernel that was compiled and not launched. Only a reference may run out of memory."""
    message: str = ""
    error: str | None = None
    """What fails the test although pytest's reports do not show it, such as a crash in any of its processes."""
    xfail: str | None = None
    """The reason of an xfail that would excuse the test's claims."""
    benchmarks: tuple[Benchmark, ...] = ()
    absences: tuple[Absence, ...] = ()
    relative: Relative | None = None
    """Its place in a table of speed-ups."""
    policy: Policy | None = None
    """As its marker gives it."""
    timelines: tuple[tuple[Activity, ...], ...] = ()
    transcript: str = ""
    """pytest's reports and warnings, for `bench.replay`."""


class ExitInfo(Struct, frozen=True, kw_only=True, tag=True):
    """Sent at the end of the session."""

    modules: dict[str, str]
    """The file of every module that it imported."""
    prefix: str
    base_prefix: str
    import_path: tuple[str, ...]
    libraries: tuple[str, ...] = ()
    """The shared libraries that it had loaded, if it was asked."""


class Stop(Struct, frozen=True, tag=True):
    """Why the session ends before its last test."""

    kind: Literal["refusal", "interrupt", "exit", "fault"]
    """A refusal comes before the first test. After a sticky CUDA fault, another process can go on with the rest."""
    reason: str = ""
    status: int | None = None
    """As given to `pytest.exit`."""


Event = Ready | Status | Outcome | Stop | ExitInfo


@dataclass
class Reply:
    """What is known of one process, from its events so far."""

    ready: Ready | None = None
    status: Status | None = None
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    stop: Stop | None = None
    ending: ExitInfo | None = None
    log: str = ""

    def take(self, event: Event) -> None:
        match event:
            case Ready():
                self.ready = event
            case Status():
                self.status = event
            case Outcome():
                self.outcomes[event.test] = event
            case Stop():
                self.stop = self.stop or event
            case ExitInfo():
                self.ending = event

    @property
    def log_tail(self) -> str:
        return "\n".join(self.log.strip().splitlines()[-_LOG_LINES:])
