"""Where a kernel's launches come from: operators, ranges and lines of Python."""

import re
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.operators import ranges_note
from pytest_gpuperf.profile.fields import ROWS, Kernel, Notes, Operator, known, notes_if, ratio
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.lookup import find_kernel
from pytest_gpuperf.profile.model import Profile, RangeKind
from pytest_gpuperf.profile.scopes import levels
from pytest_gpuperf.profile.table import UNKNOWN, Ids, look_up
from pytest_gpuperf.profile.view import Selection, View, select
from pytest_gpuperf.records.units import counted

STACK_FRAMES = 12  # Enough to get from a framework's dispatch out to the user's loop.
_FRAMEWORK = re.compile(r"(?:^|[/\\])(?:torch|triton|cupyx?|jax|numba)[/\\]|^<")


class Caller(Struct, frozen=True):
    operator: Operator | None
    outermost: str | None
    """The operator at the top of that call, if it is another."""
    range: str | None
    launches: int
    time_ns: int
    share: float | None


class Callers(Struct, frozen=True):
    kernel: Kernel
    callers: tuple[Caller, ...]
    notes: Notes


def callers(view: View, kernel: Kernel, n: int = ROWS) -> Callers:
    """List the operators and ranges that launched a kernel."""
    data = select(view, requirements.OPERATORS)
    name, notes = find_kernel(data, kernel)
    return Callers(data.name(name), callers_of(data, name, n), notes + ranges_note(data))


def callers_of(data: Selection, name: int, n: int) -> tuple[Caller, ...]:
    own, scopes, ranges = data.tally.take(data.tally.name == name), data.operators, data.ranges
    inner = look_up(scopes.label, scopes.owner(own))
    outer = look_up(scopes.label, look_up(scopes.root, scopes.owner(own)))
    outer[outer == inner] = UNKNOWN
    told_apart = (data.profile.ranges.kind != RangeKind.STEP) & (not scopes.are_ranges)  # steps would split every row
    around = look_up(np.where(told_apart, ranges.label, UNKNOWN), own.range)
    groups = Groups(inner, outer, around)
    time_ns, launches = groups.sum(own.duration_ns), groups.sum(own.launches)
    return tuple(
        Caller(
            scopes.text(inner[groups.first[i]]),
            scopes.text(outer[groups.first[i]]),
            ranges.text(around[groups.first[i]]),
            int(launches[i]),
            int(time_ns[i]),
            ratio(time_ns[i], time_ns.sum()),
        )
        for i in largest(time_ns, n)
    )


class Frame(Struct, frozen=True):
    file: str | None
    line: int | None
    function: str | None


class Site(Frame, frozen=True):
    launches: int
    time_ns: int


class Source(Struct, frozen=True):
    kernel: Kernel
    sites: tuple[Site, ...]
    stack: tuple[Frame, ...]
    """Of one launch from the first site, innermost first."""
    notes: Notes


def source(view: View, kernel: Kernel, n: int = ROWS) -> Source:
    """List the lines of Python that launched a kernel, and show the stack of the one with the most time.

    The line shown is the innermost one outside PyTorch, Triton, CuPy, JAX and Numba.
    """
    data = select(view, requirements.STACKS)
    name, notes = find_kernel(data, kernel)
    return source_of(data, name, n, notes)


def source_of(data: Selection, name: int, n: int, notes: Notes = ()) -> Source:
    profile, frames = data.profile, data.profile.frames
    mine = data.tally.name == name
    own = data.tally.take(mine & (data.tally.frame != UNKNOWN))
    site = _sites(profile)[own.frame]
    groups = Groups(frames.file[site], frames.line[site], frames.name[site])
    time_ns, launches = groups.sum(own.duration_ns), groups.sum(own.launches)
    top = largest(time_ns, n)
    sites = (Site(*_place(profile, site[groups.first[i]]), int(launches[i]), int(time_ns[i])) for i in top)
    stack = tuple(_stack(profile, int(own.frame[groups.first[top[0]]])))[:STACK_FRAMES] if top else ()
    lacking = int(data.tally.launches[mine].sum() - own.launches.sum())
    note = f"No Python frame was recorded for {counted(lacking, 'launch')}. That is usual on autograd's threads."
    return Source(data.name(name), tuple(sites), stack, notes + notes_if((lacking, note)))


def _sites(profile: Profile) -> Ids:
    """For each frame, the nearest one outwards in the user's code; else the nearest with a file; else itself."""
    frames = profile.frames
    files = Groups(frames.file)
    texts = [profile.text(file) for file in frames.file[files.first]]
    rank = np.array([0 if text is None else 1 if _FRAMEWORK.search(text) else 2 for text in texts], np.int8)[files.ids]
    site = np.arange(len(frames), dtype=np.int32)
    for rows in levels(frames):
        above = site[frames.parent[rows]]
        site[rows] = np.where(rank[above] > rank[rows], above, rows)
    return site


def _place(profile: Profile, row: int) -> tuple[str | None, int | None, str | None]:
    frames = profile.frames
    return profile.text(frames.file[row]), known(frames.line[row]), profile.text(frames.name[row])


def _stack(profile: Profile, row: int) -> Iterator[Frame]:
    while row != UNKNOWN:
        yield Frame(*_place(profile, row))
        row = int(profile.frames.parent[row])
