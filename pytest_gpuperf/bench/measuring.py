"""The role of a child: run the benchmarks that the parent asks for, and send what they produce. It fails nothing."""

import sys
import warnings
from collections.abc import Generator
from contextlib import suppress

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.bench import flags, ids, rank_hooks, replay, rivals, verdict_hook
from pytest_gpuperf.bench.child import Child
from pytest_gpuperf.bench.collection import CollectionRecorder
from pytest_gpuperf.bench.context import NO_GPU_HINT, Context
from pytest_gpuperf.bench.items import MEASURED_ATTRIBUTE, ItemHooks
from pytest_gpuperf.bench.timekeeper import Timekeeper
from pytest_gpuperf.measure.ab.imports import loaded_libraries
from pytest_gpuperf.measure.protocol import ExitInfo, Outcome, Ready, Stop
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError, system_errors
from pytest_gpuperf.records.units import encodable


class Measuring:
    def __init__(self, config: pytest.Config, child: Child) -> None:
        self._config, self._child, self._request = config, child, child.request
        self._context = Context(config, child.request.own_processes)
        self._timekeeper = Timekeeper(self._context, child)
        self.items = ItemHooks(self._context, self._timekeeper)
        self._ranks = rank_hooks.join(config, lambda: bool(self.items.faults.found))
        self._collection = CollectionRecorder(config)
        self._tests: dict[pytest.Item, str] = {}
        self._reports: list[pytest.TestReport] = []
        self._warnings: list[warnings.WarningMessage] = []
        self._failures = 0
        for plugin in (self._collection, rivals.RivalHooks(), self):
            config.pluginmanager.register(plugin)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Check all that can be checked before the first test."""
        if session.testsfailed and not self._config.option.continue_on_collection_errors:
            return (yield)
        try:
            self._child.send(
                rank_hooks.agree_on_tests(self._ranks, session, lambda: self._prepare(session), self._tests)
            )
        except GpuperfError as error:
            self._child.send(Stop("refusal", encodable(str(error))))
            raise pytest.UsageError(f"gpuperf: {error}") from None
        if self._request.judged:
            self._ask_hook(session)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Send each test's outcome as soon as it ends, so that a crash loses no other."""
        self._reports, self._warnings = [], []
        self._timekeeper.begin(self._tests[item])
        result = yield
        outcome = self._outcome(item)
        self._child.send(outcome)
        self._failures += outcome.status == "failed"
        if self._ranks.faulted if self._ranks else self.items.faults.found:
            self._stop(item.session, Stop("fault", "the GPU is unusable in this process"))
        elif 0 < self._request.most_failures <= self._failures:
            self._stop(item.session, Stop("exit", f"stopping after {self._failures} failures", 1))
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        self._warnings.append(warning_message)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # for the parent, which shows the end of the log
            self._config.add_cleanup(lambda: print(report.longreprtext))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        error = excinfo.value
        if isinstance(error, pytest.exit.Exception):
            self._child.send(Stop("exit", encodable(error.msg), error.returncode))
        elif isinstance(error, pytest.Session.Interrupted):
            self._child.send(Stop("exit", encodable(str(error))))
        else:
            self._child.send(Stop("interrupt"))

    def pytest_sessionfinish(self) -> None:
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        ending = ExitInfo(
            modules={name: encodable(file) for name, file in files.items() if isinstance(file, str)},
            prefix=sys.prefix,
            base_prefix=sys.base_prefix,
            import_path=tuple(map(str, sys.path)),
            libraries=loaded_libraries() if self._request.list_libraries else (),
        )
        self._child.send(ending)

    def _prepare(self, session: pytest.Session) -> Ready:
        """Select the tests of the request, and open their backends."""
        context, names = self._context, []
        with system_errors():
            context.locate(self._collection.folder())
            collected = self._collection.collected(context.options, session.items)
        known = {
            ids.test_key(context.options.project, item): item for item in (*self._collection.items, *session.items)
        }
        if self._request.tests is None:
            session.items[:] = filter(flags.is_benchmark, session.items)
        else:  # the parent has done the selecting, so what a plugin deselected here comes back
            session.items[:] = [known[test] for test in self._request.tests if test in known]
        self._tests |= {item: ids.test_key(context.options.project, item) for item in session.items}
        for item in filter(flags.uses_fixture, session.items):
            with suppress(GpuperfError):  # a bad marker fails its own test
                names.append(context.settings(item).backend)
        try:
            backends = [context.backends.get(name) for name in dict.fromkeys(names)]
        except BackendUnavailableError as error:
            raise GpuperfError(f"{error}. {NO_GPU_HINT}") from None
        # An unknown architecture is told once, and not by every test.
        architectures = context.backends.compiler().architectures if context.options.architectures else ()
        return Ready(
            tests=tuple(self._tests.values()),
            collected=collected,
            models={backend.name: backend.device().model for backend in backends},
            architectures=architectures,
            overrules=verdict_hook.is_implemented(self._config),
        )

    def _ask_hook(self, session: pytest.Session) -> None:
        for item, test in self._tests.items():
            results = [each for each in self._request.judged if each.benchmark and each.benchmark.test == test]
            benchmarks = tuple(each.benchmark for each in results if each.benchmark)
            self._child.send(verdict_hook.asked(item, Outcome(test=test, benchmarks=benchmarks), results))
        session.items.clear()

    def _outcome(self, item: pytest.Item) -> Outcome:
        measured = [vars(report).pop(MEASURED_ATTRIBUTE, None) for report in self._reports]
        text = next(filter(None, reversed(measured)), None)
        outcome = msgspec.json.decode(text, type=Outcome) if text else Outcome(test="")
        outcome = replay.as_reported(replace(outcome, test=self._tests[item]), item, self._reports)
        with suppress(GpuperfError):  # a bad marker has failed the test
            settings = self._context.settings(item)
            outcome = replace(outcome, policy=Policy(gate=settings.gate))
            if settings.relative_to:
                place = rivals.cases(item).place(self._context.options.project, item, settings.relative_to)
                outcome = replace(outcome, relative=place)
                backend = self._context.backends.get(settings.backend)
                if backend.launches and not backend.replaces_gpu and not rivals.is_reference(item):
                    outcome = replace(outcome, policy=Policy(gate=settings.gate, min_speedup=settings.min_speedup))
        if self._request.first:
            outcome = replace(outcome, transcript=replay.transcript(self._config, self._reports, self._warnings))
        return outcome

    def _stop(self, session: pytest.Session, stop: Stop) -> None:
        self._child.send(stop)
        session.shouldstop = stop.reason
