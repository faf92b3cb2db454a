"""pytest's hooks around a benchmark that runs in this process: timed in a child, or called once in a plain run."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, out_of_memory, rivals
from pytest_gpuperf.bench.context import NO_GPU_HINT, Context
from pytest_gpuperf.bench.dry_calls import CompiledOnly
from pytest_gpuperf.bench.fixture import GpuBench
from pytest_gpuperf.bench.recorder import BenchmarkRecorder
from pytest_gpuperf.bench.timekeeper import Timekeeper
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.measure.protocol import Outcome
from pytest_gpuperf.options import OPTIONS, Settings
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError


class Faults:
    """Puts a sticky CUDA fault down to the test that caused it, whether or not that is a benchmark."""

    def __init__(self) -> None:
        self.found: dict[str, tuple[str, str]] = {}
        """For each backend that is unusable: the culprit, and the message of its failure."""

    def check(self, backends: Iterable[Backend], report: pytest.TestReport) -> None:
        """After each phase of a test. A fault is asynchronous, so the phase may have passed; it fails here."""
        for backend in backends:
            if backend.name not in self.found and (fault := backend.fault()):
                message = (
                    f"gpuperf: {report.nodeid} caused a sticky CUDA fault ({fault}), which leaves the GPU unusable "
                    "in its process. compute-sanitizer can find the line."
                )
                self.found[backend.name] = report.nodeid, message
                vars(report).pop("wasxfail", None)
                report.outcome, report.longrepr = "failed", message

    def refuse_if_unusable(self, backend: Backend, item: pytest.Item) -> None:
        if backend.name in self.found:
            culprit, message = self.found[backend.name]
            if culprit == item.nodeid:  # a plugin is running it again
                pytest.fail(message, pytrace=False)
            pytest.skip(f"the GPU is unusable in this process since a fault in {culprit}")


MEASURED_ATTRIBUTE = "gpuperf_measured"
"""On a teardown report: what the test measured, as the JSON of an `Outcome`. A plugin may have run it in a fork."""

_RECORDER = pytest.StashKey[BenchmarkRecorder]()
_STATUS = pytest.StashKey[Literal["passed", "checked", "out of memory"]]()


class ItemHooks:
    def __init__(self, context: Context, timekeeper: Timekeeper | None) -> None:
        self.faults = Faults()
        self._context, self._timekeeper = context, timekeeper
        self._backends = context.backends
        self._first: pytest.Item | None = None
        context.config.pluginmanager.register(self)

    def fixture(self, item: pytest.Item) -> GpuBench:
        with self._errors_as_outcomes():
            settings = self._resolve_settings(item)
            recorder = item.stash[_RECORDER] = BenchmarkRecorder(item, self._context, self._timekeeper)
            stack = ExitStack()
            item.addfinalizer(stack.close)
            backend = recorder.backend(settings)
            if self._timekeeper:  # for the whole test: making its inputs would disturb another's too
                stack.enter_context(self._timekeeper.device_lock(backend))
            stack.enter_context(backend.annotate(recorder.test))
            recorder.dry_calls.start(backend)
            return GpuBench(recorder, settings)

    def pytest_collectstart(self) -> None:
        self._backends.select_device()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._first = next(filter(flags.uses_fixture, session.items), None)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Open the backend before any fixture can allocate on a GPU that is not there."""
        if flags.uses_fixture(item):
            with self._errors_as_outcomes():
                self._resolve_settings(item)

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_of_a_reference(self, item: pytest.Item) -> Generator[None]:
        item.stash[_STATUS] = "passed"
        with _reference_excused(item):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        recorder = item.stash.get(_RECORDER, None)
        try:
            with (
                self._errors_as_outcomes(),
                _reference_excused(item),
                recorder.running() if recorder else nullcontext(),
            ):
                yield
        except CompiledOnly:
            item.stash[_STATUS] = "checked"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.faults.check(self._backends_in_use(), report)
        recorder, status = item.stash.get(_RECORDER, None), item.stash.get(_STATUS, "passed")
        if call.when == "call" and (status == "checked" or (recorder and recorder.dry_calls.checked)):
            setattr(report, flags.CHECKED_ATTRIBUTE, True)
        if call.when == "teardown":
            if self._timekeeper:
                measured = recorder.outcome() if recorder else Outcome(test="")
                setattr(report, MEASURED_ATTRIBUTE, msgspec.json.encode(replace(measured, status=status)).decode())
            if recorder:
                del item.stash[_RECORDER]
        return report

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        idle = [each.flag for each in OPTIONS.values() if each.needs_measuring and config.getoption(each.key)]
        if not flags.measuring(config) and (typed := [flag for flag in idle if flags.typed(config, flag)]):
            terminalreporter.line(f"gpuperf: nothing was measured, since {typed[0]} needs --gpuperf", yellow=True)

    def _resolve_settings(self, item: pytest.Item) -> Settings:
        settings = self._context.settings(item)
        self.faults.refuse_if_unusable(self._backends.get(settings.backend), item)
        return settings

    @contextmanager
    def _errors_as_outcomes(self) -> Iterator[None]:
        """Our errors say all there is to say, so they end the test without a traceback."""
        try:
            yield
        except GpuperfError as error:
            required = self._timekeeper or self._context.config.getoption("gpuperf_profile")
            if isinstance(error, BackendUnavailableError) and not required:
                raise pytest.skip.Exception(str(error), _use_item_location=True) from None
            hint = f". {NO_GPU_HINT}" if isinstance(error, BackendUnavailableError) else ""
            raise pytest.fail.Exception(f"gpuperf: {error}{hint}", pytrace=False) from None

    def _backends_in_use(self) -> list[Backend]:
        """An ordinary test may use the GPU before the first benchmark has opened its backend, which starts CUDA."""
        if self._first and driver.initialized():
            with suppress(GpuperfError):
                self._backends.get(self._context.settings(self._first).backend)
            self._first = None
        return self._backends.opened()


@contextmanager
def _reference_excused(item: pytest.Item) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if rivals.is_reference(item) and out_of_memory.recover(error):
            item.stash[_STATUS] = "out of memory"
            raise pytest.skip.Exception(out_of_memory.SKIP_REASON, _use_item_location=True) from None
        out_of_memory.skip_if_placeholder(error)
        raise
