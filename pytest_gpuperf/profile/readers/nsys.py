"""Nsight Systems SQLite exports. Any table may be absent."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_gpuperf.profile.builder import Builder
from pytest_gpuperf.profile.impossible_times import LONGEST_NS, UNREADABLE
from pytest_gpuperf.profile.intervals import first_match
from pytest_gpuperf.profile.model import Direction, Profile, RangeKind
from pytest_gpuperf.profile.readers import labels
from pytest_gpuperf.profile.readers.nsys_database import Database, Devices, opened
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.table import UNKNOWN, Ints, look_up
from pytest_gpuperf.records.errors import GpuperfError

_KIND = "CUPTI_ACTIVITY_KIND_"
_SIGNS = {"StringIds", "EXPORT_META_DATA", "META_DATA_EXPORT", "NVTX_EVENTS"}
_GPU_COLUMNS = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid")
_RANGE_EVENTS = (59, 60, 70, 71)  # push and pop, start and end; then the same from an NVTXT file
_COPY_KINDS = {
    1: ("HtoD", Direction.HOST_TO_DEVICE),
    2: ("DtoH", Direction.DEVICE_TO_HOST),
    3: ("HtoA", Direction.HOST_TO_DEVICE),
    4: ("AtoH", Direction.DEVICE_TO_HOST),
    5: ("AtoA", Direction.DEVICE_TO_DEVICE),
    6: ("AtoD", Direction.DEVICE_TO_DEVICE),
    7: ("DtoA", Direction.DEVICE_TO_DEVICE),
    8: ("DtoD", Direction.DEVICE_TO_DEVICE),
    9: ("HtoH", Direction.HOST_TO_HOST),
    10: ("PtoP", Direction.PEER_TO_PEER),
    11: ("HtoD (Unified)", Direction.HOST_TO_DEVICE),
    12: ("DtoH (Unified)", Direction.DEVICE_TO_HOST),
    13: ("DtoD (Unified)", Direction.DEVICE_TO_DEVICE),
}
_UNIFIED_COPIES = (11, 12, 13)
_PAGEABLE, _PINNED, _LAST_KNOWN_MEMORY = 0, 1, 6
_FREE = 1
_SIZES = re.compile(r", sizes = (\[[\[\]\d, ]*\])")

Columns = dict[str, Ints]


def read(source: Source) -> Profile:
    with source.as_file() as path, opened(path) as database:
        return read_database(source, database)


def read_database(source: Source, database: Database) -> Profile:
    if "StringTable" in database.tables and _KIND + "CONCURRENT_KERNEL" in database.tables:
        raise GpuperfError("it is a database of nvprof's. Record with `nsys profile --export=sqlite` instead")
    if not _SIGNS & database.tables and _KIND + "KERNEL" not in database.tables:
        raise GpuperfError("it is an SQLite database, but not an export of Nsight Systems")
    build = Builder("nsys", str(source.path))
    reader = _Reader(database, build)
    steps = (reader.kernels, reader.transfers, reader.calls, reader.ranges, reader.allocations)
    for done, step in enumerate(steps):
        source.advance(0.2 + 0.7 * done / len(steps))
        step()
    if graphs := build.size("graphs"):
        build.notes.append(
            f"The kernels of {graphs} graph launches are not listed. Add --cuda-graph-trace=node to `nsys profile`."
        )
    if not build.size("kernels"):
        traced = build.size("calls") or build.size("copies") or graphs
        cause = "CUDA was traced, but no kernel was recorded" if traced else "CUDA was not traced, or was not used"
        build.notes.append(f"It has no kernels: {cause}. Record with `nsys profile --trace=cuda,nvtx`.")
    started = database.integers("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"])["utcEpochNs"]
    return build.finish(int(started.max(initial=0)))


class _Reader:
    def __init__(self, database: Database, build: Builder) -> None:
        self._database, self._build = database, build
        self._devices = Devices(database)
        self._last_ns = 0
        self._callers: Columns = {}
        build.devices = self._devices.described

    def kernels(self) -> None:
        grid, block = ("gridX", "gridY", "gridZ"), ("blockX", "blockY", "blockZ")
        others = ("demangledName", "shortName", "registersPerThread", "staticSharedMemory", "dynamicSharedMemory")
        found, work = self._gpu_work("KERNEL", *grid, *block, *others)
        static, dynamic = found["staticSharedMemory"], found["dynamicSharedMemory"]
        self._build.extend(
            "kernels",
            len(static),
            name=self._texts(np.where(found["demangledName"] == UNKNOWN, found["shortName"], found["demangledName"])),
            grid=np.column_stack([found[name] for name in grid]),
            block=np.column_stack([found[name] for name in block]),
            registers=found["registersPerThread"],
            shared_bytes=np.where(static == UNKNOWN, UNKNOWN, static + dynamic.clip(0)),
            **work,
        )
        found, work = self._gpu_work("GRAPH_TRACE", "graphId")
        names = _mapped(found["graphId"], lambda graph: self._build.strings[f"Graph {graph}"])
        self._build.extend("graphs", len(names), name=names, **work)

    def transfers(self) -> None:
        strings = self._build.strings
        found, work = self._gpu_work("MEMCPY", "bytes", "copyKind", "srcKind", "dstKind")
        kind, sides = found["copyKind"], np.stack([found["srcKind"], found["dstKind"]])
        unified = np.isin(kind, _UNIFIED_COPIES)
        known = np.all((sides >= 0) & (sides <= _LAST_KNOWN_MEMORY), axis=0)
        pageable = np.where(np.any(sides == _PAGEABLE, axis=0), 1, np.where(known, 0, UNKNOWN))
        other = ("(unknown kind)", Direction.UNKNOWN)
        self._build.extend(
            "copies",
            len(kind),
            name=_mapped(kind, lambda each: strings["Memcpy " + _COPY_KINDS.get(each, other)[0]]),
            direction=_mapped(kind, lambda each: _COPY_KINDS.get(each, other)[1]),
            bytes=found["bytes"],
            pageable=np.where(unified, 0, pageable),
            unified=unified,
            **work,
        )
        found, work = self._gpu_work("MEMSET", "bytes")
        self._build.extend("memsets", len(found["bytes"]), name=strings["Memset"], bytes=found["bytes"], **work)

    def calls(self) -> None:
        for table in ("DRIVER", "RUNTIME"):
            columns = ("start", "end", "globalTid", "correlationId", "nameId")
            found = self._database.integers(_KIND + table, columns, needs=("start", "end"))
            self._callers = _thread(found["globalTid"]) | {"correlation": found["correlationId"]}
            names = self._texts(found["nameId"], lambda name: re.sub(r"_v\d{4,}$", "", name))
            self._build.extend("calls", len(names), name=names, **self._span(found), **self._callers)

    def ranges(self) -> None:
        """What PyTorch's `emit_nvtx` wrote is an operator as well as a range."""
        columns = ("start", "end", "eventType", "globalTid", "textId")
        found = self._database.integers("NVTX_EVENTS", columns, needs=("start", "end"))
        is_open = found["end"] == UNKNOWN
        rows = np.flatnonzero(np.isin(found["eventType"], _RANGE_EVENTS) | (found["eventType"] == UNKNOWN) & ~is_open)
        if not len(rows):
            return
        last_ns = max(self._last_ns, found["start"].max(), _latest(found["end"], found["start"]))
        found["end"] = np.where(is_open, last_ns, found["end"])
        found = {name: values[rows] for name, values in found.items()}
        inline, by_id = (
            self._database.rows("NVTX_EVENTS", ["text"]),
            self._database.strings(set(found["textId"].tolist())),
        )
        texts = [
            inline[row][0] or by_id.get(key, "")
            for row, key in zip(rows.tolist(), found["textId"].tolist(), strict=True)
        ]
        name, shapes, kind, is_op = np.array([self._range(str(text)) for text in texts]).T
        spans = self._span(found) | _thread(found["globalTid"]) | {"name": name}
        self._build.extend("ranges", len(rows), kind=kind, **spans)
        ops = {column: values[is_op == 1] for column, values in (spans | {"shapes": shapes}).items()}
        self._build.extend("ops", len(ops["name"]), **ops)

    def allocations(self) -> None:
        columns = ("start", "globalPid", "deviceId", "address", "bytes", "memKind", "memoryOperationType")
        found = self._database.integers("CUDA_GPU_MEMORY_USAGE_EVENTS", (*columns, "correlationId"))
        if not len(found["start"]):
            return
        process, callers = _thread(found["globalPid"])["process"], self._callers
        call = first_match((callers["process"], callers["correlation"]), (process, found["correlationId"]))
        on_host = np.isin(found["memKind"], (_PAGEABLE, _PINNED))
        self._build.extend(
            "allocations",
            len(process),
            time_ns=found["start"],
            bytes=found["bytes"].clip(0) * np.where(found["memoryOperationType"] == _FREE, -1, 1),
            address=found["address"],
            device=np.where(on_host, UNKNOWN, self._devices.numbers(process, found["deviceId"])),
            process=process,
            thread=look_up(callers["thread"], call),
        )

    def _range(self, text: str) -> tuple[int, int, int, bool]:
        sizes = _SIZES.search(text)
        name, strings = labels.range_name(text), self._build.strings
        kind = RangeKind.STEP if name.startswith("ProfilerStep#") else RangeKind.NVTX
        return strings[name], strings[sizes[1] if sizes else None], kind, name != text and kind != RangeKind.STEP

    def _gpu_work(self, table: str, *columns: str) -> tuple[Columns, Columns]:
        found = self._database.integers(_KIND + table, (*_GPU_COLUMNS, *columns), needs=("start", "end"))
        process = _thread(found["globalPid"])["process"]
        return found, self._span(found) | {
            "process": process,
            "device": self._devices.numbers(process, found["deviceId"]),
            "stream": found["streamId"],
            "correlation": found["correlationId"],
        }

    def _span(self, found: Columns) -> Columns:
        self._last_ns = max(self._last_ns, _latest(found["end"], found["start"]))
        start_ns = np.where(found["start"] == UNKNOWN, UNREADABLE, found["start"])
        return {"start_ns": start_ns, "duration_ns": found["end"] - found["start"]}

    def _texts(self, ids: Ints, tidy: Callable[[str], str] = str) -> Ints:
        texts = self._database.strings(set(ids.tolist())) if len(ids) else {}
        return _mapped(ids, lambda key: self._build.strings[tidy(texts.get(key, f"(unnamed {key})"))])


def _latest(ends_ns: Ints, starts_ns: Ints) -> int:
    return int(ends_ns[(starts_ns != UNKNOWN) & (ends_ns - starts_ns < LONGEST_NS)].max(initial=0))


def _mapped(values: Ints, convert: Callable[[Any], int]) -> Ints:
    keys, inverse = np.unique(values, return_inverse=True)
    return np.array([convert(key) for key in keys.tolist()], np.int64)[inverse]


def _thread(global_ids: Ints) -> Columns:
    """A global id has 24 bits for the thread, and above those 24 for the process."""
    known = np.where(global_ids == UNKNOWN, 0, global_ids)
    return {"process": (known >> 24) & 0xFFFFFF, "thread": known & 0xFFFFFF}
