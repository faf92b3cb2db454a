"""Plain text for logs and pipes: no colour, no drawings, and nothing cut short."""

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.stress.records import StressReport
from pytest_gpuperf.monitor.view import pages
from pytest_gpuperf.monitor.view.frame import SECTIONS
from pytest_gpuperf.monitor.view.lines import plain
from pytest_gpuperf.monitor.view.table import Detail, Panel
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.text import printable


def snapshot_text(snapshot: Snapshot) -> str:
    parts = [printable(f"{snapshot.host}, driver {snapshot.driver or UNKNOWN}, {snapshot.taken_at}")]
    parts += [_panel(section(snapshot, Detail.EXPANDED, None)) for section in SECTIONS]
    if snapshot.errors:
        parts.append("\n".join(printable(f"Error: {error}") for error in snapshot.errors))
    return "\n\n".join(parts)


def report_text(report: StressReport) -> str:
    return _panel(pages.stress_report(report, None))


def _panel(panel: Panel) -> str:
    title = f"{panel.title}: {plain(panel.note)}" if panel.note else panel.title
    return "\n".join([title, *(f"  {plain(row)}".rstrip() for row in panel.rows)])
