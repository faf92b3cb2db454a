"""A profile seen through filters: what every analysis takes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import activity, requirements
from pytest_gpuperf.profile.activity import Activity, ByStream, Tally
from pytest_gpuperf.profile.fields import plain
from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.intervals import Intervals
from pytest_gpuperf.profile.model import GpuWork, HostSpans, Kernels, Profile, Totals, Transfers
from pytest_gpuperf.profile.scopes import Owned, Scopes
from pytest_gpuperf.profile.table import UNKNOWN, Flags, Ids, Ints, Table, look_up
from pytest_gpuperf.records.errors import GpuperfError

Work = TypeVar("Work", bound=GpuWork)


class Filters(Struct, frozen=True):
    focus: str | None = None
    ignore: tuple[str, ...] = ()
    region: str | None = None

    def __str__(self) -> str:
        settings = (("focus", self.focus), *(("ignore", name) for name in self.ignore), ("region", self.region))
        return ", ".join(f"{verb} {pattern}" for verb, pattern in settings if pattern is not None)


class View:
    """A loaded profile and its filters. It never changes: each filter returns a new view."""

    def __init__(self, selection: "Selection") -> None:
        self._selection = selection

    @property
    def filters(self) -> Filters:
        return self._selection.filters

    def focus(self, pattern: str) -> Self:
        """Only the kernels and copies whose names hold the pattern. It replaces an earlier focus."""
        return self._with(Filters(pattern, self.filters.ignore, self.filters.region))

    def ignore(self, pattern: str) -> Self:
        """Without the kernels and copies whose names hold the pattern, nor those ignored earlier."""
        return self._with(Filters(self.filters.focus, (*self.filters.ignore, pattern), self.filters.region))

    def region(self, name: str) -> Self:
        """Only what was launched inside the ranges or profiler steps of that name, or whose names hold it."""
        requirements.RANGES.check(self._selection.profile)
        narrowed = self._with(Filters(self.filters.focus, self.filters.ignore, name))
        if not narrowed._selection.chosen_ranges.any():
            raise GpuperfError(f"no range or profiler step matches {name!r}; `region` alone lists them")
        return narrowed

    def reset(self) -> Self:
        """With no filters."""
        return self._with(Filters())

    def _with(self, filters: Filters) -> Self:
        return type(self)(Selection(self._selection.profile, filters))

    def __repr__(self) -> str:
        paths = ", ".join(layer.path for layer in self._selection.profile.layers)
        return f"<View of {'; '.join(filter(None, (paths, str(self.filters))))}>"


def view_of(profile: Profile) -> View:
    return View(Selection(profile, Filters()))


def select(view: View, *needed: requirements.Requirement) -> "Selection":
    """The view's rows, or a MissingLayerError."""
    for need in needed:
        need.check(view._selection.profile)
    return view._selection


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows that pass the filters. Each table is worked out when it is first read."""

    profile: Profile
    filters: Filters

    def name(self, index: int | np.integer) -> str:
        return self.profile.text(index) or "(unnamed)"

    def row(self, table: Table, row: int | np.integer) -> dict[str, Any]:
        """One row as plain values, with None for what is unknown. A kernel's name is also under `kernel`."""
        found: dict[str, Any] = {}
        for spec in table.schema():
            value = getattr(table, spec.name)[row]
            found[spec.name] = self.profile.text(value) if spec.metadata["refers"] == "strings" else plain(value)
        return found | {"kernel": found.get("name") or self.name(UNKNOWN)}

    @cached_property
    def kernels(self) -> Kernels:
        return self._passing(self.profile.kernels)

    @cached_property
    def copies(self) -> Transfers:
        return self._passing(self.profile.copies)

    @cached_property
    def memsets(self) -> Transfers:
        return self._passing(self.profile.memsets)

    @cached_property
    def graphs(self) -> GpuWork:
        return self._passing(self.profile.graphs)

    @cached_property
    def excluded(self) -> GpuWork:
        return self._passing(self.profile.excluded)

    @cached_property
    def totals(self) -> Totals:
        totals = self.profile.totals
        return totals.take(self._named(totals.name) & (self.filters.region is None))

    @cached_property
    def tally(self) -> Tally:
        return activity.tally(self.kernels, self.totals)

    @cached_property
    def activity(self) -> Activity:
        return activity.activity((self.kernels, self.copies, self.memsets, self.graphs))

    @cached_property
    def by_stream(self) -> ByStream:
        return ByStream(self.activity)

    @cached_property
    def counter_rows(self) -> Ints:
        names = self.profile.counters.name
        if self.filters.region is None:
            return np.flatnonzero(self._named(names))
        inside = look_up(self.ranges.outermost(self.chosen_ranges), self.profile.counters.range) != UNKNOWN
        return np.flatnonzero(inside & self._named(names) if inside.any() else np.isin(names, self.tally.name))

    @cached_property
    def ranges(self) -> Scopes:
        return Scopes(self.profile.ranges, self.profile.strings)

    @cached_property
    def operators(self) -> Scopes:
        """The operators; in a profile that has none, the ranges."""
        return Scopes(self.profile.ops, self.profile.strings) if len(self.profile.ops) else self.ranges

    @cached_property
    def chosen_ranges(self) -> Flags:
        """A whole name wins over the names that hold it, so that step 1 is not also step 10."""
        wanted, labels = (self.filters.region or "").casefold(), [label.casefold() for label in self.ranges.labels]
        exact = wanted in labels
        chosen = [label == wanted if exact else wanted in label for label in labels]
        return np.array(chosen, np.bool_)[self.ranges.label]

    def shown(self, scopes: Scopes) -> Flags:
        """The spans that pass: those that launched work that does, and those that no filter speaks against."""
        if self.filters == Filters():
            return np.ones(len(scopes), np.bool_)
        profile = self.profile
        shown = _launching(scopes, self.tally, self.copies, self.memsets, self.graphs)
        if self.filters.focus is None:
            tally = activity.tally(profile.kernels, profile.totals)
            shown |= ~_launching(scopes, tally, profile.copies, profile.memsets, profile.graphs)
        spans = scopes.spans
        return shown & np.where(spans.timed, self.in_region(spans.start_ns, spans.process), True)

    def in_region(self, times_ns: Ints, processes: Ints) -> Flags:
        """Whether each moment on the host is within the region, on any thread of its process."""
        return np.ones(len(times_ns), np.bool_) if self.filters.region is None else self._within(times_ns, processes)

    def filtered_profile(self) -> Profile:
        work = {name: getattr(self, name) for name in ("kernels", "copies", "memsets", "graphs", "excluded", "totals")}
        counters, kept = self.profile.counters, np.full(len(self.profile.counters), UNKNOWN)
        kept[self.counter_rows] = np.arange(len(self.counter_rows))
        for name in ("metrics", "advice"):
            table = getattr(self.profile, name)
            work[name] = table.having(counter=kept[table.counter]).take(kept[table.counter] != UNKNOWN)
        return replace(self.profile, counters=counters.take(self.counter_rows), **work)

    def _passing(self, work: Work) -> Work:
        kept = self._named(work.name)
        if self.filters.region is not None:
            inside = self.ranges.outermost(self.chosen_ranges)
            enclosed = (look_up(inside, work.range) != UNKNOWN) | (look_up(inside, work.step) != UNKNOWN)
            kept &= enclosed | np.append(self._calls_in_region, False)[work.call]
        return work if kept.all() else work.take(kept)

    @cached_property
    def _calls_in_region(self) -> Flags:
        """Ranges may overlap without nesting, so that the innermost one does not lead to all the others."""
        calls: HostSpans = self.profile.calls
        return self._within(calls.start_ns, calls.process, calls.thread)

    def _within(self, times_ns: Ints, *places: Ints) -> Flags:
        ranges = self.profile.ranges.take(self.chosen_ranges & self.profile.ranges.timed)
        owners = (ranges.process, ranges.thread)[: len(places)]
        found, ends_ns = np.zeros(len(times_ns), np.bool_), ranges.end_ns
        for rows in Groups(*owners):
            here = np.logical_and.reduce([place == owner[rows[0]] for place, owner in zip(places, owners, strict=True)])
            found[here] = Intervals.union(ranges.start_ns[rows], ends_ns[rows]).holds(times_ns[here])
        return found

    def _named(self, names: Ids) -> Flags:
        focus, ignored = (self.filters.focus or "").casefold(), [text.casefold() for text in self.filters.ignore]
        if not focus and not ignored:
            return np.ones(len(names), np.bool_)
        groups = Groups(names)
        texts = (self.name(name).casefold() for name in names[groups.first])
        passes = [focus in text and not any(pattern in text for pattern in ignored) for text in texts]
        return np.array(passes, np.bool_)[groups.ids]


def _launching(scopes: Scopes, *tables: Owned) -> Flags:
    own = np.zeros(len(scopes) + 1, np.int64)
    for work in tables:
        own[scopes.owner(work)] = 1
    return scopes.with_nested(own[:-1]) > 0
