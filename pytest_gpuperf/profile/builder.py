"""Makes a profile from rows or from whole columns, and links them.

    build = Builder()
    build.add("calls", name="cudaLaunchKernel", start_ns=10, duration_ns=5, correlation=1)
    build.add("kernels", name="gemm", start_ns=100, duration_ns=30, correlation=1, grid=(8, 1, 1))
    profile = build.finish()

Keywords are the model's columns; a text column takes a str, and None is the column's default.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from pytest_gpuperf.profile.impossible_times import set_aside
from pytest_gpuperf.profile.linking import first_time, link, shift
from pytest_gpuperf.profile.model import Device, Layer, LayerKind, Profile
from pytest_gpuperf.profile.table import UNKNOWN, Table, distinct

_EMPTY = Profile().tables()


class Strings(dict[str | None, int]):
    """Gives each text its index when it is first looked up."""

    def __init__(self) -> None:
        super().__init__({None: UNKNOWN})

    def __missing__(self, text: str) -> int:
        index = self[text] = len(self) - 1
        return index

    def texts(self) -> tuple[str, ...]:
        return tuple(text for text in self if text is not None)


class Builder:
    def __init__(self, kind: LayerKind = "kineto", path: str = "") -> None:
        self.strings = Strings()
        self.devices: dict[int, Device] = {}
        self.notes: list[str] = []
        self.kind, self._path = kind, path
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._parts: dict[str, list[Table]] = defaultdict(list)
        self._sizes: dict[str, int] = defaultdict(int)

    def add(self, table: str, /, **row: Any) -> int:
        """Adds a row to the profile's table of that name. Other rows can refer to the number that is returned."""
        self._rows[table].append(row)
        self._sizes[table] += 1
        return self._sizes[table] - 1

    def extend(self, table: str, rows: int, /, **columns: Any) -> int:
        """Adds so many rows and returns the number of the first. Text columns hold indexes from `strings`."""
        self._flush(table)
        self._parts[table].append(_EMPTY[table].of(rows, **columns))
        self._sizes[table] += rows
        return self._sizes[table] - rows

    def size(self, table: str) -> int:
        return self._sizes[table]

    def finish(self, origin_ns: int = 0, *, from_first_event: bool = False) -> Profile:
        """Sorts, nests and links the rows, and empties the builder.

        Their times count from `origin_ns`. The origin moves to the first event if asked, or if that comes before it.
        """
        tables: dict[str, Any] = {}
        for name, empty in _EMPTY.items():
            self._flush(name)
            tables[name] = empty.concatenate(self._parts.pop(name, []))
        self.notes += set_aside(tables, self.strings.texts())
        first = first_time(tables) or 0
        if first < 0 or from_first_event:
            shift(tables, -first)
            origin_ns += first
        link(tables)
        used = {number for t in tables.values() if hasattr(t, "device") for number in distinct(t.device)} - {UNKNOWN}
        launches = len(tables["kernels"]) + int(tables["totals"].launches.clip(0).sum())
        return Profile(
            strings=self.strings.texts(),
            layers=(Layer(kind=self.kind, path=self._path, launches=launches, notes=tuple(self.notes)),),
            devices={number: self.devices.get(number, Device()) for number in sorted(used)} or self.devices,
            origin_ns=origin_ns,
            **tables,
        )

    def _flush(self, table: str) -> None:
        if not (rows := self._rows.pop(table, None)):
            return
        specs = {spec.name: spec.metadata for spec in _EMPTY[table].schema()}
        columns = {}
        for name in set().union(*rows):
            spec = specs[name]
            values: list[Any] = [row.get(name) for row in rows]
            if spec["refers"] == "strings":
                columns[name] = [self.strings[value] for value in values]
            else:
                fill = np.full(spec["shape"], spec["fill"]).tolist()
                columns[name] = [fill if value is None else value for value in values]
        self._parts[table].append(_EMPTY[table].of(len(rows), **columns))
