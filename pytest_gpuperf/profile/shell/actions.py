"""The commands that change something: they filter the view, or save and load profiles."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Struct, structs

from pytest_gpuperf import profile
from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.overview import Regions, regions
from pytest_gpuperf.profile.fields import Notes, Prose, Role, notes_if
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.profile.view import View, select
from pytest_gpuperf.records.errors import GpuperfError

SUFFIX = ".gpuprofile"
_CUT_TO_REGION = "It was saved with only the region "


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


class Saved(Struct, frozen=True):
    saved: str
    path: Prose
    launches: int
    notes: Notes


def save(session: Session, name: Annotated[str, Role.SAVED]) -> Saved:
    """Save this profile under a name, as a baseline for `diff` and `regressions`.

    Only the work that passes the filters is saved. `gpuperf explore` can also open the saved file.
    """
    from pytest_gpuperf.profile import saved
    from pytest_gpuperf.store.storage import is_name

    if not is_name(name):
        raise GpuperfError(f"{name!r} cannot name a profile: use letters, digits and . _ - +, and not a file's name")
    data, filters, path = select(session.view), session.view.filters, session.profiles_folder / f"{name}{SUFFIX}"
    if any(Path(layer.path).resolve() == path.resolve() for layer in data.profile.layers):
        raise GpuperfError(f"{path} is an input of this profile; choose another name")
    by_name = structs.replace(filters, region=None)
    marks = notes_if(
        (filters.region, f"{_CUT_TO_REGION}{filters.region}."), (str(by_name), f"It was saved with {by_name}.")
    )
    first, *others = data.profile.layers
    replacing = path.is_file()
    saved.write(
        replace(data.filtered_profile(), layers=(structs.replace(first, notes=first.notes + marks), *others)), path
    )
    notes = notes_if((replacing, "It replaces the earlier profile of that name."))
    return Saved(name, str(path), int(data.tally.launches.sum()), notes)


class SavedProfile(Struct, frozen=True):
    name: Prose
    saved: str
    size_bytes: int


class SavedProfiles(Struct, frozen=True):
    folder: Prose
    profiles: tuple[SavedProfile, ...]
    notes: Notes


def list_saved(session: Session) -> SavedProfiles:
    """List the saved profiles."""
    found = []
    for name in saved_names(session):
        status = (session.profiles_folder / f"{name}{SUFFIX}").stat()
        found.append(
            SavedProfile(name, time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime)), status.st_size)
        )
    notes = notes_if((not found, "No profile is saved yet. `save NAME` saves this one."))
    return SavedProfiles(str(session.profiles_folder), tuple(found), notes)


def saved_names(session: Session) -> list[str]:
    return sorted(path.stem for path in session.profiles_folder.glob(f"[!.]*{SUFFIX}") if path.is_file())


def baseline(session: Session, name: str) -> View:
    """A saved profile or a file, under the session's filters. One that was saved as a region keeps its own."""
    names, path = saved_names(session), Path(os.path.expanduser(name))  # noqa: PTH111  Path's raises for an unknown user
    if name not in names and not path.exists():
        others = f"The saved ones are {', '.join(names)}" if names else "`save NAME` saves one"
        raise GpuperfError(f"{name!r} is neither a file nor a profile saved in {session.profiles_folder}. {others}")
    view = profile.load(session.profiles_folder / f"{name}{SUFFIX}" if name in names else path)
    filters = session.view.filters
    layers = select(view).profile.layers
    try:
        if filters.region and not any(note.startswith(_CUT_TO_REGION) for note in layers[0].notes):
            view = view.region(filters.region)
    except GpuperfError:
        raise GpuperfError(f"{name} has no region that matches {filters.region!r}; `reset` clears the filter") from None
    if not requirements.KERNELS.met_by(select(view).profile):
        raise GpuperfError(" ".join((f"{name} has no kernels to compare with.", *layers[0].notes)))
    for pattern in filters.ignore:
        view = view.ignore(pattern)
    return view.focus(filters.focus) if filters.focus else view
