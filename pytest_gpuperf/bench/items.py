"""pytest's hooks around each test, in whichever process runs it."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids, reruns
from pytest_gpuperf.bench.faults import Faults
from pytest_gpuperf.bench.fixture import GpuBench
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.recorder import Trial
from pytest_gpuperf.bench.referee import Referee
from pytest_gpuperf.bench.registry import WAY_OUT, Backends
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.kernels import driver
from pytest_gpuperf.kernels.compile_backend import Checked
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.result import Outcome, Result
from pytest_gpuperf.report.junit import properties

REPORT_ATTRIBUTE = "gpuperf"
"""On a test's teardown report: its `Outcome` as JSON text, which xdist carries like any other attribute."""

_CHECKED_ATTRIBUTE = "gpuperf_checked"
_TRIAL = pytest.StashKey[Trial]()
_ENDING = pytest.StashKey[tuple[Literal["failed", "skipped", "checked"], str]]()


class Runner:
    def __init__(self, config: pytest.Config, relatives: int) -> None:
        self.backends = Backends(config, lambda: self.options, relatives)
        self.referee: Referee | None = None
        self._config = config
        self._options: Options | None = None
        self._faults = Faults()
        self._first: pytest.Item | None = None

    @property
    def options(self) -> Options:
        """Known once the tests are collected, since the project is found from their files."""
        assert self._options
        return self._options

    @property
    def _insists(self) -> bool:
        """Only a plain run may skip what it cannot run."""
        return self.referee is not None or self._config.getoption("gpuperf_profile")

    def locate(self, tests: Path) -> None:
        self._options = self._options or read_options(self._config, tests)

    def settings(self, item: pytest.Item) -> Settings:
        settings = self.options.settings
        for marker in reversed(list(item.iter_markers("gpuperf"))):
            if marker.args:
                raise GpuperfError('the gpuperf marker takes keywords only, such as threshold="2%"')
            settings = settings.updated(marker.kwargs, "the gpuperf marker")
        return settings

    def fixture(self, item: pytest.Item) -> GpuBench:
        with self._explained():
            settings = self._admit(item)
            trial = Trial(item, ids.test_key(self.options.project, item), self.backends, self.referee)
            item.stash[_TRIAL] = trial
            stack = ExitStack()
            item.addfinalizer(stack.close)
            backend = trial.backend(settings)
            if self.referee:  # for the whole test, since making its inputs would disturb another's measurement too
                stack.enter_context(self.referee.card(backend))
            stack.enter_context(backend.annotate(trial.test))
            return GpuBench(trial, settings)

    def pytest_collectstart(self) -> None:
        self.backends.select_device()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._first = next(filter(flags.is_benchmark, session.items), None)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Before any fixture can allocate on a GPU that is not there."""
        if flags.is_benchmark(item):
            with self._explained():
                self._admit(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        try:
            with self._explained():
                yield
        except Checked:
            item.stash[_ENDING] = ("checked", "")
        except pytest.skip.Exception:
            self._conclude(item)
            raise
        self._conclude(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._faults.check(self._backends_in_use(), report)
        if call.when == "call" and report.passed and item.stash.get(_ENDING, ("",))[0] == "checked":
            setattr(report, _CHECKED_ATTRIBUTE, True)
        if self.referee is None or not (flags.is_benchmark(item) or _TRIAL in item.stash):
            return report
        if call.when == "setup" and _ENDING in item.stash:  # a test that is run again starts afresh
            del item.stash[_ENDING]
        if report.failed or (report.skipped and hasattr(report, "wasxfail")):
            item.stash[_ENDING] = ("failed", call.excinfo.exconly() if call.excinfo else report.longreprtext)
        elif report.skipped and call.excinfo:
            item.stash.setdefault(_ENDING, ("skipped", str(call.excinfo.value)))
        if call.when == "teardown":
            setattr(report, REPORT_ATTRIBUTE, msgspec.json.encode(self._outcome(item)).decode())
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("passed", "c", "CHECKED (not timed)") if getattr(report, _CHECKED_ATTRIBUTE, False) else None

    def _admit(self, item: pytest.Item) -> Settings:
        self.locate(item.path.parent)
        settings = self.settings(item)
        self._faults.skip_if_unusable(self.backends.get(settings.backend))
        return settings

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Our errors say all there is to say, so they end the test without a traceback."""
        try:
            yield
        except GpuperfError as error:
            if isinstance(error, BackendUnavailableError) and not self._insists:
                raise pytest.skip.Exception(str(error), _use_item_location=True) from None
            way_out = f". {WAY_OUT}" if isinstance(error, BackendUnavailableError) else ""
            raise pytest.fail.Exception(f"gpuperf: {error}{way_out}", pytrace=False) from None

    def _conclude(self, item: pytest.Item) -> None:
        if trial := item.stash.get(_TRIAL, None):
            reruns.uphold(item, trial)
            reruns.set_properties(item, [pair for name, result in trial.results for pair in properties(name, result)])
            if trial.failures:
                raise pytest.fail.Exception("\n\n".join(trial.failures), pytrace=False) from None

    def _backends_in_use(self) -> list[Backend]:
        """An ordinary test may use the GPU before the first benchmark has opened its backend, which starts CUDA."""
        if self._first and driver.initialized():
            with suppress(GpuperfError):
                self.locate(self._first.path.parent)
                self.backends.get(self.settings(self._first).backend)
            self._first = None
        return self.backends.opened()

    def _outcome(self, item: pytest.Item) -> Outcome:
        test = ids.test_key(self.options.project, item)
        if self.referee and self.referee.passes:
            self.referee.passes.finished(test)
        ending = item.stash.get(_ENDING, None)
        outcome = Outcome(test=test, status=ending[0] if ending else "passed", message=ending[1] if ending else "")
        if (trial := item.stash.get(_TRIAL, None)) is None:
            return outcome
        del item.stash[_TRIAL]
        results = tuple(result for _, result in trial.results)
        if outcome.status == "failed":
            results = tuple(_of_failed_test(result) for result in results)
        return replace(outcome, results=results, races=tuple(trial.races), timelines=tuple(trial.timelines))


def outcome_of(report: pytest.TestReport) -> Outcome | None:
    text = getattr(report, REPORT_ATTRIBUTE, None)
    return msgspec.json.decode(text, type=Outcome) if text else None


def _of_failed_test(result: Result) -> Result:
    return replace(result, benchmark=replace(result.benchmark, test_failed=True)) if result.benchmark else result
