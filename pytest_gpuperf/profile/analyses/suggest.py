"""What to try next, and what to collect."""

from typing import Annotated

from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.gaps import gaps
from pytest_gpuperf.profile.analyses.kernels import kernels
from pytest_gpuperf.profile.analyses.overhead import small
from pytest_gpuperf.profile.analyses.transfers import overlap
from pytest_gpuperf.profile.fields import Notes, Prose, Role, ratio
from pytest_gpuperf.profile.view import View, select
from pytest_gpuperf.records.units import share

MIN_SHARE = 0.1  # Removing a cost under a tenth of the time seldom repays the work.
MANY_SMALL = 0.3  # Every program has some small kernels; with this share of launches, they set the host's pace.


class Suggestion(Struct, frozen=True):
    commands: tuple[str, ...]
    because: Prose


class Uncollected(Struct, frozen=True):
    layer: str
    collect: Annotated[str, Role.VERBATIM]


class Suggestions(Struct, frozen=True):
    try_next: tuple[Suggestion, ...]
    not_loaded: tuple[Uncollected, ...]
    notes: Notes


def suggest(view: View) -> Suggestions:
    """Suggest which commands to try next, and how to collect the data that this profile lacks."""
    data = select(view)
    profile, found = data.profile, []
    if len(data.activity):
        devices = gaps(view, 0).devices
        span_ns = sum(device.span_ns for device in devices)
        if (idle := ratio(sum(device.idle_ns for device in devices), span_ns) or 0) >= MIN_SHARE:
            commands = ("gaps", "hotpath") if requirements.OPERATORS.met_by(profile) else ("gaps",)
            found.append(Suggestion(commands, f"The GPU is idle for {share(idle)} of the time."))
        hidden = overlap(view).devices
        for work, commands in (("copies", ("transfers", "overlap")), ("collectives", ("overlap", "streams"))):
            exposed = ratio(sum(row.exposed_ns for row in hidden if row.work == work), span_ns) or 0
            if exposed >= MIN_SHARE:
                found.append(
                    Suggestion(commands, f"For {share(exposed)} of the time, {work} run with no kernel beside them.")
                )
    if len(data.tally):
        if len(data.activity) and (short := small(view, 0).share_of_launches or 0) >= MANY_SMALL:
            found.append(
                Suggestion(("small", "fuse"), f"{share(short)} of launches are shorter than their launch calls.")
            )
        top = kernels(view, 1).kernels[0]
        bound = f", and is {top.bound}-bound" if top.bound else ""
        found.append(
            Suggestion(("kernels", "inspect 1"), f"The top kernel takes {share(top.share)} of GPU time{bound}.")
        )
    lacking = (Uncollected(need.layer, need.collect[0]) for need in requirements.ALL if not need.met_by(profile))
    causes = (note for layer in profile.layers if not layer.launches for note in layer.notes)
    return Suggestions(tuple(found), tuple(lacking), tuple(causes))
