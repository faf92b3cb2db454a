"""What a pytest process is: a plain run, the main process, an xdist worker, a rank or a child. `role` chooses once."""

import dataclasses
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.bench.child import ChildHooks
from pytest_gpuperf.bench.finish import COLLECTED, WORKER_ERROR, RunFinisher
from pytest_gpuperf.bench.gating import GatingProcess, own_launcher
from pytest_gpuperf.bench.measuring import MeasuringProcess, PlainRun
from pytest_gpuperf.bench.rank_hooks import RankHooks
from pytest_gpuperf.bench.shares import shares
from pytest_gpuperf.bench.workers import WorkerDeviceAssigner
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import for_version_1
from pytest_gpuperf.measure.rank_launcher import TASK, TOPIC, RankLauncher
from pytest_gpuperf.measure.repeats import Children, MeasureHere
from pytest_gpuperf.ranks import locks, rendezvous
from pytest_gpuperf.records.benchmark import Benchmark, Environment, Run
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.records.result import Outcome, Result
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files

_IN_PLACE = "measure in place"
_ROLE = pytest.StashKey[PlainRun]()


def role(config: pytest.Config) -> PlainRun:
    if _ROLE not in config.stash:
        config.stash[_ROLE] = _choose(config)
    return config.stash[_ROLE]


def _choose(config: pytest.Config) -> PlainRun:
    if not flags.measuring(config):
        return PlainRun(config)
    if config.getoption("gpuperf_profile"):
        raise pytest.UsageError("gpuperf: --gpuperf-profile times nothing, so it cannot go with measuring or saving")
    child = config.pluginmanager.get_plugin(flags.CHILD_PLUGIN)
    if place := config.stash.get(flags.PLACE, None):
        rank = ChildRank(config, child) if child else FollowingRank(config) if place.rank else LeadingRank(config)
        try:
            rank.hooks = RankHooks(config, place)
        except GpuperfError as error:
            raise pytest.UsageError(f"gpuperf: {error}") from None
        config.pluginmanager.register(rank.hooks)
        return rank
    if child:
        return ChildProcess(config, child)
    return XdistWorker(config) if hasattr(config, "workerinput") else MainProcess(config)


def _scratch(config: pytest.Config) -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="gpuperf-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    return scratch


class ChildProcess(MeasuringProcess):
    """Measures what its parent asks for. It has no baseline and no gate."""

    def __init__(self, config: pytest.Config, hooks: ChildHooks) -> None:
        super().__init__(config, hooks.folder, Progress(wanted=False), hooks.request.own_processes)
        self._hooks = hooks
        self.inspects = not hooks.request.parent_holds_lock  # such a parent has the footprint already

    @contextmanager
    def device_lock(self, backend: Backend) -> Iterator[None]:
        with nullcontext() if self._hooks.request.parent_holds_lock else super().device_lock(backend):
            yield

    def choices(self, benchmark_id: str) -> Choices:
        return self._hooks.request.choices.get(benchmark_id, ())

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        return super().judge(item, for_version_1(benchmark) if self._hooks.request.version == 1 else benchmark, None)

    def _prepare(self, session: pytest.Session) -> None:
        self._hooks.select(session, self._collection.items, self.options.project)
        super()._prepare(session)


class MainProcess(GatingProcess):
    """Also gathers every result, its own or its workers', and finishes the run."""

    def __init__(self, config: pytest.Config) -> None:
        scratch = _scratch(config)
        super().__init__(config, scratch, live=True)
        config.pluginmanager.register(RunFinisher(self, scratch))
        config.pluginmanager.register(WorkerDeviceAssigner(config, str(scratch)))


class XdistWorker(GatingProcess):
    def __init__(self, config: pytest.Config) -> None:
        self._input = config.workerinput  # type: ignore[attr-defined]
        super().__init__(config, Path(self._input["gpuperf_scratch"]), False, self._input["gpuperf_siblings"])

    def _share(self, first: pytest.Item) -> list[pytest.Item]:
        items = first.session.items
        numbers = shares(
            [item.nodeid for item in items], self._input["workercount"], self._input["gpuperf_dist"], self._scratch
        )
        start = items.index(first)
        return [item for item, number in zip(items[start:], numbers[start:], strict=True) if number == numbers[start]]

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        """A worker cannot end the run. It runs nothing, and the main process reports its error once."""
        files.write_atomically(self._scratch / WORKER_ERROR, reason.encode())
        session.items.clear()

    def _write_line(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)  # xdist discards a worker's standard output


class Rank(MeasuringProcess):
    """What every process that torchrun starts, and every child of one, adds to its role."""

    hooks: RankHooks

    def environment(self, backend: Backend) -> Environment:
        found = super().environment(backend)
        versions = found.versions | (rendezvous.versions() if backend.name == "cuda" else {})
        return replace(found, versions=versions, ranks=rendezvous.describe(self.hooks.place))

    def stored_dry_runs(self, benchmark_id: str) -> list[str]:
        return self.hooks.group.first("a call with no GPU", super().stored_dry_runs(benchmark_id))

    def share(self, call: pytest.CallInfo[None], report: pytest.TestReport, by_verdict: bool) -> bool:
        return self.hooks.share(call, report, by_verdict)

    def match_renamed(self, results: Sequence[Result], whole_test: bool) -> Collection[str]:
        """A test that was cut short on one rank may still be running on the others."""
        if not (whole_test and results):
            return ()
        return self.hooks.group.first("the end of the test's body", list(super().match_renamed(results, whole_test)))

    def _check(self, session: pytest.Session) -> None:
        def prepare() -> list[str]:
            with system_errors():
                super(Rank, self)._check(session)
            return [ids.test_key(self.options.project, item) for item in session.items]

        self.hooks.agree_on_tests(session, prepare)

    def _locked(self, path: Path) -> AbstractContextManager[None]:
        return locks.exclusive(self.hooks.group, path, self._tell_of_waiting)


class ChildRank(Rank, ChildProcess):
    """One of a fresh group."""


class LeadingRank(Rank, MainProcess):
    """Rank 0, which alone has the baseline. While it judges, the others do as it orders."""

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        work = partial(super().judge, item, benchmark, self._on_every_rank(measure_here))
        return self.hooks.group.lead(TOPIC, work, Result, {})

    def judge_speedup(
        self, item: pytest.Item, result: Result, own: Outcome, measure_here: MeasureHere | None
    ) -> Result:
        if own.status != "passed":  # the test was cut short, perhaps on this rank alone
            return super().judge_speedup(item, result, own, None)
        work = partial(super().judge_speedup, item, result, own, self._on_every_rank(measure_here))
        return self.hooks.group.lead(TOPIC, work, Result, {})

    def _on_every_rank(self, measure_here: MeasureHere | None) -> MeasureHere | None:
        def measure(choices: Choices) -> Run:
            assert measure_here
            self.hooks.group.order(TOPIC, _IN_PLACE, choices)
            return measure_here(choices)

        return measure_here and measure

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        (self._scratch / COLLECTED).unlink(missing_ok=True)  # so that there is no run to finish
        super()._refuse(session, reason)

    def _child_launcher(self, launcher: Launcher) -> RankLauncher:
        return RankLauncher(launcher, self.hooks.group, self.hooks.place, self.hooks.timeout_s)

    def _further_runs(self, children: Children) -> None:
        self.hooks.group.lead(TOPIC, partial(super()._further_runs, children), None, {})


class FollowingRank(Rank):
    """Any other rank. It prints nothing, and needs none of rank 0's files."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config, _scratch(config), Progress(wanted=False))
        self._launcher = own_launcher(config)
        self._started = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        if not self._started:
            self._started = True
            self._before_tests(lambda: self.hooks.group.lead(TOPIC, lambda: None, None, {TASK: self._run_child}))
        return (yield)

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        return self._follow(partial(super().judge, item, benchmark, None), measure_here)

    def judge_speedup(
        self, item: pytest.Item, result: Result, own: Outcome, measure_here: MeasureHere | None
    ) -> Result:
        return self._follow(lambda: result, measure_here) if own.status == "passed" else result

    def _follow(self, unjudged: Callable[[], Result], measure_here: MeasureHere | None) -> Result:
        """Rank 0's result. That rank fails the test, and this one then takes over its outcome."""

        def in_place(choices: object) -> None:
            assert measure_here
            measure_here(msgspec.convert(choices, Choices))

        result = self.hooks.group.lead(TOPIC, unjudged, Result, {TASK: self._run_child, _IN_PLACE: in_place})
        return replace(result, judgements=tuple(replace(each, fails=False) for each in result.judgements))

    def _run_child(self, order: object) -> None:
        self._release_memory()
        launcher = dataclasses.replace(self._launcher, timeout_s=self.options.child_timeout_s)
        starter = RankLauncher(launcher, self.hooks.group, self.hooks.place, self.hooks.timeout_s)
        starter.follow(order, self._scratch, self._own_processes())

    def _prepare(self, session: pytest.Session) -> None:
        super()._prepare(session)
        self.traces = self.options.trace is not None

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        pytest.exit(reason, pytest.ExitCode.USAGE_ERROR)
