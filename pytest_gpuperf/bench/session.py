"""Prepares a process that measures: checks all that can be checked before the first test, then runs the passes."""

import os
import sys
from collections.abc import Generator
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
import pytest

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.bench.child import Child
from pytest_gpuperf.bench.collection import CensusTaker
from pytest_gpuperf.bench.items import Runner
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.bench.outputs import check_outputs
from pytest_gpuperf.bench.referee import Referee
from pytest_gpuperf.bench.registry import WAY_OUT
from pytest_gpuperf.bench.workers import sibling_workers
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.repeats import Passes
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files, git
from pytest_gpuperf.store.format import Document

CENSUS, WORKER_ERROR = "census.json", "error.txt"


class Session:
    def __init__(self, config: pytest.Config, runner: Runner, scratch: Path, child: Child | None) -> None:
        self._config = config
        self._runner = runner
        self._scratch = scratch
        self._child = child
        self._backends: list[Backend] = []
        self._environment = dict(os.environ)  # as it is before tests can change it
        self._cwd_on_path = sys.path[0] in ("", str(config.invocation_params.dir))
        self._taker = CensusTaker(config)
        shown = config.getoption("verbose", 0) >= 0 and child is None
        self._progress = Progress(shown and not hasattr(config, "workerinput"), self._log if shown else None)
        config.pluginmanager.register(self._taker)
        config.add_cleanup(self._progress.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(self._config.getoption(name, False) for name in ("collectonly", "setuponly", "showfixtures")):
            return
        # A worker cannot end the run. It runs nothing, and the controller reports its error once.
        worker = hasattr(self._config, "workerinput")
        try:
            self._prepare(session)
        except GpuperfError as error:
            message = f"gpuperf: {error}" + (f". {WAY_OUT}" if isinstance(error, BackendUnavailableError) else "")
            if not worker:
                raise pytest.UsageError(message) from None
            files.write_atomically(self._scratch / WORKER_ERROR, message.encode())
            session.items.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        referee = self._runner.referee
        broken = session.testsfailed and not self._config.getoption("continue_on_collection_errors")
        timing = [backend for backend in self._backends if backend.name != "compile"]
        if referee and referee.passes and self._runner.options.runs > 1 and timing and not broken:
            with referee.card(timing[0]):
                referee.passes.measure_ahead(self._runner.options.runs)
        return (yield)

    def _prepare(self, session: pytest.Session) -> None:
        runner = self._runner
        runner.locate(self._taker.folder())
        options = runner.options
        if self._child:
            self._child.select(session, self._taker.items, options.project)
        selected = [item for item in session.items if flags.is_benchmark(item)]
        self._backends = [runner.backends.get(name) for name in self._backend_names(selected)]
        if options.architectures:
            runner.backends.get("compile")  # an unknown one is told once, not by every test
        if self._child:
            locks = None if self._child.request.borrows_card else self._scratch
            gate, choices = Gate((), frozenset()), self._child.request.choices
            runner.referee = Referee(self._config, options, gate, None, self._progress, locks, choices)
            return
        gate = gate_for(options, load_baseline(options))
        if options.save:
            options.storage.check_writable(options.save)
        if options.append:
            commit, dirty = git.commit(options.repository, options.storage.folder)
            if dirty or not commit:
                state = "has uncommitted changes" if commit else "is not a git checkout"
                raise GpuperfError(f"--gpuperf-append records a commit, and {options.repository} {state}")
        check_outputs(options)
        pending = {ids.test_key(options.project, item): str(item.path) for item in selected}
        # Workers share their passes only with those on the same card.
        shared = self._scratch / f"card-{getattr(self._config, 'workerinput', {}).get('gpuperf_card', 0)}"
        shared.mkdir(exist_ok=True)
        passes = Passes(self._launcher(options), shared, pending, self._relatives, self._release, self._progress.tell)
        runner.referee = Referee(self._config, options, gate, passes, self._progress, self._scratch, {})
        census = self._taker.census(options.project, len(session.items))
        # In a file, which outlasts a worker that crashes.
        files.write_atomically(self._scratch / CENSUS, msgspec.json.encode(census), durable=False)

    def _backend_names(self, items: list[pytest.Item]) -> list[str]:
        names = []
        for item in items:
            with suppress(GpuperfError):  # a bad marker fails its own test
                names.append(self._runner.settings(item).backend)
        return list(dict.fromkeys(names)) or [self._runner.options.settings.backend]

    def _launcher(self, options: Options) -> Launcher:
        return Launcher(
            args=tuple(map(str, self._config.invocation_params.args)),
            cwd=self._config.invocation_params.dir,
            environment=self._environment,
            cwd_on_path=self._cwd_on_path,
            has_cache=self._config.pluginmanager.has_plugin("cacheprovider"),
            timeout_s=options.child_timeout_s,
        )

    def _release(self) -> None:
        for backend in self._runner.backends.opened():
            backend.release_memory()

    def _log(self, line: str) -> None:
        plugin = self._config.pluginmanager.get_plugin
        capture, reporter = plugin("capturemanager"), plugin("terminalreporter")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            if hasattr(self._config, "workerinput"):  # xdist discards a worker's standard output
                print(line, file=sys.stderr, flush=True)
            elif reporter:
                reporter.write_line(line)
                reporter.flush()

    def _relatives(self) -> int:
        return sibling_workers(self._config) + any(backend.occupied() for backend in self._runner.backends.opened())


def load_baseline(options: Options) -> Document | None:
    storage = options.storage
    return storage.require(options.compare, options.repository) if options.compare else storage.load(options.baseline)


def gate_for(options: Options, baseline: Document | None) -> Gate:
    """A plain save shows the change from what it replaces, and fails nothing."""
    return Gate(baseline.benchmarks if baseline else (), options.fail_on if options.gating else frozenset())
