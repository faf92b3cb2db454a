"""Runs the doctor's checks in a child, so that one which hangs or crashes costs only itself.

The two share a journal of findings. The check in progress is the first that is not in it.
"""

import sys
import tempfile
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_gpuperf import clock
from pytest_gpuperf.process import SupervisedProcess, log_tail
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError

# In order, each with the checks that it needs. NVML is asked about neighbours before we load the GPU ourselves.
CHECKS: dict[str, tuple[str, ...]] = {
    "driver": (),
    "gpu": ("driver",),
    "cupy": (),
    "nvrtc": ("cupy",),
    "versions": ("driver", "nvrtc"),
    "nvml": ("gpu",),
    "processes": ("nvml",),
    "mig": ("nvml",),
    "compute mode": ("nvml",),
    "launch": ("gpu", "versions"),
    "system": ("launch", "nvml"),
    "hold": ("launch",),
    "timer": ("hold",),
    "durations": ("hold",),
    "flush": ("hold",),
    "clocks": ("launch", "nvml"),
    "throttling": ("launch", "nvml"),
}
USAGE_ERROR = "usage-error"
LIMIT_S = 27.0  # with this process's own start and end, under 30 s
STARTING_SHARE = 0.6  # of the limit: a cold import, or a driver waking eight GPUs, can take many seconds
PROBING_SHARE = 0.2  # of the limit: every other check takes a second or two

_STARTING = ("driver", "gpu", "cupy", "nvrtc", "nvml", "launch")
_POLL_S = 0.02
_EXIT_TIMEOUT_S = 1.0
_CHILD = "import sys; sys.path.append(sys.argv[1]); from pytest_gpuperf.doctor.worker import main; main(*sys.argv[2:])"


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Gating works, with less precision or fewer explanations than it could have."""
    FAILED = "failed"
    SKIPPED = "skipped"
    """The check needs something that another check found missing."""


class Finding(Struct, frozen=True):
    check: str
    status: Status
    text: str
    remedy: str | None = None
    commands: tuple[str, ...] = ()
    """For the user to run. gpuperf never does."""
    readings: dict[str, object] = {}


class DoctorReport(Struct, frozen=True, kw_only=True):
    fit: bool
    device: int
    findings: tuple[Finding, ...]


def run_checks(device: int, limit_s: float = LIMIT_S) -> DoctorReport:
    deadline = clock.now_s() + limit_s
    with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as folder:
        journal = Path(folder, "findings")
        journal.touch()
        while name := next_check(journal):
            if clock.now_s() < deadline:
                _run_child(journal, device, deadline, limit_s)
            else:
                append_finding(
                    journal, Finding(name, Status.FAILED, "No time was left for this check.", "Raise --timeout.")
                )
            if (usage_error := journal.with_name(USAGE_ERROR)).exists():
                raise GpuperfError(usage_error.read_text(encoding="utf-8"))
        findings = _findings(journal)
    return DoctorReport(fit=all(found.status != Status.FAILED for found in findings), device=device, findings=findings)


def next_check(journal: Path) -> str | None:
    """The first that has no finding. Those before it that cannot run are noted as skipped."""
    statuses = {found.check: found.status for found in _findings(journal)}
    for name, needs in CHECKS.items():
        if name in statuses:
            continue
        if not (unmet := [need for need in needs if statuses[need] in (Status.FAILED, Status.SKIPPED)]):
            return name
        statuses[name] = Status.SKIPPED
        append_finding(journal, Finding(name, Status.SKIPPED, f"This check needs {' and '.join(unmet)}."))
    return None


def append_finding(journal: Path, finding: Finding) -> None:
    with journal.open("ab", buffering=0) as file:
        file.write(msgspec.json.encode(finding) + b"\n")


def crashed(name: str, text: str, advice: str = "") -> Finding:
    remedy = "See whether nvidia-smi answers and shows free memory, and look for Xid errors in dmesg."
    return Finding(name, Status.FAILED, text, f"{advice} {remedy}".strip())


def _findings(journal: Path) -> tuple[Finding, ...]:
    return tuple(msgspec.json.decode(line, type=Finding) for line in journal.read_bytes().split(b"\n")[:-1])


def _run_child(journal: Path, device: int, deadline: float, limit_s: float) -> None:
    """Adds at least one finding or a usage error: the child's, or one of ours on how it ended."""
    root, log, before = Path(__file__).parents[2], journal.with_name("log"), len(_findings(journal))
    command = [sys.executable, "-P", "-c", _CHILD, str(root), str(journal), str(device)]
    with log.open("wb") as output:
        child = SupervisedProcess(command, stdout=output, stderr=output)
    try:
        stuck_s = _wait(child, journal, deadline, limit_s)
    finally:
        child.end(_EXIT_TIMEOUT_S)
    progressed = len(_findings(journal)) > before
    if (name := next_check(journal)) is None:
        return
    if stuck_s is not None:
        text = f"This check had not finished after {units.duration(round(stuck_s, 1))}, and was stopped."
        append_finding(journal, crashed(name, text, "If the machine is only slow, raise --timeout."))
    elif child.returncode or not progressed:
        how = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
        append_finding(
            journal, crashed(name, f"This check's process ended with {how}. {log_tail(log, 1)[:300]}".strip())
        )


def _wait(child: SupervisedProcess, journal: Path, deadline: float, limit_s: float) -> float | None:
    """How long the check in progress had run when its time ran out; None if the child ended by itself."""
    names, since = list(CHECKS), clock.now_s()
    first = done = len(_findings(journal))
    while child.poll() is None:
        now = clock.now_s()
        if (count := len(_findings(journal))) > done:
            done, since = count, now
        starting = done == first or done == len(names) or names[done] in _STARTING
        if now > min(deadline, since + limit_s * (STARTING_SHARE if starting else PROBING_SHARE)):
            return now - since
        clock.sleep(_POLL_S)
    return None
