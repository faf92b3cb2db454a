"""Further runs of a pytest run's benchmarks, each in a child.

A child runs the tests that this process runs, ordinary ones too and in the same order, so every run of a benchmark
follows whatever those tests leave behind.
"""

import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.gate.confirm import Confirmation, merge_runs
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import VERSION, GpuBusyError, Reply, Request
from pytest_gpuperf.measure.rank_launcher import RankLauncher
from pytest_gpuperf.records.benchmark import Benchmark, Origin, Run
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.store.downsample import downsampled

# Each child costs seconds of imports. After so many tests have had children, a child goes on to the tests still to
# come, so that confirming costs about one pass over the suite for each round, however many tests regress.
TESTS_WITH_OWN_CHILDREN = 3
PAUSE_S = 1.5  # lets a GPU cool a little
MOST_PAUSES = 8  # in a whole run, so that lasting interference does not cost a pause for every test

Tests = dict[str, str]
"""In order, each with its file."""
MeasureHere = Callable[[Choices], Run]
"""Measures the benchmark again in this process, with these choices for its autotuners."""


class RepeatError(GpuperfError):
    """Another process gave no run that can stand beside this one's."""


@dataclass
class Children:
    launcher: Launcher | RankLauncher
    folder: Path
    own_processes: Callable[[], int]
    release_memory: Callable[[], None]
    tell: Callable[[str, bool], None]
    """Given a line of progress, and whether it is a child's first."""
    started: Tests = field(default_factory=dict)
    """The tests that this process has begun, of which the last is running."""
    _replies: dict[object, list[tuple[Tests, Reply]]] = field(default_factory=lambda: defaultdict(list))
    _served: set[str] = field(default_factory=set)
    _pauses: int = 0

    def run_before_tests(self, runs: int, tests: Tests) -> None:
        """While this process has no fixtures, and holds none of the GPU's memory."""
        for number in range(2, runs + 1):
            self._run_all(label := f"run {number}", tests, {}, keep_fixtures=False)
            measured = [benchmark for _, reply in self._replies[label,] for benchmark in reply.benchmarks()]
            if measured and not any(benchmark.runs for benchmark in measured):
                return  # its kernels are only compiled, and once is enough for that

    def reply(self, label: str, to_come: Callable[[], Tests], choices: Mapping[str, Choices]) -> Reply:
        """A child's run of the running test. `to_come` gives the tests behind it that a child may go on to."""
        test, replies = next(reversed(self.started)), self._replies[label, *choices.items()]
        if not any(test in tests for tests, _ in replies):
            self._served.add(test)
            shared = len(self._served) > TESTS_WITH_OWN_CHILDREN and not choices
            self._run_all(label, self.started | (to_come() if shared else {}), choices, keep_fixtures=True)
        asked = [reply for tests, reply in replies if test in tests]
        return next((reply for reply in asked if reply.reached(test)), asked[-1])

    def after(self, count: int) -> Reply:
        """A child's run of the running test, after only the first `count` of the tests before it."""
        *before, running = self.started.items()
        return self._run(f"a run after {count} of the earlier tests", dict([*before[:count], running]), {}, True)

    @property
    def may_search(self) -> bool:
        """Whether the running test is among the first few that needed children, and has tests before it."""
        return len(self._served) <= TESTS_WITH_OWN_CHILDREN and len(self.started) > 1

    def pause(self, cause: str) -> None:
        if self._pauses < MOST_PAUSES:
            self._pauses += 1
            self.tell(f"gpuperf: pausing for {cause}", False)
            clock.sleep(PAUSE_S)

    def _run_all(self, label: str, tests: Tests, choices: Mapping[str, Choices], keep_fixtures: bool) -> None:
        """One child, and one more after each that dies in a test: the tests behind that one are not to blame."""
        replies = self._replies[label, *choices.items()]
        while True:
            fatal = {reply.died_in for _, reply in replies}
            tests = {test: file for test, file in tests.items() if test not in fatal}
            reply = self._run(label, tests, choices, keep_fixtures)
            replies.append((tests, reply))
            if reply.died_in not in list(tests)[:-1]:
                return

    def _run(self, label: str, tests: Tests, choices: Mapping[str, Choices], keep_fixtures: bool) -> Reply:
        request = Request(
            version=VERSION,
            tests=tests,
            own_processes=self.own_processes(),
            choices=dict(choices),
            keep_fixtures=keep_fixtures,
        )
        places = {test: place for place, test in enumerate(tests)}

        def line(test: str | None) -> str:
            where = f"at {test}" if test else f"starting with {next(iter(tests), 'no test')}"
            return f"gpuperf: {label} in a fresh process, {places.get(test or '', 0)}/{len(tests)} tests done, {where}"

        self.tell(line(None), True)
        self.release_memory()
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return self.launcher.run(request, folder, lambda done, test: self.tell(line(test), False))


@dataclass(frozen=True)
class Repeats:
    """Adds runs to a benchmark of the running test."""

    children: Children
    to_come: Callable[[], Tests]
    measure_here: MeasureHere

    def with_extra_runs(self, benchmark: Benchmark, total: int) -> Benchmark:
        for number in range(len(benchmark.runs) + 1, total + 1):
            benchmark = self._with_run(benchmark, "extra", self.children.reply(f"run {number}", self.to_come, {}), ())
        return benchmark

    def with_confirmation(self, benchmark: Benchmark, wanted: Confirmation) -> Benchmark:
        if wanted.interference:
            self.children.pause(wanted.interference)
        choices = {benchmark.id: wanted.choices} if wanted.choices else {}
        busy = benchmark.runs[-1].origin == "in place"
        reply = None if busy else self.children.reply(f"confirmation {wanted.number}", self.to_come, choices)
        return self._with_run(benchmark, "confirmation", reply, wanted.choices)

    def with_reference(self, reference: Benchmark, benchmark: Benchmark, number: int) -> Benchmark:
        """With one more run of it and of its reference, apart from the runs that a baseline is compared with."""
        relative = benchmark.relative
        assert relative
        busy = any(run.origin == "in place" for run in (*benchmark.runs, *relative.runs))
        reply = None if busy else self.children.reply(f"speed-up confirmation {number}", self.to_come, {})
        try:
            theirs = reply and merge_runs(reference, [reply.benchmark(reference.test, reference.id)], "confirmation")
        except GpuBusyError:
            theirs = reply = None
        except GpuperfError as error:
            raise RepeatError(f"{reference.id} could not be measured in another process: {error}") from None
        own = self._with_run(benchmark, "confirmation", reply, ())
        runs = relative.runs + downsampled(own).runs[-1:]
        reference_runs = relative.reference_runs + (downsampled(theirs).runs[-1:] if theirs else ())
        return replace(benchmark, relative=replace(relative, runs=runs, reference_runs=reference_runs))

    def slowed_by(self, benchmark: Benchmark, baseline_s: float) -> tuple[str, float] | None:
        """The earlier test without which the benchmark is nearer to its baseline, and its time alone."""
        if not self.children.may_search or benchmark.runs[-1].origin == "in place":
            return None

        def time_after_s(count: int) -> float:
            return self.children.after(count).benchmark(benchmark.test, benchmark.id).median_s

        *before, _ = self.children.started
        halfway_s = (baseline_s + benchmark.median_s) / 2
        with suppress(GpuperfError):  # it may need an earlier test to run at all
            if (alone_s := time_after_s(0)) < halfway_s:
                count = bisect_left(range(len(before)), True, 1, key=lambda count: time_after_s(count) >= halfway_s)
                # Noise can lead a search astray, so its last step has to repeat.
                return (before[count - 1], alone_s) if time_after_s(count - 1) < halfway_s else None
        return None

    def _with_run(self, benchmark: Benchmark, origin: Origin, reply: Reply | None, choices: Choices) -> Benchmark:
        """The child's run, or one made here if there is no child or it could not have the GPU."""
        try:
            with suppress(GpuBusyError):
                if reply:
                    return merge_runs(benchmark, [reply.benchmark(benchmark.test, benchmark.id)], origin)
            return merge_runs(benchmark, [replace(benchmark, runs=(self.measure_here(choices),))], "in place")
        except GpuperfError as error:
            raise RepeatError(f"{benchmark.id} could not be measured in another process: {error}") from None
