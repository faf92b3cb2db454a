"""The commands that set the filters."""

from typing import Annotated

from msgspec import Struct

from pytest_gpuperf.profile.analyses.overview import Regions, regions
from pytest_gpuperf.profile.fields import Notes, Role, notes_if
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.profile.view import View, select


class Filtered(Struct, frozen=True):
    focus: str | None
    ignore: tuple[str, ...] | None
    region: str | None
    launches: int
    of_launches: int
    gpu_time_ns: int
    notes: Notes


def focus(session: Session, pattern: str) -> Filtered:
    """Keep only the kernels and copies whose names contain the pattern.

    It replaces an earlier focus.
    """
    return _apply(session, session.view.focus(session.labels.get(pattern, pattern)))


def ignore(session: Session, pattern: str) -> Filtered:
    """Leave out the kernels and copies whose names contain the pattern.

    It adds to the patterns that are already ignored.
    """
    return _apply(session, session.view.ignore(session.labels.get(pattern, pattern)))


def region(session: Session, name: Annotated[str, Role.REGION] = "") -> Filtered | Regions:
    """Keep only the work that was launched inside a range or a profiler step. Without a name, list them.

    A name that matches exactly is preferred, so ProfilerStep#1 does not also select ProfilerStep#10.
    """
    return _apply(session, session.view.region(name)) if name else regions(session.view)


def reset(session: Session) -> Filtered:
    """Clear the filters."""
    return _apply(session, session.view.reset())


def _apply(session: Session, view: View) -> Filtered:
    data, filters = select(view), view.filters
    totals, launches = data.profile.totals, int(data.tally.launches.sum())
    whole = len(data.profile.kernels) + int(totals.launches[totals.counted].clip(0).sum())
    session.view = view
    notes = notes_if((whole and not launches, "No kernel passes these filters; `reset` clears them."))
    time_ns = int(data.tally.duration_ns.sum())
    return Filtered(filters.focus, filters.ignore or None, filters.region, launches, whole, time_ns, notes)
