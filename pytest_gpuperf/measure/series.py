"""The runs of one suite, each in a fresh process. A gate, a save, `ab`, `noise` and `refresh` all measure here."""

import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_gpuperf.gate import comparability
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import Outcome, Reply, Request, Stop
from pytest_gpuperf.measure.rank_launcher import RankLauncher
from pytest_gpuperf.measure.selection import CollectedTests, RunSelection
from pytest_gpuperf.records.benchmark import Benchmark, Key, Origin
from pytest_gpuperf.records.credentials import without_credentials
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Choices
from pytest_gpuperf.records.result import Absence, AbsenceKind, Document, Result
from pytest_gpuperf.store import files

_ABSENCES: dict[str, tuple[AbsenceKind, str]] = {
    "checked": ("not reached", "it was not reached, since its test ends at a kernel that is compiled and not launched"),
    "skipped": ("skipped", "its test was skipped: {}"),
    "out of memory": ("out of memory", "it ran out of memory"),
    "xfailed": ("skipped", "its test failed, as its xfail expects: {}"),
    "failed": ("failed", "its test failed: {}"),
}


@dataclass
class Share:
    """The tests of one GPU, in the order of every run. With None, the first process selects them."""

    launcher: Launcher | RankLauncher
    tests: Sequence[str] | None = None
    own_processes: int = 0


@dataclass
class Series:
    shares: Sequence[Share]
    request: Request
    scratch: Path
    tell: Callable[[str, bool], None]
    """Given a line of progress, and whether it is a process's first."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    """From each test's first process. Its benchmarks gain the runs of the later ones."""
    replies: list[Reply] = field(default_factory=list)
    stop: Stop | None = None
    """Why some tests have no outcome, or no further run is to be made."""
    _fatal: set[str] = field(default_factory=set)

    @property
    def interrupted(self) -> bool:
        return self.stop is not None and self.stop.kind == "interrupt"

    @property
    def overrules(self) -> bool:
        """Whether the suite implements `pytest_gpuperf_verdict`."""
        return any(reply.ready and reply.ready.overrules for reply in self.replies)

    def expect(self, entries: Sequence[Benchmark]) -> None:
        """Tell the processes what their benchmarks will be compared with."""
        file = self.scratch / "entries.json"
        files.write_atomically(file, msgspec.json.encode(entries), durable=False)
        self.request = replace(self.request, baseline=str(file))

    def first_run(self, label: str) -> None:
        found = self._run(label, self.request, None)
        self.outcomes = {test: found[test] for share in self.shares for test in share.tests or () if test in found}
        # A wrapper keeps what it learns of the GPU, so each architecture of a dry run needs a process of its own.
        ready = next((reply.ready for reply in self.replies if reply.ready), None)
        if ready is None:
            return
        for architecture in ready.architectures[1:]:
            tests = {test for test, each in self.outcomes.items() if _may_run_dry(each, "compile" in ready.models)}
            request = replace(self.request, architecture=architecture, list_libraries=False)
            for test, later in self._run(f"{label} for {architecture}", request, () if self.stop else tests).items():
                self.outcomes[test] = _with_dry_runs(self.outcomes[test], later)

    def another_run(self, label: str, origin: Origin = "extra", wanted: Mapping[Key, Choices] | None = None) -> None:
        """Add a run to the `wanted` benchmarks, by default to all. They all share one process on each GPU."""
        if wanted is None:
            wanted = dict.fromkeys((benchmark.key for benchmark in self.repeatable()), ())
        tests = {benchmark.test for benchmark in self.repeatable() if benchmark.key in wanted}
        choices = {name: picks for (_, name), picks in wanted.items() if picks}
        request = replace(self.request, first=False, most_failures=0, list_libraries=False, choices=choices)
        for test, later in self._run(label, request, tests).items():
            self.outcomes[test] = _joined(self.outcomes[test], later, wanted, origin)

    def ask_hook(self, results: Sequence[Result]) -> None:
        """Store what `pytest_gpuperf_verdict` makes of the results, for a parent that has no tests of its own."""
        tests = {result.benchmark.test for result in results if result.benchmark}
        for test, asked in self._run("the verdict hook", replace(self.request, judged=tuple(results)), tests).items():
            outcome = replace(self.outcomes[test], benchmarks=asked.benchmarks or self.outcomes[test].benchmarks)
            self.outcomes[test] = failing(outcome, asked.error) if asked.error else outcome

    def repeatable(self) -> list[Benchmark]:
        """The timed benchmarks that another process could measure again."""
        sound = (outcome for outcome in self.outcomes.values() if outcome.status != "failed")
        return [benchmark for outcome in sound for benchmark in outcome.benchmarks if benchmark.runs]

    def document(self) -> Document:
        """All that was measured, with no verdicts yet."""
        outcomes, benchmarks = self.outcomes.values(), []
        for outcome in outcomes:
            failed = outcome.status in ("failed", "xfailed")
            benchmarks += [replace(benchmark, test_failed=failed) for benchmark in outcome.benchmarks]
        uses = Counter(benchmark.key for benchmark in benchmarks)
        shared = {name: count for (_, name), count in uses.items() if count > 1}
        errors = [
            f"{n} tests use the id {name}, so none of them counts. Give each its own" for name, n in shared.items()
        ]
        if self.interrupted or any(test not in self.outcomes for share in self.shares for test in share.tests or ()):
            errors.append("pytest stopped early, so these results are incomplete. Its output says why")
        return Document(
            kind="results",
            benchmarks=tuple(benchmark for benchmark in benchmarks if uses[benchmark.key] == 1),
            absences=tuple(absence for outcome in outcomes for absence in _absences(outcome)),
            failed_tests={each.test: _first_line(each.message) for each in outcomes if each.status == "failed"},
            errors=tuple(errors),
        )

    def selection(self, collected: CollectedTests, stored: Collection[Key]) -> RunSelection:
        models = {name: model for reply in self.replies if reply.ready for name, model in reply.ready.models.items()}
        return RunSelection(collected, self.document(), self.outcomes, models, stored)

    def _run(self, label: str, request: Request, wanted: Collection[str] | None) -> dict[str, Outcome]:
        with ThreadPoolExecutor(len(self.shares)) as pool:
            # Ranks must meet on the main thread.
            each = pool.map if len(self.shares) > 1 else map
            found = each(partial(self._run_share, label, request, wanted), self.shares)
            return {test: outcome for outcomes in found for test, outcome in outcomes.items()}

    def _run_share(
        self, label: str, request: Request, wanted: Collection[str] | None, share: Share
    ) -> dict[str, Outcome]:
        """Run the wanted tests in one process, and in another after each test that ends its process."""
        found: dict[str, Outcome] = {}
        while True:
            if share.tests is not None:
                left = [test for test in share.tests if test not in found and test not in self._fatal]
                left = left if wanted is None else [test for test in left if test in wanted]
                if not left:
                    return found
                plan = [test for test in share.tests[: share.tests.index(left[-1]) + 1] if test not in self._fatal]
                request = replace(request, tests=tuple(plan), untimed=frozenset(plan) - frozenset(left))
            reply = self._start(label, replace(request, own_processes=share.own_processes), share)
            if share.tests is None:
                share.tests = left = list(reply.ready.tests if reply.ready else ())
            found |= {test: reply.outcomes[test] for test in left if test in reply.outcomes}
            if reply.stop and (reply.stop.kind == "interrupt" or (reply.stop.kind == "exit" and wanted is None)):
                self.stop = self.stop if self.interrupted else reply.stop
                return found
            if culprit := _culprit(reply):
                self._fatal.add(culprit.test)
                if wanted is None and culprit.test not in left:  # it has its first outcome, and was only called
                    culprit = _joined(found[culprit.test], culprit, (), "extra")
                found[culprit.test] = culprit
                continue
            return found | {test: _unreached(test, reply, share) for test in left if test not in found}

    def _start(self, label: str, request: Request, share: Share) -> Reply:
        def watch(reply: Reply) -> None:
            if reply.ready and reply.status:
                done = f"{len(reply.outcomes)}/{len(reply.ready.tests)} tests done"
                where = ", ".join(filter(None, (done, f"at {reply.status.test}", reply.status.detail)))
                self.tell(f"gpuperf: {label}, {where}", False)

        self.tell(f"gpuperf: {label} starts in a fresh process", True)
        reply = share.launcher.run(request, Path(tempfile.mkdtemp(dir=self.scratch)), watch)
        if reply.stop and reply.stop.kind == "refusal" and not self.replies:
            raise GpuperfError(reply.stop.reason)
        self.replies.append(reply)
        return reply


def failing(outcome: Outcome, error: str) -> Outcome:
    """The outcome of a test that fails for something outside its own reports."""
    return replace(outcome, status="failed", message=error, error=error)


def _culprit(reply: Reply) -> Outcome | None:
    """The failure of the test that crashed, hung or left the GPU unusable, if one did."""
    if reply.status is None:
        return None
    test = reply.status.test
    if test not in reply.outcomes:
        return failing(Outcome(test=test), f"its process ended before the test did:\n{reply.log_tail}")
    return reply.outcomes[test] if reply.stop and reply.stop.kind == "fault" else None


def _unreached(test: str, reply: Reply, share: Share) -> Outcome:
    if reply.ready and test not in reply.ready.tests and not reply.ready.collected.broken_files:
        error = "the measuring process did not find this test. Are its parameters or its id made at random?"
    else:
        error = f"the measuring process did not get as far as this test:\n{reply.log_tail}"
    if share.own_processes:
        error += "\nImporting the tests puts something on the GPU, so that needs room for two processes. Use a fixture"
    return failing(Outcome(test=test), error)


def _may_run_dry(outcome: Outcome, compiling: bool) -> bool:
    """A test that was skipped may be one for another architecture."""
    dry = any(benchmark.footprint.dry_run for benchmark in outcome.benchmarks)
    return outcome.status != "failed" and (dry or (compiling and outcome.status == "skipped"))


def _with_dry_runs(first: Outcome, later: Outcome) -> Outcome:
    """Join a test's outcomes for two architectures. The one that pytest reports is a failure, or else not a skip."""
    known = {benchmark.key for benchmark in first.benchmarks}
    benchmarks = (*first.benchmarks, *(each for each in later.benchmarks if each.key not in known))
    shown, other = (later, first) if later.status == "failed" or first.status == "skipped" else (first, later)
    skips = tuple(_absences(other)) if other.status == "skipped" != shown.status else ()
    return replace(shown, benchmarks=benchmarks, absences=(*shown.absences, *skips))


def _joined(first: Outcome, later: Outcome, wanted: Collection[Key], origin: Origin) -> Outcome:
    """The test's outcome with the runs of a later process. It fails if those cannot stand beside its own."""
    if later.status == "failed":
        cause = later.error or f"the test failed there: {later.message}"
        return failing(first, f"{first.test} could not be measured in another process: {cause}")
    again, benchmarks = {benchmark.id: benchmark for benchmark in later.benchmarks if benchmark.runs}, []
    for benchmark in first.benchmarks:
        if benchmark.key in wanted:
            if flaw := _flaw(benchmark, again.get(benchmark.id), later):
                return failing(first, f"{benchmark.id} could not be measured in another process: {flaw}")
            benchmark = replace(benchmark, runs=(*benchmark.runs, replace(again[benchmark.id].runs[0], origin=origin)))
        benchmarks.append(benchmark)
    return replace(first, benchmarks=tuple(benchmarks))


def _flaw(benchmark: Benchmark, again: Benchmark | None, later: Outcome) -> str | None:
    if again is None:
        absence = next(_absences(later), None)
        return absence.reason if absence else "the test did not make this measurement there"
    found = comparability.changes({"device": benchmark.target}, {"device": again.target})
    found += comparability.mismatches(benchmark, again)
    return f"it differs from one process to the next: {'; '.join(found)}" if found else None


def _absences(outcome: Outcome) -> Iterator[Absence]:
    """Why the test may not have measured all that it once did, or all that its table of speed-ups has room for."""
    yield from outcome.absences
    if any(each.measurement is None for each in outcome.absences):  # it was skipped for another architecture
        return
    if outcome.status != "passed" or (outcome.relative and not outcome.benchmarks):
        kind, reason = _ABSENCES.get(outcome.status, ("gone", "its test timed nothing"))
        yield Absence(
            test=outcome.test,
            kind=kind,
            reason=reason.format(_first_line(outcome.message)),
            relative=outcome.relative,
            policy=outcome.policy,
        )


def _first_line(text: str) -> str:
    return without_credentials(text.strip().partition("\n")[0])
