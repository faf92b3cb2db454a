"""The status line."""

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.view.lines import Line, fit, glyphs, text
from pytest_gpuperf.records.units import UNKNOWN


def line(
    snapshot: Snapshot | None,
    paused: bool,
    stress: tuple[float | None, float] | None,
    notice: Line,
    failure: str | None,
    width: int,
) -> Line:
    """`stress` is the running test's elapsed and planned seconds; `notice` is the answer to a key."""
    parts = [text(" PAUSED ", "badge")] if paused else []
    if stress:
        elapsed_s, duration_s = stress
        progress = "starting" if elapsed_s is None else f"{min(elapsed_s, duration_s):.0f}/{duration_s:g} s"
        parts.append(text(f" STRESS {progress}, s stops ", "badge"))
    errors = [*filter(None, [failure]), *(snapshot.errors if snapshot else ())]
    if notice:
        parts.append(notice)
    if errors:
        parts.append(text(" ERROR " if len(errors) == 1 else f" {len(errors)} ERRORS ", "alarm"))
        parts.append(text("; ".join(errors), "bad"))
    elif snapshot and not notice:
        parts.append(text(f"{snapshot.host}  driver {snapshot.driver or UNKNOWN}", "dim"))
    clock = text(f" {snapshot.taken_at[11:19]} UTC ", "dim") if snapshot and not notice and not errors else []
    return fit([span for part in parts for span in glyphs(" ") + part], width - (14 if clock else 0)) + clock
