"""What every role has: a plain run's backends and settings, and what the roles that measure add to them."""

import platform
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_gpuperf import __version__, clock
from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.collection import CollectionRecorder
from pytest_gpuperf.bench.items import ItemHooks
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.registry import NO_GPU_HINT, Backends
from pytest_gpuperf.bench.rivals import RivalHooks
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.device import lock
from pytest_gpuperf.kernels import compile_cache, frameworks
from pytest_gpuperf.measure.repeats import MeasureHere
from pytest_gpuperf.records.benchmark import Benchmark, Environment
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError, system_errors
from pytest_gpuperf.records.result import Judgement, Outcome, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import git


class PlainRun:
    """Runs each benchmark once, untimed."""

    def __init__(self, config: pytest.Config, own_processes: int = 0) -> None:
        """`own_processes` counts the other processes of this run that are on the GPU, and are no neighbours."""
        compile_cache.track_headers()
        self.config = config
        self.backends = Backends(config, lambda: self.options, own_processes)
        self.items = ItemHooks(self)
        self._options: Options | None = None
        for plugin in (self, self.items, self.backends):
            config.pluginmanager.register(plugin)

    @property
    def measuring(self) -> "MeasuringProcess | None":
        return None

    @property
    def options(self) -> Options:
        """Known once the tests are collected, since the project is found from their files."""
        assert self._options
        return self._options

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        idle = [flags.flag(name) for name in flags.ONLY_WHEN_MEASURING if self.config.getoption(f"gpuperf_{name}")]
        if not self.measuring and (typed := [flag for flag in idle if flags.typed(self.config, flag)]):
            terminalreporter.line(f"gpuperf: nothing was measured, since {typed[0]} needs --gpuperf", yellow=True)

    def locate(self, tests: Path) -> None:
        self._options = self._options or read_options(self.config, tests)

    def stored_dry_runs(self, benchmark_id: str) -> list[str]:
        """The architectures for which the baseline has the benchmark's Triton kernels."""
        return []

    def settings(self, item: pytest.Item) -> Settings:
        self.locate(item.path.parent)
        settings = self.options.settings
        for marker in reversed(list(item.iter_markers("gpuperf"))):
            if marker.args:
                raise GpuperfError('the gpuperf marker takes keywords only, such as threshold="2%"')
            settings = settings.updated(marker.kwargs, "the gpuperf marker")
        return settings


class MeasuringProcess(PlainRun):
    """What the roles that measure share. By itself it compares nothing and fails nothing."""

    gates = False
    inspects = True
    traces = False

    def __init__(self, config: pytest.Config, scratch: Path, progress: Progress, own_processes: int = 0) -> None:
        super().__init__(config, own_processes)
        self.progress = progress
        self._scratch = scratch
        self._siblings = own_processes
        self._collection = CollectionRecorder(config)
        self._selected_backends: list[Backend] = []
        self._references: dict[str, Outcome] = {}
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(RivalHooks())
        config.add_cleanup(progress.close)

    @property
    def measuring(self) -> "MeasuringProcess":
        return self

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Checks all that can be checked before the first test."""
        if any(self.config.getoption(name, False) for name in ("collectonly", "setuponly", "showfixtures")):
            return
        try:
            with system_errors():
                self._check(session)
        except GpuperfError as error:
            self._refuse(
                session, f"{error}. {NO_GPU_HINT}" if isinstance(error, BackendUnavailableError) else str(error)
            )

    def environment(self, backend: Backend) -> Environment:
        device, shared = backend.device(), self._shared_environment
        return replace(
            shared,
            measured_at=datetime.fromtimestamp(clock.epoch_s(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            card=device.card,
            peak_bytes_per_s=device.peak_bytes_per_s,
            versions=shared.versions | device.versions | frameworks.versions(),
        )

    @contextmanager
    def device_lock(self, backend: Backend) -> Iterator[None]:
        """Keeps other measurements off the device."""
        gpu_id = backend.device().card
        try:
            with self._locked(lock.gpu_lock(gpu_id) if gpu_id else self._scratch / f"{backend.name}.lock"):
                yield
        finally:
            self.progress.clear()

    def choices(self, benchmark_id: str) -> Choices:
        """What the benchmark's autotuners are to pick."""
        return ()

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        """The result of a benchmark that this process has measured once, or only compiled."""
        unjudged = Judgement(metric="time", verdict=Verdict.NEW)
        return Result(id=benchmark.id, target=benchmark.target, judgements=(unjudged,), benchmark=benchmark)

    def judge_speedup(
        self, item: pytest.Item, result: Result, own: Outcome, measure_here: MeasureHere | None
    ) -> Result:
        """At a test's end, with the verdict on its required speed-up. `own` is what the test has measured."""
        return result

    def keep_reference(self, outcome: Outcome) -> None:
        """Told of each test that later tests are relative to."""
        self._references[outcome.test] = outcome

    def failure(self, result: Result) -> str:
        return failure_message(result, None, None)

    def match_renamed(self, results: Sequence[Result], whole_test: bool) -> Collection[str]:
        """At a test's end: the ids of its new benchmarks that are now to be compared with entries that are gone."""
        return ()

    def share(self, call: pytest.CallInfo[None], report: pytest.TestReport, by_verdict: bool) -> bool:
        """After each phase of a test. True if the report was changed to say how the phase ended on other ranks."""
        return False

    def _check(self, session: pytest.Session) -> None:
        self.locate(self._collection.folder())
        self._prepare(session)

    def _prepare(self, session: pytest.Session) -> None:
        names = []
        for item in filter(flags.is_benchmark, session.items):
            with suppress(GpuperfError):  # a bad marker fails its own test
                names.append(self.settings(item).backend)
        self._selected_backends = [
            self.backends.get(name) for name in dict.fromkeys(names or [self.options.settings.backend])
        ]
        if self.options.architectures:
            self.backends.compiler()  # an unknown one is told once, not by every test

    def _before_tests(self, further_runs: Callable[[], None]) -> None:
        if self.options.runs > 1 and (timing := [backend for backend in self._selected_backends if backend.launches]):
            with self.device_lock(timing[0]):
                further_runs()

    def _own_processes(self) -> int:
        """This run's processes that are on the GPU while a child measures."""
        return self._siblings + any(backend.occupied() for backend in self.backends.opened())

    def _release_memory(self) -> None:
        for backend in self.backends.opened():
            backend.release_memory()

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        raise pytest.UsageError(f"gpuperf: {reason}") from None

    def _locked(self, path: Path) -> AbstractContextManager[None]:
        return lock.exclusive(path, self._tell_of_waiting)

    def _tell_of_waiting(self) -> None:
        self.progress.tell("gpuperf: waiting for another measurement", False)

    @cached_property
    def _shared_environment(self) -> Environment:
        commit, dirty = git.commit(self.options.repository, self.options.storage.folder)
        given = self.config.hook.pytest_gpuperf_metadata(config=self.config)
        return Environment(
            measured_at="",
            commit=commit,
            dirty=dirty,
            versions={"pytest-gpuperf": __version__, "numpy": np.__version__, "python": platform.python_version()},
            metadata={str(name): str(value) for facts in given for name, value in facts.items()},
        )
