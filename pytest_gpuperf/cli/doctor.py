"""`gpuperf doctor [--device N] [--json]`"""

import argparse
import textwrap
from collections.abc import Iterator

import msgspec

from pytest_gpuperf.cli import FAILED, OK
from pytest_gpuperf.doctor.run import LIMIT_S, DoctorReport, Finding, Status, run_checks
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import WIDTH, printable, wrapped

_LABEL = "{:<9}{:<14}"
_INDENT = _LABEL.format("", "")


def declare_doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=int, default=0, metavar="N", help="the CUDA device, among the visible ones (default: 0)"
    )
    parser.add_argument("--json", action="store_true", help="print the findings and their readings as JSON")
    parser.add_argument(
        "--timeout",
        default=f"{LIMIT_S:g}s",
        metavar="DURATION",
        help="the limit on all the checks together (default: %(default)s)",
    )


def run_doctor(options: argparse.Namespace) -> int:
    if options.device < 0:
        raise GpuperfError(f"there is no device {options.device}: devices are numbered from 0")
    found = run_checks(options.device, units.parse_duration(options.timeout))
    print(msgspec.json.format(msgspec.json.encode(found)).decode() if options.json else "\n".join(_page(found)))
    return OK if found.fit else FAILED


def _page(found: DoctorReport) -> Iterator[str]:
    blocked = [finding.check for finding in found.findings if finding.status == Status.SKIPPED and not found.fit]
    for finding in found.findings:
        if finding.check not in blocked or finding.commands:
            yield from _lines(finding)
    if blocked:
        yield _paragraph(", ".join(blocked), _LABEL.format(Status.SKIPPED, ""))
    failed, warned = (
        [finding.check for finding in found.findings if finding.status == status]
        for status in (Status.FAILED, Status.WARNING)
    )
    yield ""
    if failed:
        yield wrapped(f"This machine is not fit to gate on. Failed: {', '.join(failed)}.")
    else:
        yield "This machine is fit to gate on" + (f", with {units.counted(len(warned), 'warning')}." if warned else ".")


def _lines(finding: Finding) -> Iterator[str]:
    status = finding.status.upper() if finding.status == Status.FAILED else finding.status
    yield _paragraph(finding.text, _LABEL.format(status, finding.check))
    if finding.remedy:
        yield _paragraph(finding.remedy, _INDENT)
    for command in finding.commands:  # never wrapped, so that it can be pasted
        yield f"{_INDENT}$ {printable(command)}"


def _paragraph(text: str, label: str) -> str:
    return textwrap.fill(
        printable(text), WIDTH, initial_indent=label, subsequent_indent=_INDENT, break_on_hyphens=False
    )
