"""What a pytest process is: a plain run, the main process, an xdist worker or a child. `role` chooses once."""

import dataclasses
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from pytest_gpuperf import __version__, clock
from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.bench.child import ChildHooks
from pytest_gpuperf.bench.collection import CollectionRecorder
from pytest_gpuperf.bench.finish import COLLECTED, WORKER_ERROR, RunFinisher, check_outputs
from pytest_gpuperf.bench.items import ItemHooks
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.registry import NO_GPU_HINT, Backends
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.bench.workers import WorkerDeviceAssigner
from pytest_gpuperf.device import lock
from pytest_gpuperf.gate.confirm import confirm
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.kernels import compile_cache, frameworks
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import for_version_1
from pytest_gpuperf.measure.repeats import MeasureHere, RepeatRuns
from pytest_gpuperf.records.benchmark import Benchmark, Environment
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError, system_errors
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files, git
from pytest_gpuperf.store.format import Document
from pytest_gpuperf.store.storage import Baseline

_ROLE = pytest.StashKey["PlainRun"]()


def role(config: pytest.Config) -> "PlainRun":
    if _ROLE not in config.stash:
        config.stash[_ROLE] = _choose(config)
    return config.stash[_ROLE]


def _choose(config: pytest.Config) -> "PlainRun":
    if not flags.measuring(config):
        return PlainRun(config)
    if config.getoption("gpuperf_profile"):
        raise pytest.UsageError("gpuperf: --gpuperf-profile times nothing, so it cannot go with measuring or saving")
    if child := config.pluginmanager.get_plugin(flags.CHILD_PLUGIN):
        return ChildProcess(config, child)
    return XdistWorker(config) if hasattr(config, "workerinput") else MainProcess(config)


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

    def locate(self, tests: Path) -> None:
        self._options = self._options or read_options(self.config, tests)

    def settings(self, item: pytest.Item) -> Settings:
        self.locate(item.path.parent)
        settings = self.options.settings
        for marker in reversed(list(item.iter_markers("gpuperf"))):
            if marker.args:
                raise GpuperfError('the gpuperf marker takes keywords only, such as threshold="2%"')
            settings = settings.updated(marker.kwargs, "the gpuperf marker")
        return settings


class MeasuringProcess(PlainRun):
    """What the three roles that measure share. By itself it compares nothing and fails nothing."""

    gates = False
    inspects = True
    traces = False

    def __init__(self, config: pytest.Config, scratch: Path, progress: Progress, own_processes: int = 0) -> None:
        super().__init__(config, own_processes)
        self.progress = progress
        self._scratch = scratch
        self._collection = CollectionRecorder(config)
        self._selected_backends: list[Backend] = []
        config.pluginmanager.register(self._collection)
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
                self.locate(self._collection.folder())
                self._prepare(session)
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

    def device_lock(self, backend: Backend) -> AbstractContextManager[None]:
        """Keeps other measurements off the device."""
        gpu_id = backend.device().card
        return self._locked(lock.gpu_lock(gpu_id) if gpu_id else self._scratch / f"{backend.name}.lock")

    def choices(self, benchmark_id: str) -> Choices:
        """What the benchmark's autotuners are to pick."""
        return ()

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        """The result of a benchmark that this process has measured once, or only compiled."""
        unjudged = Judgement(metric="time", verdict=Verdict.NEW)
        return Result(id=benchmark.id, target=benchmark.target, judgements=(unjudged,), benchmark=benchmark)

    def failure(self, result: Result) -> str:
        return failure_message(result, None, None)

    def finished(self, test: str) -> None:
        """After the test's teardown."""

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

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        raise pytest.UsageError(f"gpuperf: {reason}") from None

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        try:
            with lock.exclusive(path, lambda: self.progress.tell("gpuperf: waiting for another measurement", False)):
                yield
        finally:
            self.progress.clear()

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


class ChildProcess(MeasuringProcess):
    """Measures what its parent asks for. It has no baseline and no gate."""

    def __init__(self, config: pytest.Config, hooks: ChildHooks) -> None:
        super().__init__(config, hooks.folder, Progress(wanted=False), hooks.request.own_processes)
        self._hooks = hooks
        self.inspects = not hooks.request.parent_holds_lock  # such a parent has the footprint already

    def device_lock(self, backend: Backend) -> AbstractContextManager[None]:
        return nullcontext() if self._hooks.request.parent_holds_lock else super().device_lock(backend)

    def choices(self, benchmark_id: str) -> Choices:
        return self._hooks.request.choices.get(benchmark_id, ())

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        return super().judge(item, for_version_1(benchmark) if self._hooks.request.version == 1 else benchmark, None)

    def _prepare(self, session: pytest.Session) -> None:
        self._hooks.select(session, self._collection.items, self.options.project)
        super()._prepare(session)


class GatingProcess(MeasuringProcess):
    """Compares each benchmark with the baseline within its test, and starts children for more runs."""

    gates = True
    _repeats: RepeatRuns

    def __init__(self, config: pytest.Config, scratch: Path, live: bool, own_processes: int = 0) -> None:
        shown = config.getoption("verbose", 0) >= 0
        super().__init__(config, scratch, Progress(shown and live, self._log if shown else None), own_processes)
        self._siblings = own_processes
        self._launcher = Launcher(
            args=tuple(map(str, config.invocation_params.args)),
            cwd=config.invocation_params.dir,
            environment=dict(os.environ),  # as it is before tests can change it
            cwd_on_path=sys.path[0] in ("", str(config.invocation_params.dir)),
            has_cache=not config.pluginmanager.is_blocked("cacheprovider"),
        )

    @cached_property
    def compared(self) -> Baseline | None:
        options = self.options
        return options.storage.resolve(options.compare, options.repository) if options.compare else None

    @cached_property
    def baseline(self) -> Document | None:
        return self.compared.document if self.compared else self.options.storage.load(self.options.baseline)

    @cached_property
    def gate(self) -> Gate:
        """A plain save shows the change from what it replaces, and fails nothing."""
        fail_on = self.options.fail_on if self.options.gating else frozenset()
        return Gate(self.baseline.benchmarks if self.baseline else (), fail_on)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        broken = session.testsfailed and not self.config.getoption("continue_on_collection_errors")
        timing = [backend for backend in self._selected_backends if backend.launches]
        if timing and session.items and self.options.runs > 1 and not broken:
            with self.device_lock(timing[0]):
                self._repeats.run_before_tests(self.options.runs)
        return (yield)

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        if measure_here is None:
            result = self.gate.judge(benchmark)
        else:
            repeats = self._repeats.of(benchmark.test, item.path, measure_here)
            benchmark = repeats.with_extra_runs(benchmark, self.options.runs)
            result = self.gate.explain(confirm(self.gate, benchmark, repeats.with_confirmation))
        if (verdict := item.ihook.pytest_gpuperf_verdict(item=item, result=result)) in (None, result.verdict):
            return result
        if verdict not in set(Verdict):
            raise GpuperfError(f"pytest_gpuperf_verdict returned {verdict!r}; verdicts are {', '.join(Verdict)}")
        return self.gate.overrule(result, Verdict(verdict))

    def failure(self, result: Result) -> str:
        assert result.benchmark
        only_compared = self.options.compare not in (None, self.options.save)
        return failure_message(result, self.gate.entry_for(result.benchmark), self.options.baseline, only_compared)

    def finished(self, test: str) -> None:
        self._repeats.finished(test)

    def _prepare(self, session: pytest.Session) -> None:
        super()._prepare(session)
        options = self.options
        self.traces = options.trace is not None
        _ = self.gate
        check_outputs(options)
        selected = filter(flags.is_benchmark, session.items)
        self._repeats = RepeatRuns(
            dataclasses.replace(self._launcher, timeout_s=options.child_timeout_s),
            self._children_folder(),
            {ids.test_key(options.project, item): str(item.path) for item in selected},
            lambda: self._siblings + any(backend.occupied() for backend in self.backends.opened()),
            self._release_memory,
            self.progress.tell,
        )
        collected = self._collection.collected(options.project, len(session.items))
        # In a file, which outlasts a worker that crashes.
        files.write_atomically(self._scratch / COLLECTED, msgspec.json.encode(collected), durable=False)

    def _children_folder(self) -> Path:
        return self._scratch

    def _release_memory(self) -> None:
        for backend in self.backends.opened():
            backend.release_memory()

    def _log(self, line: str) -> None:
        capture = self.config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            self._write_line(line)

    def _write_line(self, line: str) -> None:
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(line)
            reporter.flush()


class MainProcess(GatingProcess):
    """Also gathers every result, its own or its workers', and finishes the run."""

    def __init__(self, config: pytest.Config) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="gpuperf-"))
        config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
        super().__init__(config, scratch, live=True)
        config.pluginmanager.register(RunFinisher(self, scratch))
        config.pluginmanager.register(WorkerDeviceAssigner(config, str(scratch)))


class XdistWorker(GatingProcess):
    def __init__(self, config: pytest.Config) -> None:
        self._input = config.workerinput  # type: ignore[attr-defined]
        super().__init__(config, Path(self._input["gpuperf_scratch"]), False, self._input["gpuperf_siblings"])

    def _children_folder(self) -> Path:
        """Shared with the workers on the same GPU."""
        folder = self._scratch / f"gpu-{self._input['gpuperf_gpu']}"
        folder.mkdir(exist_ok=True)
        return folder

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        """A worker cannot end the run. It runs nothing, and the main process reports its error once."""
        files.write_atomically(self._scratch / WORKER_ERROR, reason.encode())
        session.items.clear()

    def _write_line(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)  # xdist discards a worker's standard output
