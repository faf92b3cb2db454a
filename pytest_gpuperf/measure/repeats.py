"""The children of one pytest run: whole-suite passes for more runs, and confirmations."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.gate.confirm import Confirmation, merge_runs
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import REQUEST, VERSION, GpuBusyError, Reply, Request
from pytest_gpuperf.records.benchmark import Benchmark, Origin, Run
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.tuning import Choices

# Each child costs seconds of imports. Past this many, a child measures every test still to come, so that
# confirming costs at most one pass over the suite for each round, however many tests regress.
SINGLE_TEST_CHILDREN = 6
PAUSE_S = 1.5  # lets a GPU cool a little, and outlasts the window over which NVML averages utilisation
MOST_PAUSES = 8  # in a whole run, so that lasting interference does not cost a pause for every test

MeasureHere = Callable[[Choices], Run]
"""Measures the benchmark again in this process, with these choices for its autotuners."""


class RepeatError(GpuperfError):
    """Another process gave no run that can stand beside this one's."""


@dataclass(frozen=True)
class Repeats:
    """Adds runs to the benchmarks of one test."""

    runs: "RepeatRuns"
    test: str
    file: Path
    measure_here: MeasureHere

    def with_extra_runs(self, benchmark: Benchmark, total: int) -> Benchmark:
        for number in range(2, total + 1):
            benchmark = self._with_run(benchmark, "extra", self.runs.extra(number, self.test, self.file), ())
        return benchmark

    def with_confirmation(self, benchmark: Benchmark, wanted: Confirmation) -> Benchmark:
        if wanted.interference:
            self.runs.pause(wanted.interference)
        choices = {benchmark.id: wanted.choices} if wanted.choices else {}
        busy = benchmark.runs[-1].origin == "in place"
        reply = None if busy else self.runs.confirmation(wanted.number, self.test, self.file, choices)
        return self._with_run(benchmark, "confirmation", reply, wanted.choices)

    def _with_run(self, benchmark: Benchmark, origin: Origin, reply: Reply | None, choices: Choices) -> Benchmark:
        """The child's run, or one made here if there is no child or it could not have the GPU."""
        try:
            with suppress(GpuBusyError):
                if reply:
                    return merge_runs(benchmark, [reply.benchmark(self.test, benchmark.id)], origin)
            return merge_runs(benchmark, [replace(benchmark, runs=(self.measure_here(choices),))], "in place")
        except GpuperfError as error:
            raise RepeatError(f"{benchmark.id} could not be measured in another process: {error}") from None


@dataclass
class RepeatRuns:
    launcher: Launcher
    folder: Path
    """Shared by the workers of an xdist run, so that whichever needs a pass first makes it for all."""
    pending: dict[str, str]
    """The benchmark tests that have yet to finish, each with its file."""
    own_processes: Callable[[], int]
    release_memory: Callable[[], None]
    tell: Callable[[str, bool], None]
    """Given a line of progress, and whether it is a child's first."""
    _suites: dict[str, list[tuple[Request, Reply]]] = field(default_factory=dict)
    _singles: dict[tuple[object, ...], Reply] = field(default_factory=dict)
    _singles_made: int = 0
    _pauses: int = 0

    def of(self, test: str, file: Path, measure_here: MeasureHere) -> Repeats:
        return Repeats(self, test, file, measure_here)

    def pause(self, cause: str) -> None:
        if self._pauses < MOST_PAUSES:
            self._pauses += 1
            self.tell(f"gpuperf: pausing for {cause}", False)
            clock.sleep(PAUSE_S)

    def run_before_tests(self, runs: int) -> None:
        """Before the first test, while this process holds none of the card's memory."""
        for number in range(2, runs + 1) if self.pending else ():
            self._suite(f"run {number}")

    def extra(self, number: int, test: str, file: Path) -> Reply:
        return self._from_suite(f"run {number}", test, file)

    def confirmation(self, number: int, test: str, file: Path, choices: Mapping[str, Choices]) -> Reply:
        """A pass over the suite tunes for itself, so `choices` take a child of their own."""
        label = f"confirmation {number}"
        if choices or self._singles_made < SINGLE_TEST_CHILDREN or (label, test) in self._singles:
            return self._single(label, test, file, choices)
        return self._from_suite(label, test, file)

    def finished(self, test: str) -> None:
        self.pending.pop(test, None)
        self._singles.clear()

    def _from_suite(self, label: str, test: str, file: Path) -> Reply:
        asked = [reply for request, reply in self._suite(label) if test in (request.tests or ())]
        return asked[-1] if asked else self._single(label, test, file, {})

    def _single(self, label: str, test: str, file: Path, choices: Mapping[str, Choices]) -> Reply:
        if (key := (label, test, *choices.items())) not in self._singles:
            self._singles_made += 1
            self._singles[key] = self._run(label, {test: str(file)}, self.folder / secrets.token_hex(8), choices)[1]
        return self._singles[key]

    def _suite(self, label: str) -> list[tuple[Request, Reply]]:
        if label not in self._suites:
            with FileLock(self.folder / f"{label}.lock"):
                self._suites[label] = list(self._pass(label))
        return self._suites[label]

    def _pass(self, label: str) -> Iterator[tuple[Request, Reply]]:
        """One child, and one more after each that dies in a test: the tests behind that one are not to blame."""
        tests = dict(self.pending)
        for part in count():
            folder = self.folder / f"{label.replace(' ', '-')}-{part}"
            if folder.exists():
                request = msgspec.json.decode((folder / REQUEST).read_bytes(), type=Request)
                reply = Reply.read(folder)
            else:
                request, reply = self._run(label, tests, folder, {})
            yield request, reply
            reached = {*reply.outcomes, reply.died_in}
            tests = {test: file for test, file in (request.tests or {}).items() if test not in reached}
            if not (tests and reply.died_in in (request.tests or ())):
                return

    def _run(
        self, label: str, tests: dict[str, str], folder: Path, choices: Mapping[str, Choices]
    ) -> tuple[Request, Reply]:
        request = Request(version=VERSION, tests=tests, own_processes=self.own_processes(), choices=dict(choices))

        def line(done: int, test: str | None) -> str:
            where = f"at {test}" if test else f"starting with {next(iter(tests), 'no test')}"
            return f"gpuperf: {label} in a fresh process, {done}/{len(tests)} tests done, {where}"

        self.tell(line(0, None), True)
        self.release_memory()
        return request, self.launcher.run(request, folder, lambda done, test: self.tell(line(done, test), False))
