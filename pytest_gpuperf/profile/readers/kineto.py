"""PyTorch (Kineto) traces, and our own, which are laid out like them."""

import itertools
import json
import re
from collections import defaultdict
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_gpuperf.profile.builder import Builder
from pytest_gpuperf.profile.fields import known
from pytest_gpuperf.profile.intervals import first_match
from pytest_gpuperf.profile.model import Device, Direction, Profile, RangeKind
from pytest_gpuperf.profile.readers import kineto_events as fields
from pytest_gpuperf.profile.readers import labels
from pytest_gpuperf.profile.readers.flops import counted_flops
from pytest_gpuperf.profile.readers.kineto_events import NO_ARGS, Args, Event, integers, nanoseconds, small_integers
from pytest_gpuperf.profile.readers.kineto_stream import Trace, decoded_again
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.table import UNKNOWN, Ints, distinct, look_up
from pytest_gpuperf.records.errors import GpuperfError

_TABLES = {
    "kernels": ("kernel",),
    "copies": ("gpu_memcpy", "memcpy"),
    "memsets": ("gpu_memset", "memset"),
    "calls": ("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "privateuse1_runtime", "privateuse1_driver"),
    "ops": ("cpu_op", "operator"),
    "ranges": ("user_annotation",),
    "frames": ("python_function",),
    "counters": ("cuda_profiler_range",),
}
_TABLE_OF = {category: table for table, categories in _TABLES.items() for category in categories}
_STEP = "ProfilerStep#"
_NAMED_LANES = 1 << 40  # numbers for the processes and threads that have only a name, above any real id
_CPU = 0  # c10::DeviceType
_DIRECTIONS = {
    "HH": Direction.HOST_TO_HOST,
    "HD": Direction.HOST_TO_DEVICE,
    "DH": Direction.DEVICE_TO_HOST,
    "DD": Direction.DEVICE_TO_DEVICE,
    "PP": Direction.PEER_TO_PEER,
}


Columns = dict[str, NDArray[Any]]


def read(source: Source, trace: Trace) -> Profile:
    build = Builder("kineto", str(source.path))
    reader, count = _Reader(build), 0
    for events, text in trace.batches():
        reader.add(events, text)
        count += len(events)
    source.advance(0.9)
    header, tables = trace.document, reader.tables()
    if count and not tables and not build.size("counters") and not header.device_properties:
        raise GpuperfError("it is a Chrome trace, but has none of the events that PyTorch's profiler writes")
    if header.producer == "pytest-gpuperf":
        build.kind = "trace"
    build.notes += trace.notes
    connect(tables, build.notes)
    for table, columns in tables.items():
        build.extend(table, len(columns["process"]), **columns)
    if "kernels" not in tables:
        build.notes.append(f"It has no kernels: {_why_no_kernels(build)}.")
    for properties in header.device_properties if isinstance(header.device_properties, list) else ():
        if isinstance(properties, dict):
            build.devices[fields.integer(properties.get("id", 0))] = _device(properties)
    return build.finish(max(fields.integer(header.base_time_nanoseconds), 0), from_first_event=True)


class _Reader:
    """Turns each batch of events into columns. A method for each table gives the columns that are its own."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._batches: dict[str, list[Columns]] = defaultdict(list)
        self._named_lanes = itertools.count(_NAMED_LANES)
        self._lanes = cache(self._lane)
        self._shapes = cache(self._shape_text)
        self._directions = cache(_direction)
        self._locations = cache(self._location)
        self._stacks = cache(self._stack)
        self._stack_frames = cache(self._stack_frame)

    def add(self, events: list[Event], text: bytes) -> None:
        groups = _by_table(events)
        if "counters" in groups:  # a metric may have any name
            for event, keys in zip(events, decoded_again(text, dict[str, Any]), strict=True):
                if event.ph == "X" and _table_of(event.cat) == "counters":
                    self._counters(event, keys.get("args") or {})
        try:
            batch = self._columns(groups)
        except fields.InexactError:
            batch = self._columns(_by_table(decoded_again(text, Event)))
        for table, columns in batch.items():
            self._batches[table].append({name: np.asarray(values) for name, values in columns.items()})

    def _columns(self, groups: dict[str, list[Event]]) -> dict[str, dict[str, Any]]:
        return {
            table: getattr(self, f"_{table}")(group, [event.args or NO_ARGS for event in group])
            for table, group in groups.items()
            if group and table != "counters"
        }

    def tables(self) -> dict[str, Columns]:
        return {
            table: {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}
            for table, batches in self._batches.items()
        }

    def _spans(self, events: list[Event]) -> dict[str, Any]:
        strings = self._build.strings
        return {
            "name": np.fromiter([strings[event.name or ""] for event in events], np.int32, len(events)),
            "start_ns": nanoseconds([event.ts for event in events]),
            "duration_ns": nanoseconds([event.dur for event in events]),
            "process": self._ids([event.pid for event in events]),
        }

    def _host(self, events: list[Event]) -> dict[str, Any]:
        return self._spans(events) | {"thread": self._ids([event.tid for event in events])}

    def _gpu(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        devices, streams = [each.device for each in args], [each.stream for each in args]
        if None in devices or None in streams:
            devices = [event.pid if given is None else given for event, given in zip(events, devices, strict=True)]
            streams = [event.tid if given is None else given for event, given in zip(events, streams, strict=True)]
        return self._spans(events) | {
            "device": integers(devices).clip(0),
            "stream": integers(streams),
            "correlation": integers([each.correlation for each in args]),
            "external": _external_ids(args),
        }

    def _kernels(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        return self._gpu(events, args) | {
            "grid": fields.dimensions([each.grid for each in args]),
            "block": fields.dimensions([each.block for each in args]),
            "registers": small_integers([each.registers for each in args]),
            "shared_bytes": small_integers([each.shared_bytes for each in args]),
            "occupancy_pct": fields.figures([each.occupancy_pct for each in args]),
        }

    def _memsets(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        return self._gpu(events, args) | {"bytes": integers([each.bytes for each in args]).clip(UNKNOWN)}

    def _copies(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        direction, pageable = zip(*[self._directions(event.name or "") for event in events], strict=True)
        return self._memsets(events, args) | {"direction": direction, "pageable": pageable}

    def _calls(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        correlation = integers([each.correlation for each in args])
        return self._host(events) | {"correlation": correlation, "external": _external_ids(args)}

    def _ops(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        absent = NO_ARGS.shapes
        shapes = [each.old_shapes if each.shapes is absent else each.shapes for each in args]
        return self._host(events) | {
            "shapes": integers(list(map(self._shapes, fields.texts(shapes)))),
            "frame": integers([self._stacks(str(each.stack)) if each.stack else UNKNOWN for each in args]),
            "external": _external_ids(args),
        }

    def _ranges(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        kinds = [RangeKind.STEP if (event.name or "").startswith(_STEP) else RangeKind.ANNOTATION for event in events]
        return self._host(events) | {"kind": kinds}

    def _frames(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        name, file, line = np.array([self._locations(event.name or "") for event in events], np.int32).T
        return self._host(events) | {"name": name, "file": file, "line": line}

    def _allocations(self, events: list[Event], args: list[Args]) -> dict[str, Any]:
        on_host = integers([each.device_type for each in args]) == _CPU
        return {
            "time_ns": nanoseconds([event.ts for event in events]),
            "bytes": integers([each.change or 0 for each in args]),
            "address": integers([each.address for each in args]),
            "device": np.where(on_host, UNKNOWN, integers([each.device_id for each in args]).clip(UNKNOWN)),
            "process": self._ids([event.pid for event in events]),
            "thread": self._ids([event.tid for event in events]),
            "allocated_bytes": integers([each.allocated for each in args]),
            "reserved_bytes": integers([each.reserved for each in args]),
        }

    def _counters(self, event: Event, args: dict[str, Any]) -> None:
        """The times of these events are evenly spaced placeholders, so they are left out."""
        metrics = {name: float(v) for name, v in args.items() if isinstance(v, int | Decimal) and -1e300 < v < 1e300}
        moved = [metrics[name] for name in ("dram__bytes_read.sum", "dram__bytes_write.sum") if name in metrics]
        row = self._build.add(
            "counters", name=event.name or "", flops=counted_flops(metrics), bytes=sum(moved) if moved else None
        )
        for name, value in metrics.items():
            self._build.add("metrics", counter=row, name=name, value=value)

    def _ids(self, labels: list[Any]) -> Ints:
        """Of processes or threads, which are nearly always all the same within a batch."""
        if labels.count(labels[0]) == len(labels):
            return np.full(len(labels), self._lanes(labels[0]))
        return integers(list(map(self._lanes, labels)))

    def _lane(self, label: object) -> int:
        if isinstance(label, str) and re.fullmatch(r"-?\d{1,18}", label):
            return int(label)
        return label if isinstance(label, int) and abs(label) < 2**63 else next(self._named_lanes)

    def _shape_text(self, raw: bytes) -> int:
        shapes = msgspec.json.decode(raw.decode(errors="replace"))
        return self._build.strings[json.dumps(shapes) if shapes else None]

    def _location(self, text: str) -> tuple[int, int, int]:
        name, file, line = labels.parse_frame(text)
        return self._build.strings[name], self._build.strings[file], UNKNOWN if line is None else line

    def _stack(self, text: str) -> int:
        row = UNKNOWN
        for frame in labels.call_stack(text):
            row = self._stack_frames(row, frame)
        return row

    def _stack_frame(self, parent: int, frame: labels.Frame) -> int:
        return self._build.add("frames", **frame._asdict(), parent=parent)


def _by_table(events: list[Event]) -> dict[str, list[Event]]:
    by_category: dict[str | None, list[Event]] = defaultdict(list)
    groups: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.ph == "X":
            by_category[event.cat].append(event)
        elif event.name == "[memory]":
            groups["allocations"].append(event)
    for category, group in by_category.items():
        if table := _table_of(category):
            groups[table] += group
    if steps := {name for name in {event.name for event in groups["ops"]} if name and name.startswith(_STEP)}:
        groups["ranges"] += [event for event in groups["ops"] if event.name in steps]
        groups["ops"] = [event for event in groups["ops"] if event.name not in steps]
    return groups


def _table_of(category: str | None) -> str | None:
    return _TABLE_OF.get((category or "").lower())


def _external_ids(args: list[Args]) -> Any:
    return integers([each.old_external_id if each.external_id == UNKNOWN else each.external_id for each in args])


def _direction(name: str) -> tuple[int, int]:
    """And whether it is pageable, from a name such as `Memcpy HtoD (Pageable -> Device)`. An array is on the device."""
    found = re.search(r"\b([HDAP])(?:to|2)([HDAP])\b", name) or re.search(r"(H|D)(?:ost|evice)To(H|D)", name)
    direction = _DIRECTIONS.get((found[1] + found[2]).replace("A", "D") if found else "", Direction.UNKNOWN)
    locked = "Pinned" in name or direction in (Direction.DEVICE_TO_DEVICE, Direction.PEER_TO_PEER)
    return direction, 1 if "Pageable" in name else 0 if locked else UNKNOWN


def _device(properties: dict[str, Any]) -> Device:
    keys = ("computeMajor", "computeMinor", "numSms", "warpSize")
    major, minor, sm_count, warp_size = (known(fields.integer(properties.get(key))) for key in keys)
    return Device(
        name=str(properties["name"]) if properties.get("name") else None,
        compute_capability=None if major is None or minor is None else (major, minor),
        sm_count=sm_count,
        warp_size=warp_size,
    )


def _why_no_kernels(build: Builder) -> str:
    if build.size("counters"):
        return "it was recorded in CUPTI's counter mode, which takes no timeline. Profile without `profiler_metrics`"
    if build.size("calls") or build.size("copies"):
        return "GPU calls were traced, but no kernel ran while the profiler was active"
    if build.size("ops") or build.size("ranges") or build.size("frames"):
        return "only the CPU was traced. Add ProfilerActivity.CUDA to the profiler's activities"
    return "no events were recorded. Check that the profiler's schedule reaches an active step"


def connect(tables: dict[str, Columns], notes: list[str]) -> None:
    """Replaces each table's `external` column with `op`, and the device in the `process` of GPU work with the host's.

    The operator that an external id names stands only where none encloses the launch call, or there is no call.
    """
    calls, ops = tables.get("calls"), tables.get("ops")
    hosts = distinct((calls or ops or {"process": np.zeros(1, np.int64)})["process"])
    for name in ("kernels", "copies", "memsets", "calls"):
        if not (table := tables.get(name)):
            continue
        if name != "calls" and calls and len(hosts) > 1:
            table["process"] = _owners(table, calls, notes)
        elif name != "calls":
            table["process"] = np.full_like(table["process"], hosts[0])
        external = table.pop("external")
        if ops and np.any((external > 0) & (external != table["correlation"])):  # some versions only repeat that id
            op = first_match((ops["process"], ops["external"]), (table["process"], external))
            table["op"] = np.where(external > 0, op, UNKNOWN)
    if ops:
        del ops["external"]


def _owners(work: Columns, calls: Columns, notes: list[str]) -> Ints:
    """In a trace of several processes, whose correlation ids may repeat. A device is taken to keep to one process."""
    first = first_match((calls["correlation"],), (work["correlation"],))
    last = first_match((calls["correlation"][::-1],), (work["correlation"],))
    owner: Ints = look_up(calls["process"], first)
    certain = (owner == look_up(calls["process"][::-1], last)) & (first != UNKNOWN) & (work["correlation"] != UNKNOWN)
    by_device = look_up(owner[certain], first_match((work["device"][certain],), (work["device"],)))
    owner = np.where(certain, owner, np.where(np.isin(work["process"], calls["process"]), work["process"], by_device))
    note = "Its processes share correlation ids, so some GPU work has no launch call. Load each process's own trace."
    if np.any((owner == UNKNOWN) & (first != UNKNOWN)) and note not in notes:
        notes.append(note)
    return owner.clip(0)
