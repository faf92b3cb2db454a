"""Finds the kernel or the operator that a pattern means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_gpuperf.profile.fields import Notes, notes_if
from pytest_gpuperf.profile.grouping import sums
from pytest_gpuperf.profile.scopes import Scopes
from pytest_gpuperf.profile.view import Selection
from pytest_gpuperf.records.errors import GpuperfError


def holds(name: str, pattern: str) -> bool:
    return pattern.casefold() in name.casefold()


def kernel_names(data: Selection, pattern: str = "") -> list[int]:
    """Every kernel that passes the filters and holds the pattern, by total time and then by name."""
    count = len(data.profile.strings)
    time_ns = sums(data.tally.name, data.tally.duration_ns, count)
    present = np.zeros(count + 1, np.bool_)
    present[data.tally.name] = present[data.profile.counters.name[data.counter_rows]] = True
    names = (name for name in np.flatnonzero(present[:-1]).tolist() if holds(data.name(name), pattern))
    return sorted(names, key=lambda name: (-int(time_ns[name]), data.name(name)))


def matching_kernels(data: Selection, pattern: str) -> list[int]:
    names = kernel_names(data)
    found = [names[index] for index in _matches([data.name(name) for name in names], pattern)]
    if not found:
        raise _no_match(data, "kernel", pattern, "kernels")
    return found


def find_kernel(data: Selection, pattern: str) -> tuple[int, Notes]:
    """Of several matches, the one with the most time, and a note that says so."""
    found = matching_kernels(data, pattern)
    note = f"{len(found)} kernels match {pattern!r}, and this one has the most time. `inspect` lists them all."
    return found[0], notes_if((len(found) > 1, note))


@dataclass(frozen=True)
class FoundOperator:
    scopes: Scopes
    label: int
    notes: Notes

    @property
    def name(self) -> str:
        return self.scopes.labels[self.label]

    @property
    def timed(self) -> bool:
        """False where the profile names it, but does not record its calls one by one."""
        return bool(self.scopes.spans.timed[self.scopes.label == self.label].any())


def find_operator(data: Selection, pattern: str) -> FoundOperator:
    """An operator, else a range. Of several matches, the one with the most GPU time."""
    for scopes in (data.operators, data.ranges):
        shown = np.flatnonzero(scopes.by_label(data.shown(scopes))).tolist()
        found = [shown[index] for index in _matches([scopes.labels[label] for label in shown], pattern)]
        if len(found) == 1:
            return FoundOperator(scopes, found[0], ())
        if found:
            each_ns = scopes.with_nested(scopes.own(data.tally, data.tally.duration_ns))
            time_ns = scopes.by_label(each_ns * ~scopes.recursive)
            best = min(found, key=lambda label: (-int(time_ns[label]), scopes.labels[label]))
            note = f"{len(found)} operators match {pattern!r}; {scopes.labels[best]} has the most GPU time."
            return FoundOperator(scopes, best, (note,))
    raise _no_match(data, "operator", pattern, "ops")


def _matches(names: Sequence[str], pattern: str) -> list[int]:
    """A whole name wins over the names that hold it."""
    if pattern in names:
        return [names.index(pattern)]
    found = [index for index, name in enumerate(names) if holds(name, pattern)]
    whole = [index for index in found if names[index].casefold().partition("(")[0] == pattern.casefold()]
    return whole or found


def _no_match(data: Selection, noun: str, pattern: str, command: str) -> GpuperfError:
    under = f" under the filters ({data.filters})" if str(data.filters) else ""
    return GpuperfError(f"no {noun} matches {pattern!r}{under}; `{command}` lists them")
