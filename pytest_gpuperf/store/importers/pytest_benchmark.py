"""pytest-benchmark's JSON, from version 2.5 on. `--benchmark-json` and `--benchmark-save-data` keep the samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Run, Workload
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.foreign import PYTEST_BENCHMARK
from pytest_gpuperf.store.importers import runs
from pytest_gpuperf.store.importers.runs import Count, Seconds


class _Stats(Struct):
    median: Seconds
    iqr: Seconds
    rounds: Count
    data: list[Seconds] | None = None


class _Options(Struct, frozen=True):
    timer: str = "unknown"


class _Entry(Struct):
    name: str
    stats: _Stats
    fullname: str | None = None
    group: str | float | None = None
    params: dict[str, Any] | None = None
    options: _Options = _Options()


class _Cpu(Struct):
    brand_raw: str | None = None
    brand: str | None = None


class _Machine(Struct):
    cpu: _Cpu | str | None = None
    processor: str | None = None
    machine: str | None = None
    python_version: str | None = None

    @property
    def model(self) -> str:
        brand = (self.cpu.brand_raw or self.cpu.brand) if isinstance(self.cpu, _Cpu) else self.cpu
        return brand or self.processor or self.machine or "unknown processor"


class _Commit(Struct):
    id: str | None = None
    dirty: bool | None = None


class _File(Struct):
    machine_info: _Machine
    benchmarks: list[_Entry]
    commit_info: _Commit | None = None
    datetime: str = ""
    version: str | None = None


def read(tree: Any, path: Path) -> Iterator[Benchmark]:
    file = msgspec.convert(tree, _File)
    commit = file.commit_info or _Commit()
    versions = {PYTEST_BENCHMARK: file.version, "python": file.machine_info.python_version}
    environment = Environment(
        measured_at=file.datetime,
        commit=None if commit.id in ("unknown", "unversioned") else commit.id,
        dirty=bool(commit.dirty),
        versions={name: version for name, version in versions.items() if version},
    )
    for entry in file.benchmarks:
        yield Benchmark(
            id=entry.fullname or entry.name,
            test=entry.fullname or entry.name,
            target=Target(PYTEST_BENCHMARK, file.machine_info.model),
            group=None if entry.group is None else str(entry.group),
            method=Method(entry.options.timer, "warm"),
            workload=Workload(parameters=_plain(entry.params or {})),
            environment=environment,
            runs=(_run(entry.stats),),
        )


def _run(stats: _Stats) -> Run:
    if stats.data:
        return runs.from_samples(stats.data)
    return runs.from_figures(stats.median, stats.iqr * runs.IQR_TO_SD, stats.rounds)


def _plain(parameters: dict[str, Any]) -> dict[str, str]:
    """Objects are stored as their repr, whose address differs in every process."""
    texts = {name: repr(value) for name, value in parameters.items()}
    return {name: text for name, text in texts.items() if "UNSERIALIZABLE[" not in text}
