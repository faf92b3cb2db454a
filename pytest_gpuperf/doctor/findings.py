"""What `gpuperf doctor` finds."""

from enum import StrEnum

from msgspec import Struct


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
