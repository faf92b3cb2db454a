"""Google Benchmark's JSON, from version 1.5 on. Each repetition gives one sample: the mean over its iterations."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import GOOGLE_BENCHMARK
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.store.importers import runs
from pytest_gpuperf.store.importers.runs import Count

_SCHEMA = 1
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_TARGET = Target(GOOGLE_BENCHMARK, "unnamed hardware")  # its files name neither the processor nor the GPU


class _Row(Struct):
    name: str
    run_type: Literal["iteration", "aggregate"]
    run_name: str | None = None
    aggregate_name: str | None = None
    family_index: int = 0
    per_family_instance_index: int = 0
    repetitions: int = 0
    threads: int = 1
    real_time: float | None = None
    cpu_time: float | None = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    bytes_per_second: float | None = None
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""

    @property
    def time_s(self) -> float:
        """The wall clock's, or with `UseManualTime` the benchmark's own. CPU time would leave out the GPU's work."""
        if self.real_time is None or not 0 <= (time_s := self.real_time * _SECONDS[self.time_unit]) <= runs.LONGEST_S:
            raise GpuperfError(f"{self.name}: its real_time is {self.real_time}, which is negative or absurd")
        return time_s


class _Context(Struct):
    date: str = ""
    host_name: str | None = None
    library_version: str | None = None
    library_build_type: str | None = None
    json_schema_version: int = _SCHEMA


class _Header(Struct):
    context: _Context


class _File(Struct):
    benchmarks: list[_Row]


def read(tree: Any, path: Path) -> Iterator[Benchmark | Result]:
    context = msgspec.convert(tree, _Header).context
    if (version := context.json_schema_version) > _SCHEMA:
        raise GpuperfError(f"it is in version {version} of Google Benchmark's JSON, and this reads up to {_SCHEMA}")
    facts = {"host": context.host_name, "library build": context.library_build_type}
    environment = Environment(
        measured_at=context.date,
        versions={GOOGLE_BENCHMARK: context.library_version} if context.library_version else {},
        metadata={name: fact for name, fact in facts.items() if fact},
    )
    families: dict[tuple[str, int, int], list[_Row]] = defaultdict(list)
    for row in msgspec.convert(tree, _File).benchmarks:
        if row.aggregate_name not in ("BigO", "RMS"):  # these fit a curve through several benchmarks
            families[row.run_name or row.name, row.family_index, row.per_family_instance_index].append(row)
    for (name, _, _), rows in families.items():
        yield _entry(name, rows, environment)


def _entry(name: str, rows: list[_Row], environment: Environment) -> Benchmark | Result:
    if failed := next((row for row in rows if row.error_occurred), None):
        return runs.without_time(name, _TARGET, f"failed: {failed.error_message}", "failed")
    if not (measured := [row for row in rows if not row.skipped]):
        return runs.without_time(name, _TARGET, f"skipped: {rows[0].skip_message}", "skipped")
    if not (run := _run([row for row in measured if row.real_time is not None and math.isfinite(row.real_time)])):
        return runs.without_time(name, _TARGET, "the file gives no time for it")
    method = Method("mean manual time" if "manual_time" in name.split("/") else "mean real time", "warm")
    moved = _bytes(name, measured[0])
    return Benchmark(
        id=name, test=name, target=_TARGET, method=method, bytes=moved, environment=environment, runs=(run,)
    )


def _run(rows: list[_Row]) -> Run | None:
    samples_s = [row.time_s for row in rows if row.aggregate_name is None]
    if len(samples_s) > 1:
        return runs.from_samples(samples_s, statistics.median(samples_s))
    if samples_s:
        return runs.from_figures(samples_s[0], None, 1)
    aggregates = {row.aggregate_name: row for row in rows}
    if not (centre := aggregates.get("median") or aggregates.get("mean")):
        return None
    deviation_s = aggregates["stddev"].time_s if "stddev" in aggregates else None
    count = centre.repetitions or 2  # it takes two to have aggregates
    return runs.from_figures(centre.time_s, deviation_s, msgspec.convert(count, Count))


def _bytes(name: str, row: _Row) -> float | None:
    """For each iteration. The file's rate is by CPU time, unless the benchmark's name says otherwise."""
    time = row.real_time if {"real_time", "manual_time"} & set(name.split("/")) else row.cpu_time
    if row.threads > 1 or row.aggregate_name or not (row.bytes_per_second and time):
        return None
    moved = row.bytes_per_second * time * _SECONDS[row.time_unit]
    return moved if 0 < moved < 1e18 else None
