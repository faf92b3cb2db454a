"""The role of the user's process: have the benchmarks measured and judged, then run its own loop and report them."""

import pickle
import shutil
import sys
import tempfile
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import pytest
from filelock import FileLock

from pytest_gpuperf.bench import children, flags, ids, rank_hooks, replay, rivals
from pytest_gpuperf.bench.collection import CollectionRecorder
from pytest_gpuperf.bench.context import Backends
from pytest_gpuperf.bench.finish import RunFinisher, check_outputs
from pytest_gpuperf.bench.judging import Judged, measure_and_judge
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.measure.protocol import Outcome, Stop
from pytest_gpuperf.measure.rank_launcher import TASK, TOPIC, RankLauncher
from pytest_gpuperf.measure.series import failing
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files

_JUDGED = "judged.pickle"
_UNANNOUNCED = pytest.StashKey[bool]()
_MARK_IT = (
    "gpuperf: this test asked for gpu_bench only as it ran, so it was not measured. "
    "Mark it with @pytest.mark.gpuperf, or name gpu_bench among its arguments"
)


class Reporting:
    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("gpuperf_profile"):
            raise pytest.UsageError(
                "gpuperf: --gpuperf-profile times nothing, so it cannot go with measuring or saving"
            )
        self._config = config
        self._worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self._scratch = Path(self._worker["gpuperf_scratch"]) if self._worker else _scratch(config)
        self._launcher = children.own_launcher(config)
        self._ranks = rank_hooks.join(config)
        self._collection = CollectionRecorder(config)
        self._tests: dict[pytest.Item, str] = {}
        self._judged: Judged | str | None = None
        """Text is the reason why the run was refused."""
        for plugin in (self._collection, rivals.RivalHooks(), self):
            config.pluginmanager.register(plugin)
        if not self._worker and not (self._ranks and self._ranks.place.rank):
            config.pluginmanager.register(RunFinisher(config, self._shared_judgement))

    def fixture(self, item: pytest.Item) -> NoReturn:
        """Fail a test that reaches the fixture in this process, which measures nothing."""
        item.stash[_UNANNOUNCED] = True
        pytest.fail(_MARK_IT, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Neither an xfail nor a handler in the test may hide that failure."""
        report = yield
        if item.stash.get(_UNANNOUNCED, False):
            item.stash[_UNANNOUNCED] = False
            vars(report).pop("wasxfail", None)
            report.outcome, report.longrepr = "failed", _MARK_IT
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gpuperf_scratch"] = str(self._scratch)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Measure and judge every benchmark before this process sets up any fixture."""
        broken = session.testsfailed and not self._config.option.continue_on_collection_errors and not self._worker
        if broken or self._config.pluginmanager.has_plugin("dsession"):  # xdist's workers have the tests
            return (yield)
        try:
            prepare = partial(self._prepare, session)
            options = rank_hooks.agree_on_tests(self._ranks, session, prepare, self._tests)
        except GpuperfError as error:
            stop: Stop | None = Stop("refusal", str(error))
        else:
            stop = self._judge_once(session, options)
        if stop and stop.kind == "refusal" and not self._worker:
            if self._ranks and self._ranks.place.rank:  # rank 0 gives the reason
                raise pytest.UsageError
            raise pytest.UsageError(f"gpuperf: {stop.reason}")
        if stop and stop.kind == "refusal":  # a worker cannot end the run with a message
            self._share(stop.reason)
        if stop and stop.kind in ("refusal", "interrupt"):
            raise session.Interrupted("gpuperf stopped measuring")
        if not all(map(flags.is_benchmark, session.items)):  # they get the device that a plain run gives them
            Backends(self._config, lambda: options, 0).select_device()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Report a benchmark from its first measuring process. An ordinary test is left to pytest."""
        if not flags.is_benchmark(item):
            return None
        test, judged = self._tests[item], self._judged
        outcome, ruling, stop = Outcome(test=test), replay.Ruling(), None
        if isinstance(judged, Judged):
            outcome, ruling = judged.outcomes.get(test, outcome), judged.rulings.get(test, ruling)
            if test not in judged.outcomes and judged.stop:
                stop = judged.stop.reason, judged.stop.status
        if self._ranks:  # the others print nothing, and only have to count the same failures
            fails, stop = self._ranks.group.first(
                f"the report of {test}", (outcome.status == "failed" or bool(ruling.failures), stop)
            )
            if self._ranks.place.rank and fails:
                outcome = failing(outcome, "rank 0's report says why")
        if stop:
            pytest.exit(*stop)
        replay.replay(item, nextitem, outcome, ruling)
        return True

    def _prepare(self, session: pytest.Session) -> Options:
        with system_errors():
            options = read_options(self._config, self._collection.folder())
        self._tests |= {item: ids.test_key(options.project, item) for item in session.items}
        return options

    def _judge_once(self, session: pytest.Session, options: Options) -> Stop | None:
        """Of several processes that have collected the tests, one does the work: rank 0, or the first xdist worker."""
        self._launcher = replace(self._launcher, timeout_s=options.child_timeout_s)
        with self._launcher.interrupts, FileLock(self._scratch / "lock"):
            if ranks := self._ranks:
                starter = RankLauncher(self._launcher, ranks.group, ranks.place, ranks.timeout_s)
                work, tasks = (
                    partial(self._judge, session, options, starter),
                    {TASK: partial(starter.follow, self._scratch)},
                )
                return ranks.group.lead(TOPIC, work, Stop | None, tasks)
            return self._judge(session, options, None)

    def _judge(self, session: pytest.Session, options: Options, starter: RankLauncher | None) -> Stop | None:
        if self._shared_judgement() is None:
            try:
                with system_errors():
                    self._judged = self._measure(session, options, starter)
            except GpuperfError as error:
                return Stop("refusal", str(error))
            if self._worker:
                self._share(self._judged)
        if not isinstance(self._judged, Judged):
            return Stop("refusal", str(self._judged))
        return Stop("interrupt") if self._launcher.interrupts.count else self._judged.stop

    def _measure(self, session: pytest.Session, options: Options, starter: RankLauncher | None) -> Judged:
        config = self._config
        items = {self._tests[item]: item for item in session.items if flags.is_benchmark(item)}
        collected = self._collection.collected(options, session.items)
        children.check_plugins(config, items.values())
        check_outputs(options)
        shares = children.shares(config, options, self._launcher, items)
        if starter:
            shares[0].launcher = starter
        shown = config.getoption("verbose", 0) >= 0
        with Progress(shown and not self._worker, self._write_line if shown else None) as progress:
            return measure_and_judge(config, options, items, collected, shares, self._scratch, progress.tell)

    def _share(self, judged: Judged | str) -> None:
        files.write_atomically(self._scratch / _JUDGED, pickle.dumps(judged), durable=False)

    def _shared_judgement(self) -> Judged | str | None:
        """This process's own, or the one that an xdist worker has left."""
        if self._judged is None and (self._scratch / _JUDGED).exists():
            self._judged = pickle.loads((self._scratch / _JUDGED).read_bytes())
        return self._judged

    def _write_line(self, line: str) -> None:
        if self._worker:  # xdist discards a worker's standard output
            print(line, file=sys.stderr, flush=True)
        elif reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(line)
            reporter.flush()


def _scratch(config: pytest.Config) -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="gpuperf-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    return scratch
