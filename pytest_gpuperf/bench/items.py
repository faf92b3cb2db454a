"""pytest's hooks around each test, in whichever process runs it."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Literal

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids, out_of_memory, reruns, rivals
from pytest_gpuperf.bench.dry_calls import CompiledOnly
from pytest_gpuperf.bench.faults import Faults
from pytest_gpuperf.bench.fixture import GpuBench
from pytest_gpuperf.bench.recorder import BenchmarkRecorder
from pytest_gpuperf.bench.registry import NO_GPU_HINT
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.kernels import driver
from pytest_gpuperf.ranks import group
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.result import Absence, Outcome, Result
from pytest_gpuperf.report.junit import properties

if TYPE_CHECKING:
    from pytest_gpuperf.bench.measuring import PlainRun

REPORT_ATTRIBUTE = "gpuperf"
"""On a test's teardown report: its `Outcome` as JSON text, which xdist carries like any other attribute."""

_CHECKED_ATTRIBUTE = "gpuperf_checked"
_RECORDER = pytest.StashKey[BenchmarkRecorder]()
_BY_VERDICT = pytest.StashKey[bool]()
_BY_GATE = pytest.StashKey[bool]()
"""By a verdict, or by an error in reaching one."""
_ENDING = pytest.StashKey[tuple[Literal["failed", "skipped", "checked"], str]]()


class ItemHooks:
    def __init__(self, role: "PlainRun") -> None:
        self._role = role
        self._backends = role.backends
        self._faults = Faults()
        self._first: pytest.Item | None = None

    def fixture(self, item: pytest.Item) -> GpuBench:
        with self._errors_as_outcomes():
            settings = self._resolve_settings(item)
            recorder = item.stash[_RECORDER] = BenchmarkRecorder(item, self._role)
            stack = ExitStack()
            item.addfinalizer(stack.close)
            backend = recorder.backend(settings)
            if process := self._role.measuring:  # for the whole test: making its inputs would disturb another's too
                stack.enter_context(process.device_lock(backend))
            stack.enter_context(backend.annotate(recorder.test))
            recorder.dry_calls.start(backend)
            return GpuBench(recorder, settings)

    def pytest_collectstart(self) -> None:
        self._backends.select_device()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._first = next(filter(flags.is_benchmark, session.items), None)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Before any fixture can allocate on a GPU that is not there."""
        with self._errors_as_outcomes():
            if flags.is_benchmark(item):
                self._resolve_settings(item)
            group.current().meet("the test's fixtures")  # which may wait for a rank that a marker has skipped

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_of_a_reference(self, item: pytest.Item) -> Generator[None]:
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
            item.stash[_ENDING] = ("checked", "")
            self._conclude(item, whole_test=False)
        except pytest.skip.Exception:
            self._conclude(item, whole_test=False)
            raise
        else:
            self._conclude(item, whole_test=True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._faults.check(self._backends_in_use(), report)
        if call.when == "call" and report.passed and _only_compiled(item):
            setattr(report, _CHECKED_ATTRIBUTE, True)
        if (process := self._role.measuring) is None:
            return report
        if not (flags.is_benchmark(item) or _RECORDER in item.stash):
            process.share(call, report, by_verdict=False)
            return report
        if call.when == "setup":  # a test that is run again starts afresh
            item.stash[_BY_VERDICT] = item.stash[_BY_GATE] = False
            if _ENDING in item.stash:
                del item.stash[_ENDING]
        if report.skipped and hasattr(report, "wasxfail"):
            _overrule_xfail(item, report)
        if process.share(call, report, call.when == "call" and item.stash.get(_BY_GATE, False)):
            item.stash[_BY_VERDICT] = False
        xfailed = report.skipped and hasattr(report, "wasxfail")
        if xfailed:  # for a limit, which leaves the benchmark sound
            excused = item.stash.get(_BY_VERDICT, False)
        else:  # a child checks no limits, so there a strict xfail finds that the test passes
            excused = not process.gates and report.longreprtext.startswith("[XPASS")
        if (report.failed or xfailed) and not excused:
            item.stash[_ENDING] = ("failed", call.excinfo.exconly() if call.excinfo else report.longreprtext)
        elif report.skipped and call.excinfo and not xfailed:
            item.stash.setdefault(_ENDING, ("skipped", str(call.excinfo.value)))
        if call.when == "teardown":
            by_verdict = item.stash.get(_BY_VERDICT, False) and not report.failed
            outcome = self._with_absence(item, self._outcome(item, by_verdict))
            if rivals.is_reference(item):
                process.keep_reference(outcome)
            setattr(report, REPORT_ATTRIBUTE, msgspec.json.encode(outcome).decode())
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("passed", "c", "CHECKED (not timed)") if getattr(report, _CHECKED_ATTRIBUTE, False) else None

    def _resolve_settings(self, item: pytest.Item) -> Settings:
        settings = self._role.settings(item)
        self._faults.skip_if_unusable(self._backends.get(settings.backend))
        return settings

    @contextmanager
    def _errors_as_outcomes(self) -> Iterator[None]:
        """Our errors say all there is to say, so they end the test without a traceback."""
        try:
            yield
        except GpuperfError as error:
            required = self._role.measuring or self._role.config.getoption("gpuperf_profile")
            if isinstance(error, BackendUnavailableError) and not required:
                raise pytest.skip.Exception(str(error), _use_item_location=True) from None
            hint = f". {NO_GPU_HINT}" if isinstance(error, BackendUnavailableError) else ""
            raise pytest.fail.Exception(f"gpuperf: {error}{hint}", pytrace=False) from None

    def _conclude(self, item: pytest.Item, whole_test: bool) -> None:
        if recorder := item.stash.get(_RECORDER, None):
            with self._errors_as_outcomes():
                recorder.conclude(whole_test)
            reruns.keep_failed_verdict(item, recorder)
            reruns.set_properties(
                item, [pair for name, result in recorder.results for pair in properties(name, result)]
            )
            if failures := recorder.failures():
                item.stash[_BY_GATE], item.stash[_BY_VERDICT] = True, not recorder.errors
                raise pytest.fail.Exception("\n\n".join(failures), pytrace=False) from None

    def _backends_in_use(self) -> list[Backend]:
        """An ordinary test may use the GPU before the first benchmark has opened its backend, which starts CUDA."""
        if self._first and driver.initialized():
            with suppress(GpuperfError):
                self._backends.get(self._role.settings(self._first).backend)
            self._first = None
        return self._backends.opened()

    def _outcome(self, item: pytest.Item, by_verdict: bool) -> Outcome:
        test = ids.test_key(self._role.options.project, item)
        ending = item.stash.get(_ENDING, None)
        outcome = Outcome(test=test, status=ending[0] if ending else "passed", message=ending[1] if ending else "")
        if (recorder := item.stash.get(_RECORDER, None)) is None:
            return outcome
        del item.stash[_RECORDER]
        results = tuple(result for _, result in recorder.results)
        if outcome.status == "failed":
            results = tuple(_of_failed_test(result) for result in results)
        return replace(
            outcome,
            failed_by_verdict=by_verdict,
            results=results,
            races=tuple(recorder.races),
            absences=tuple(recorder.absences),
            timelines=tuple(recorder.timelines),
        )

    def _with_absence(self, item: pytest.Item, outcome: Outcome) -> Outcome:
        """For a test in a table of speed-ups: why it may not have measured all that the table has room for."""
        relative, reference = None, rivals.is_reference(item)
        with suppress(GpuperfError):  # a bad marker has failed the test
            if relative_to := self._role.settings(item).relative_to:
                relative = rivals.cases(item).place(self._role.options.project, item, relative_to)
        whole = outcome.failed_by_verdict or (outcome.status == "passed" and outcome.results)
        if whole or not (relative or reference):
            return outcome
        no_room = reference and outcome.message == out_of_memory.SKIP_REASON
        message = outcome.message.partition("\n")[0]
        reasons = {"skipped": f"its test was skipped: {message}", "failed": f"its test failed: {message}"}
        reason = out_of_memory.REASON if no_room else reasons.get(outcome.status, "its test timed nothing")
        absence = Absence(test=outcome.test, reason=reason, out_of_memory=no_room, relative=relative)
        return replace(outcome, absences=(*outcome.absences, absence))


@contextmanager
def _reference_excused(item: pytest.Item) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        out_of_memory.skip_if_excused(error, rivals.is_reference(item))
        raise


def outcome_of(report: pytest.TestReport) -> Outcome | None:
    text = getattr(report, REPORT_ATTRIBUTE, None)
    return msgspec.json.decode(text, type=Outcome) if text else None


def _only_compiled(item: pytest.Item) -> bool:
    recorder = item.stash.get(_RECORDER, None)
    return item.stash.get(_ENDING, ("",))[0] == "checked" or bool(recorder and recorder.dry_calls.checked)


def _overrule_xfail(item: pytest.Item, report: pytest.TestReport) -> None:
    """An xfail excuses a budget or a limit, which is the test's own claim. It does not excuse a regression."""
    if recorder := item.stash.get(_RECORDER, None):
        recorder.results = [(name, _without_failing_limits(result)) for name, result in recorder.results]
        if any(result.fails for _, result in recorder.results):
            del report.wasxfail
            report.outcome = "failed"
            report.longrepr = "\n\n".join([*recorder.failures(), "xfail does not cover this; gate=False does."])
            item.stash[_BY_VERDICT] = item.stash[_BY_GATE] = True


def _without_failing_limits(result: Result) -> Result:
    judgements = (replace(each, fails=False) if each.absolute else each for each in result.judgements)
    return replace(result, judgements=tuple(judgements))


def _of_failed_test(result: Result) -> Result:
    return replace(result, benchmark=replace(result.benchmark, test_failed=True)) if result.benchmark else result
