"""Carries a benchmark's reports and warnings from its first measuring process to pytest's loop, with the verdict."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from warnings import WarningMessage

import pytest
from msgspec.structs import replace

from pytest_gpuperf.bench import ids
from pytest_gpuperf.measure.protocol import Outcome
from pytest_gpuperf.records.credentials import without_credentials
from pytest_gpuperf.records.units import encodable

JUDGED_ATTRIBUTE = "gpuperf_judged"
"""On a report whose failure, if it has one, the evaluation knows of."""

_STRICT_PASS = "[XPASS(strict)]"
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


@dataclass
class Ruling:
    """What the evaluation adds to the reports of one test."""

    failures: list[str] = field(default_factory=list)
    missed_claims: list[str] = field(default_factory=list)
    """Those that an xfail excuses."""
    properties: list[tuple[str, object]] = field(default_factory=list)


def transcript(config: pytest.Config, reports: Iterable[pytest.TestReport], warnings: Iterable[WarningMessage]) -> str:
    """Reports and warnings as JSON. The standard library's can hold a file name that is not valid Unicode."""
    written = [config.hook.pytest_report_to_serializable(config=config, report=report) for report in reports]
    told = [
        (str(each.message), each.category.__module__, each.category.__name__, each.filename, each.lineno)
        for each in warnings
    ]
    return json.dumps([written, told], default=str, skipkeys=True)


def as_reported(outcome: Outcome, item: pytest.Item, reports: Sequence[pytest.TestReport]) -> Outcome:
    """The outcome, with how the test's last attempt ended and whether an xfail covers its claims."""
    for report in _last_attempt(reports):
        if _is_strict_pass(report):  # a missed claim may yet be the failure that it expects
            outcome = _with_xfail(outcome, item, report.longreprtext.removeprefix(_STRICT_PASS).strip())
        elif report.failed:
            return replace(outcome, status="failed", message=_message(item, report))
        elif hasattr(report, "wasxfail"):
            outcome = _with_xfail(outcome, item, report.wasxfail)
            if report.skipped:
                outcome = replace(outcome, status="xfailed", message=_message(item, report))
        elif report.skipped and outcome.status == "passed":
            outcome = replace(outcome, status="skipped", message=_message(item, report))
    return outcome


def replay(item: pytest.Item, nextitem: pytest.Item | None, outcome: Outcome, ruling: Ruling) -> None:
    """Report the test as if it had just run here."""
    written, warnings = json.loads(outcome.transcript or "[[], []]")
    reports = [_restored(item, data) for data in written] or [_passed(item, phase) for phase in _PHASES]
    attempt = _last_attempt(reports)
    calls = [report for report in attempt if report.when == "call"]
    if ruling.failures and not calls and attempt[0].skipped:  # a failed setup would count as an error, not a failure
        calls = [_passed(item, "call")]
        reports[-len(attempt) : -1] = [_passed(item, "setup"), *calls]
    _amend(item, calls[-1] if calls else attempt[0], outcome, ruling)
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    if item.config.getoption("capture") in ("no", "tee-sys"):
        sys.stdout.write(encodable(reports[-1].capstdout))
        sys.stderr.write(encodable(reports[-1].capstderr))
    for report in reports:
        setattr(report, JUDGED_ATTRIBUTE, not _is_strict_pass(report))
        report.user_properties = [*map(tuple, report.user_properties), *ruling.properties]  # type: ignore[list-item]
    if (teardown := _tear_down(item, nextitem)).failed:
        reports[-1] = teardown
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    for warning in warnings:
        _warn(item, *warning)


def _amend(item: pytest.Item, report: pytest.TestReport, outcome: Outcome, ruling: Ruling) -> None:
    failures = [outcome.error, *ruling.failures] if outcome.error else [*ruling.failures]
    if failures and report.failed and not _is_strict_pass(report):
        report.sections.append(("gpuperf", "\n\n".join(failures)))
    elif failures:
        if outcome.xfail is not None or hasattr(report, "wasxfail"):
            failures.append("xfail does not cover this; gate=False does.")
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", _failure(item, failures)
    elif ruling.missed_claims and outcome.xfail is not None and outcome.status != "failed":
        report.outcome, report.longrepr = "skipped", _failure(item, ruling.missed_claims)
        report.wasxfail = outcome.xfail


def _tear_down(item: pytest.Item, nextitem: pytest.Item | None) -> pytest.TestReport:
    """End the fixtures that the test before was told to keep for this one, and that the next does not share."""
    plugins = item.config.pluginmanager
    needed = (plugins.get_plugin("runner"), plugins.get_plugin("capturemanager"))
    others = [each.plugin for each in plugins.hook.pytest_runtest_teardown.get_hookimpls() if each.plugin not in needed]
    teardown = plugins.subset_hook_caller("pytest_runtest_teardown", others)
    reraise = (pytest.exit.Exception, KeyboardInterrupt)
    call = pytest.CallInfo.from_call(lambda: teardown(item=item, nextitem=nextitem), "teardown", reraise)
    return pytest.TestReport.from_item_and_call(item, call)


def _last_attempt(reports: Sequence[pytest.TestReport]) -> Sequence[pytest.TestReport]:
    """A plugin may have run the test several times."""
    return reports[max((index for index, report in enumerate(reports) if report.when == "setup"), default=0) :]


def _is_strict_pass(report: pytest.TestReport) -> bool:
    return report.failed and report.longreprtext.startswith(_STRICT_PASS)


def _with_xfail(outcome: Outcome, item: pytest.Item, reason: str) -> Outcome:
    """An xfail that names what it `raises` expects some other failure than a missed claim."""
    if any(marker.kwargs.get("raises") for marker in item.iter_markers("xfail")):
        return outcome
    return replace(
        outcome,
        xfail=encodable(reason),
        benchmarks=tuple(replace(each, policy=replace(each.policy, xfail=True)) for each in outcome.benchmarks),
    )


def _message(item: pytest.Item, report: pytest.TestReport) -> str:
    """Why the test failed or was skipped, as the result file and the reports may show it."""
    if isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    else:
        crash = getattr(report.longrepr, "reprcrash", None)
        text = crash.message if crash else report.longreprtext
    return encodable(without_credentials(text, ids.parameters(item)))


def _restored(item: pytest.Item, data: dict[str, Any]) -> pytest.TestReport:
    """JSON has made lists of pytest's tuples."""
    data |= {"nodeid": item.nodeid, "location": item.location, "sections": list(map(tuple, data["sections"]))}
    if isinstance(data["longrepr"], list):
        data["longrepr"] = tuple(data["longrepr"])
    report: pytest.TestReport = item.config.hook.pytest_report_from_serializable(config=item.config, data=data)
    return report


def _passed(item: pytest.Item, phase: Literal["setup", "call", "teardown"]) -> pytest.TestReport:
    return pytest.TestReport.from_item_and_call(item, pytest.CallInfo.from_call(lambda: None, phase))


def _failure(item: pytest.Item, messages: Sequence[str]) -> Any:
    call = pytest.CallInfo.from_call(lambda: pytest.fail("\n\n".join(messages), pytrace=False), "call")
    return pytest.TestReport.from_item_and_call(item, call).longrepr


def _warn(item: pytest.Item, text: str, module: str, name: str, file: str, line: int) -> None:
    category = getattr(sys.modules.get(module), name, None)
    if category is None:  # only the test itself imported its module
        category, text = UserWarning, f"{name}: {text}"
    message = WarningMessage(text, category, file, line)
    arguments = {"warning_message": message, "nodeid": item.nodeid, "when": "runtest", "location": None}
    item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)
