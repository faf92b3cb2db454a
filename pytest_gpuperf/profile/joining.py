"""Joins profiles into one with a layer for each, so that no launch is counted twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec import structs

from pytest_gpuperf.profile import linking
from pytest_gpuperf.profile.builder import Strings
from pytest_gpuperf.profile.grouping import Groups
from pytest_gpuperf.profile.intervals import first_match
from pytest_gpuperf.profile.kernel_identity import Matcher
from pytest_gpuperf.profile.model import Device, Profile, Spans
from pytest_gpuperf.profile.table import UNKNOWN, Ints, distinct

PRECEDENCE = ("kineto", "nsys", "trace", "proton", "ncu", "results")  # first those that say most about a launch
SAME_SHARE = 0.5  # of either timeline's launches: with so many in common, the two record the same work
APART_NS = 60 * 10**9  # timelines further apart than this were not recorded together
_FACTS = ("totals", "counters", "metrics", "advice")


@dataclass
class _Part:
    profile: Profile
    tables: linking.Tables
    names: dict[str, str] = field(default_factory=dict)
    """Its spellings of kernels that an earlier part names otherwise."""
    notes: list[str] = field(default_factory=list)
    origin_ns: int = 0

    @property
    def kind(self) -> str:
        return self.profile.layers[0].kind

    @property
    def label(self) -> str:
        return Path(self.profile.layers[0].path).name

    @property
    def has_timeline(self) -> bool:
        return bool(self.tables["kernels"].timed.any())

    def counted_names(self) -> list[str]:
        totals = self.tables["totals"]
        ids = np.concatenate([self.tables["kernels"].name, totals.name[totals.counted]])
        return [self.profile.strings[index] for index in distinct(ids)]

    def busy_on(self, device: int) -> tuple[int, int] | None:
        kernels = self.tables["kernels"]
        rows = kernels.timed & (kernels.device == device)
        if not rows.any():
            return None
        return self.origin_ns + int(kernels.start_ns[rows][0]), self.origin_ns + int(kernels.end_ns[rows].max())

    def span(self) -> tuple[int, int] | None:
        ends = [int(table.end_ns.max()) for table in self.tables.values() if isinstance(table, Spans) and len(table)]
        first = linking.first_time(self.tables)
        return None if first is None else (self.origin_ns + first, self.origin_ns + max(first, *ends, 0))


def join(profiles: Sequence[Profile]) -> Profile:
    given = [_Part(profile, profile.tables(), origin_ns=profile.origin_ns) for profile in profiles]
    parts = sorted(given, key=_rank)
    devices: dict[int, Device] = {}
    for at, part in enumerate(parts):
        for earlier in parts[:at]:
            _leave_out_shared(part, earlier)
        _place_devices(part, parts[:at], devices)
        if part.span():
            _place_processes(part, parts[:at])
    origin_ns = _align(parts)
    strings, tables = _concatenate(parts)
    _join_sections(parts, tables)
    linking.sort(tables)
    layers = tuple(
        structs.replace(layer, notes=(*layer.notes, *part.notes)) for part in given for layer in part.profile.layers
    )
    return Profile(strings=strings, layers=layers, devices=dict(sorted(devices.items())), origin_ns=origin_ns, **tables)


def _rank(part: _Part) -> tuple[bool, int, int, int, str]:
    """Order the parts by what they say of a launch. Timelines of one kind stay as given, which numbers their GPUs."""
    if part.has_timeline:
        return False, PRECEDENCE.index(part.kind), 0, 0, ""
    launches, metrics = len(part.tables["kernels"]), len(part.tables["metrics"])
    return True, PRECEDENCE.index(part.kind), -launches, -metrics, part.profile.layers[0].path


def _leave_out_shared(part: _Part, earlier: _Part) -> None:
    strings, kernels, totals = part.profile.strings, part.tables["kernels"], part.tables["totals"]
    matcher = Matcher(earlier.counted_names())
    ids = distinct(np.concatenate([kernels.name, totals.name, part.tables["counters"].name]))
    matches = {index: found for index in ids if (found := matcher.candidates(strings[index]))}
    sole = {
        strings[index]: earlier.names.get(found[0], found[0]) for index, found in matches.items() if len(found) == 1
    }
    shared = np.isin(kernels.name, list(matches))
    if part.has_timeline:
        others = {name for found in matches.values() for name in found}
        if _same_work(part, earlier, float(shared.mean()), others):
            part.tables = {name: t if name in _FACTS else t.take(slice(0)) for name, t in part.tables.items()}
            part.tables["totals"] = totals.take(slice(0))
            part.notes.append(f"It records the same work as {earlier.label}, so only that file's timeline is used.")
        if part.kind != earlier.kind or not part.has_timeline:
            part.names = sole | part.names
        return
    part.names = sole | part.names
    summed = totals.counted & np.isin(totals.name, list(matches))
    part.tables["kernels"] = kernels.take(~shared)
    part.tables["totals"] = totals.having(counted=totals.counted & ~summed)
    if left_out := int(shared.sum() + totals.launches[summed].sum()):
        part.notes.append(f"{left_out:,} of its launches are not counted, as {earlier.label} has those kernels too.")
    if doubtful := len(matches) - len(sole):
        part.notes.append(f"{doubtful} of its kernels match several in {earlier.label}, so they are kept apart.")


def _same_work(part: _Part, earlier: _Part, share: float, earlier_names: set[str]) -> bool:
    """One tool's files repeat each other only where the launches are the very same: others are ranks, or later steps.

    Two tools cannot trace one run, so theirs do where the kernels are the same.
    """
    ours, theirs = part.tables["kernels"], earlier.tables["kernels"]
    if not earlier.has_timeline:
        return False
    if part.kind != earlier.kind:
        ids = [index for index in distinct(theirs.name) if earlier.profile.strings[index] in earlier_names]
        return max(share, float(np.isin(theirs.name, ids).mean())) >= SAME_SHARE
    if abs(offset := part.origin_ns - earlier.origin_ns) >= 2**62:
        return False
    keys = [(k.start_ns + by, k.duration_ns, k.device, k.process) for k, by in ((theirs, 0), (ours, offset))]
    repeated = np.count_nonzero(first_match(*keys) != UNKNOWN)
    return bool(share and repeated >= SAME_SHARE * min(len(ours), len(theirs)))


def _place_devices(part: _Part, earlier: Sequence[_Part], devices: dict[int, Device]) -> None:
    """A number is kept unless it names another model, or another file's kernels run on it meanwhile.

    Ranks on several hosts, or that see one GPU each, all have a device 0. A layer with no timeline describes whichever
    device is of its model.
    """
    numbers: dict[int, int] = {}
    for number, device in part.profile.devices.items():
        free = [
            other
            for other, known in devices.items()
            if _one_model(known, device) and not any(_run_together(part, number, each, other) for each in earlier)
        ]
        if number in free or (number not in devices and (part.has_timeline or not free)):
            chosen = number
        elif not part.has_timeline and (left := [other for other in free if other not in numbers.values()]):
            chosen = left[0]
        else:
            chosen = max(*devices, *part.profile.devices) + 1
            part.notes.append(f"Its GPU {number} is shown as GPU {chosen}, as another file uses that number.")
        facts = structs.asdict(devices.get(chosen, device))
        devices[chosen] = structs.replace(device, **{name: fact for name, fact in facts.items() if fact is not None})
        numbers[number] = chosen
    _relabel(part, "device", numbers)


def _run_together(part: _Part, device: int, other: _Part, other_device: int) -> bool:
    ours, theirs = part.busy_on(device), other.busy_on(other_device)
    return bool(ours and theirs and ours[0] < theirs[1] and theirs[0] < ours[1])


def _one_model(one: Device, other: Device) -> bool:
    pairs: list[tuple[object, object]]
    pairs = [(one.compute_capability, other.compute_capability), (one.sm_count, other.sm_count)]
    if not any(a and b for a, b in pairs):
        pairs = [(one.name, other.name)]
    return all(a == b for a, b in pairs if a and b)


def _place_processes(part: _Part, earlier: Sequence[_Part]) -> None:
    """Ranks in containers, or on several hosts, may have the same process id."""

    def processes(of: _Part) -> set[int]:
        return {each for table in of.tables.values() if hasattr(table, "process") for each in distinct(table.process)}

    taken, own = set().union(*map(processes, earlier)), processes(part)
    first_free = max(taken | own, default=0) + 1
    _relabel(part, "process", {number: first_free + at for at, number in enumerate(sorted(own & taken))})


def _relabel(part: _Part, column: str, numbers: dict[int, int]) -> None:
    for name, table in part.tables.items():
        if hasattr(table, column) and any(old != new for old, new in numbers.items()):
            values: Ints = getattr(table, column)
            relabelled = np.select([values == old for old in numbers], list(numbers.values()), values)
            part.tables[name] = table.having(**{column: relabelled})


def _align(parts: Sequence[_Part]) -> int:
    """Puts the parts on one clock, and returns its origin."""
    timed = sorted(((span, part) for part in parts if (span := part.span())), key=lambda item: item[0])
    if len(timed) < 2:
        return timed[0][1].origin_ns if timed else 0
    origin_ns = end_ns = timed[0][0][0]
    skipped_ns = 0
    for (first_ns, last_ns), part in timed:
        if first_ns - end_ns > APART_NS:
            skipped_ns += first_ns - end_ns
            part.notes.append("It was recorded at another time, so it is placed straight after the earlier files.")
        end_ns = max(end_ns, last_ns)
        linking.shift(part.tables, part.origin_ns - origin_ns - skipped_ns)
    return origin_ns


def _concatenate(parts: Sequence[_Part]) -> tuple[tuple[str, ...], linking.Tables]:
    strings, rows = Strings(), dict.fromkeys(parts[0].tables, 0)
    for part in parts:
        texts = [strings[part.names.get(text, text)] for text in part.profile.strings]
        linking.renumber(part.tables, "strings", np.array(texts, np.int32))
        for name in rows:
            linking.renumber(part.tables, name, rows[name] + np.arange(len(part.tables[name])))
            rows[name] += len(part.tables[name])
    return strings.texts(), {
        name: t.concatenate([part.tables[name] for part in parts]) for name, t in parts[0].tables.items()
    }


def _join_sections(parts: Sequence[_Part], tables: linking.Tables) -> None:
    """Give a launch one row of counters, where several of Nsight Compute's files each hold some of its sections.

    The nth launch of a kernel at one shape is taken to be the same launch in each file.
    """
    if sum(part.kind == "ncu" for part in parts) < 2:
        return
    counters = tables["counters"]
    file = np.repeat(np.arange(len(parts)), [len(part.tables["counters"]) for part in parts])
    shape = (counters.name, counters.device, *counters.grid.T, *counters.block.T)
    nth = np.zeros(len(counters), np.int64)
    for rows in Groups(file, *shape):
        nth[rows] = np.arange(len(rows)) if parts[file[rows[0]]].kind == "ncu" else -1 - rows
    launches, columns = Groups(*shape, nth), {}
    for spec in counters.schema():
        values = getattr(counters, spec.name)
        if values.ndim == 1:
            known = np.isfinite(values) if values.dtype.kind == "f" else values != UNKNOWN
            source = launches.least(np.where(known, np.arange(len(values)), len(values)))
            columns[spec.name] = values[np.where(source < len(values), source, launches.first)]
    tables["counters"] = counters.take(launches.first).having(**columns)
    linking.renumber(tables, "counters", launches.ids)
    for name, keys in (("metrics", ("section", "name", "unit")), ("advice", ("rule", "message"))):
        table = tables[name]
        tables[name] = table.take(np.sort(Groups(table.counter, *(getattr(table, key) for key in keys)).first))
