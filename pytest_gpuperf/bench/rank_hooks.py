"""pytest's hooks in a rank: every rank runs the same tests, to the same outcomes and the same exit status."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.bench import flags
from pytest_gpuperf.ranks import rendezvous, watchdog
from pytest_gpuperf.ranks.group import Level, OutOfStepError, StoreGroup, joined
from pytest_gpuperf.ranks.place import Place
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ranks import named
from pytest_gpuperf.records.units import encodable

_T = TypeVar("_T")
_RUN_ENDS = "gpuperf: the ranks cannot go on together, so the run ends here"


class Ending(Struct, frozen=True):
    """How one phase of a test ended."""

    outcome: str
    reason: str = ""
    """In one line."""
    text: str = ""
    xfail: str | None = None
    second_hand: bool = False
    """It only failed because another rank had left the test."""


class RankHooks:
    def __init__(self, config: pytest.Config, place: Place, has_fault: Callable[[], bool]) -> None:
        self.faulted = False
        """Whether any rank's GPU has become unusable."""
        self._has_fault = has_fault
        self.place, self.timeout_s = place, _timeout_s(config)
        connect = partial(rendezvous.connect, place.host, place.port, self.timeout_s)
        self._store = connect(place.hosts_store)
        session = rendezvous.count_session(self._store, place)
        self._keys = rendezvous.own_keys(self._store, place, session)
        self.group = StoreGroup(self._keys, place.rank, place.world_size)
        self._config = config
        self._session: pytest.Session | None = None
        self._item: pytest.Item | None = None
        self._tests: dict[pytest.Item, str] = {}
        self._exit_reason = ""
        self._had_group = False
        self._stack = ExitStack()
        self._stack.enter_context(joined(self.group))
        own = rendezvous.own_keys(connect(), place, session)
        self._watchdog = watchdog.Watchdog(own, self.group, self.timeout_s, self._abandon)
        config.add_cleanup(self._leave)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and self.place.rank and not self._is_child:
            reporter._tw._file = self._stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115

    def agree_on_tests(self, session: pytest.Session, tests: dict[pytest.Item, str], problem: str | None) -> None:
        """Refuse the run unless all ranks have the same tests, and put those in rank 0's order."""
        own = problem, list(tests.values()), session.testsfailed
        problem, order = self.group.agree("the end of collection", own, agreed_tests)
        if problem:
            raise GpuperfError(problem)
        self._tests = tests
        places = {test: place for place, test in enumerate(order)}
        session.items.sort(key=lambda item: places[tests[item]])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        """A plugin may run a test again on some ranks only, which would then measure beside another test."""
        try:
            self.group.agree(f"the start of {self._tests.get(item)}", None, len, Level.END_OF_PHASE)
        except OutOfStepError as error:
            pytest.exit(f"gpuperf: {error}")
        return (yield)

    @pytest.hookimpl(specname="pytest_runtest_setup")
    def pytest_runtest_setup_of_fixtures(self) -> None:
        """Meet before the fixtures, which may wait for a rank that a marker has skipped."""
        try:
            self.group.meet("the test's fixtures")
        except OutOfStepError as error:
            raise pytest.fail.Exception(f"gpuperf: {error}", pytrace=False) from None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._exit_reason = encodable(str(excinfo.value))

    def pytest_fixture_post_finalizer(self) -> None:
        """A fixture with parameters may destroy its process group and make the next within one phase."""
        if self._had_group and not rendezvous.has_process_group():
            self._had_group = False
            with suppress(OutOfStepError):
                self.group.agree("the end of a process group", None, lambda _: self._forget_process_groups())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Give the report the outcome of the whole group."""
        report, group = (yield), self.group
        own, group.out_of_step = _ending(call, report, group.out_of_step), False
        if own.outcome != "passed" and not own.second_hand:
            group.met_at_s, group.trouble = clock.now_s(), f"{own.outcome}: {own.reason}"
        self._had_group = rendezvous.has_process_group()
        try:
            value = own, self._had_group, self._has_fault()
            decided, self.faulted = group.agree(
                f"the end of the test's {call.when}", value, self._decide, Level.END_OF_PHASE
            )
        except OutOfStepError as error:
            pytest.exit(f"gpuperf: {error}")
        group.trouble = None
        if decided is None or (ending := msgspec.convert(decided, Ending)) == own:
            return report
        report.outcome = ending.outcome  # type: ignore[assignment]
        file, line, _ = report.location
        skipped = ending.outcome == "skipped" and ending.xfail is None
        report.longrepr = (file, (line or 0) + 1, ending.reason) if skipped else ending.text
        call.excinfo = _raised(pytest.skip.Exception(ending.reason)) if skipped else None
        vars(report).pop("wasxfail", None)
        if ending.xfail is not None:
            report.wasxfail = ending.xfail
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        if self.group.abandoned:
            return (yield)
        self._session = self._item = None
        try:
            return (yield)
        finally:
            # Only rank 0 prints, so another rank's reason for stopping early has to travel.
            if self._exit_reason:
                with suppress(OutOfStepError):
                    self.group.agree(f"the end of its session ({self._exit_reason})", None, len, Level.LEAVING)
            status = self.group.agree("the end of its session", int(session.exitstatus), _status, Level.END_OF_SESSION)
            session.exitstatus = status
            self._watchdog.stop(failing=status != 0)
            # The store ends with rank 0 or its agent, so rank 0 stays until all have read the status.
            self._keys.set(f"left/{self.place.rank}", b"1")
            if self.place.rank == 0:
                rendezvous.wait(self._keys, [f"left/{rank}" for rank in range(self.group.size)], watchdog.ROLL_CALL_S)
            _tell_torchrun(status)

    @property
    def _is_child(self) -> bool:
        return self._config.pluginmanager.has_plugin(flags.CHILD_PLUGIN)

    def _decide(self, values: list[Any]) -> tuple[Ending | None, bool]:
        endings, groups, faults = zip(*values, strict=True)
        if not any(groups):
            self._forget_process_groups()
        return agreed_ending([msgspec.convert(ending, Ending) for ending in endings]), any(faults)

    def _forget_process_groups(self) -> None:
        rendezvous.forget_process_groups(self._store)

    def _leave(self) -> None:
        if not self.group.abandoned:
            self._watchdog.stop()
            self._stack.close()

    def _abandon(self, finding: str | None) -> None:
        """On the watchdog's thread. Rank 0 fails the running test and ends its session, as far as it has come."""
        self.group.abandoned = True
        config, session, item = self._config, self._session, self._item
        if self._is_child:  # its parent reads the finding from the store
            return
        if capture := config.pluginmanager.get_plugin("capturemanager"):
            capture.suspend(in_=True)
        _tell_torchrun(watchdog.STATUS)
        message = f"gpuperf: {finding}"
        if finding and not (self.place.rank == 0 and item):
            print(f"\n{message}", file=sys.stderr, flush=True)
        if finding and session and self.place.rank == 0:
            if item:
                report = pytest.TestReport(item.nodeid, item.location, {}, "failed", message, "call")
                config.hook.pytest_runtest_logreport(report=report)
            session.exitstatus = pytest.ExitCode.INTERRUPTED
            config.hook.pytest_keyboard_interrupt(excinfo=_raised(pytest.exit.Exception(_RUN_ENDS)))
            runner = config.pluginmanager.get_plugin("runner")  # a fixture's teardown would wait for the other ranks
            finish = config.pluginmanager.subset_hook_caller("pytest_sessionfinish", [runner])
            finish(session=session, exitstatus=session.exitstatus)
        sys.stdout.flush()
        config._ensure_unconfigure()
        sys.stdout.flush()


def join(config: pytest.Config, has_fault: Callable[[], bool] = bool) -> RankHooks | None:
    """Join the other ranks. Returns None outside torchrun."""
    if (place := config.stash.get(flags.PLACE, None)) is None:
        return None
    try:
        hooks = RankHooks(config, place, has_fault)
    except GpuperfError as error:
        raise pytest.UsageError(f"gpuperf: {error}") from None
    config.pluginmanager.register(hooks)
    return hooks


def agree_on_tests(
    ranks: RankHooks | None, session: pytest.Session, prepare: Callable[[], _T], tests: dict[pytest.Item, str]
) -> _T:
    """Call `prepare`, which fills in `tests`. An error on any rank is raised on all."""
    if ranks is None:
        return prepare()
    try:
        prepared = prepare()
    except GpuperfError as error:
        ranks.agree_on_tests(session, {}, str(error))
        raise
    ranks.agree_on_tests(session, tests, None)
    return prepared


def agreed_tests(values: list[Any]) -> tuple[str | None, list[str]]:
    """From each rank's problem, tests and count of collection errors: the reason to refuse, or else rank 0's tests."""
    problems = [problem for problem, _, _ in values]
    if problem := next(filter(None, problems), None):
        ranks = [rank for rank, each in enumerate(problems) if each == problem]
        return problem if ranks[0] == 0 else f"on {named(ranks)}: {problem}", []
    _, first, first_errors = values[0]
    for rank, (_, tests, errors) in enumerate(values):
        facts = [f"rank {rank} has {test}, which rank 0 lacks" for test in Counter(tests) - Counter(first)][:1]
        facts += [f"rank {rank} lacks {test}, which rank 0 has" for test in Counter(first) - Counter(tests)][:1]
        if bool(errors) != bool(first_errors):
            facts.append(f"rank {rank if errors else 0} could not collect a file")
        if facts:
            return f"the ranks collected different tests, so none was run: {'; '.join(facts)}", []
    return None, first


def agreed_ending(endings: list[Ending]) -> Ending | None:
    """A failure outweighs a skip, and either outweighs what it caused on other ranks. None if all passed."""

    def weight(ending: Ending) -> tuple[bool, bool, bool]:
        return ending.outcome != "passed", not ending.second_hand, ending.outcome == "failed"

    heaviest = max(endings, key=weight)
    if heaviest.outcome == "passed":
        return None
    by_reason: dict[str, list[int]] = {}
    for rank, ending in enumerate(endings):
        if weight(ending) == weight(heaviest):
            by_reason.setdefault(ending.reason, []).append(rank)
    everywhere = len(by_reason[heaviest.reason]) == len(endings)
    if everywhere or heaviest.second_hand:
        return heaviest
    lines = [f"{named(ranks)} {heaviest.outcome}: {reason}" for reason, ranks in by_reason.items()]
    details = [] if heaviest.text.strip() == heaviest.reason else ["", heaviest.text]
    return replace(heaviest, reason=lines[0], text="\n".join([*lines, *details]))


def _ending(call: pytest.CallInfo[None], report: pytest.TestReport, out_of_step: bool) -> Ending:
    if report.passed:
        return Ending("passed")
    if isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
    else:
        reason = (call.excinfo.exconly() if call.excinfo else report.longreprtext).strip().partition("\n")[0]
        reason = reason.removeprefix("Failed: ")
    text, xfail = encodable(report.longreprtext), getattr(report, "wasxfail", None)
    return Ending(report.outcome, encodable(reason), text, xfail, out_of_step)


def _raised(error: BaseException) -> pytest.ExceptionInfo[BaseException]:
    try:
        raise error
    except BaseException:
        return pytest.ExceptionInfo.from_current()


def _status(statuses: list[int]) -> int:
    return next(filter(None, statuses), 0)


def _timeout_s(config: pytest.Config) -> float:
    default_s = min(watchdog.DEFAULT_TIMEOUT_S, flags.early(config, "child_timeout"))
    return float(flags.early(config, "rank_timeout") or default_s)


def _tell_torchrun(status: int) -> None:
    """Its summary of a failure shows this text, in place of advice on how to get a traceback."""
    if status and (file := os.environ.get("TORCHELASTIC_ERROR_FILE")) and Path(file).parent.is_dir():
        text = f"pytest exited with status {status}. Its report, above, says why."
        details = {"py_callstack": text, "timestamp": str(int(clock.epoch_s()))}
        Path(file).write_text(json.dumps({"message": {"message": text, "extraInfo": details}}), encoding="utf-8")
