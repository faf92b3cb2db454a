"""A result file of airspeed velocity (asv), in version 1 or 2. `--record-samples` keeps the samples."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Run, Workload
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import ASV
from pytest_gpuperf.records.result import AbsenceKind, Result
from pytest_gpuperf.store.importers import runs
from pytest_gpuperf.store.importers.runs import Count, Seconds

_VERSIONS = (1, 2)
_MOST_COMBINATIONS = 10**5  # of one benchmark's parameters: asv starts a process for each
_TIMING_NAME = re.compile(r"(?:^|\.)(?:[Tt]ime(?:raw)?_|Time(?:raw)?[A-Z])[^.]*$")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")  # in a parameter's repr, it differs in every process


class _Row(Struct):
    """Each list has an item for each combination of the parameters. A result is None if it failed, NaN if skipped."""

    result: list[Any] | None = None
    params: list[list[str]] | None = None
    version: str | None = None
    started_at: Annotated[float, Meta(ge=0, le=1e14)] | None = None
    stats_q_25: list[Seconds | None] | None = None
    stats_q_75: list[Seconds | None] | None = None
    stats_repeat: list[Count | None] | None = None
    samples: list[list[Seconds] | None] | None = None


class _File(Struct):
    commit_hash: str
    results: dict[str, Any]
    params: dict[str, Any] = {}
    requirements: dict[str, Any] = {}
    result_columns: list[str] = []
    benchmark_version: dict[str, str | None] = {}
    started_at: dict[str, float | None] = {}


def read(tree: Any, path: Path) -> Iterator[Benchmark | Result]:
    if (version := tree.get("version")) not in _VERSIONS:
        raise GpuperfError(f"it is in version {version!r} of asv's format, and this reads versions 1 and 2")
    file, units = msgspec.convert(tree, _File), _units(path)
    if version == 2 and "result" not in file.result_columns:
        raise GpuperfError("it is in version 2 of asv's format, but its result_columns do not name the result")
    target = Target(ASV, str(file.params.get("cpu") or file.params.get("machine") or "unknown processor"))
    for name, given in file.results.items():
        try:
            columns = _version_1(file, name) if version == 1 else _version_2(file, given)
            row = msgspec.convert(columns, _Row)
            is_time = units[name] == "seconds" if name in units else bool(row.stats_repeat or _TIMING_NAME.search(name))
            yield from _entries(file, name, row, target) if is_time else [runs.without_time(name, target, "not a time")]
        except (msgspec.ValidationError, GpuperfError) as error:
            raise GpuperfError(f"{name} is not laid out as asv writes it ({error})") from None


def _units(path: Path) -> dict[str, object]:
    """asv keeps them in the folder above. Without that file, only the names tell a time from a size or a count."""
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        described = json.loads((path.absolute().parent.parent / "benchmarks.json").read_bytes())
        return {name: facts["unit"] for name, facts in described.items() if isinstance(facts, dict) and "unit" in facts}
    return {}


def _version_2(file: _File, given: Any) -> dict[str, Any]:
    return dict(zip(file.result_columns, msgspec.convert(given, list[Any]), strict=False))


def _version_1(file: _File, name: str) -> dict[str, Any]:
    """With no parameters, a value may stand alone in place of a list, or of the whole entry."""
    given = file.results[name]
    entry = given if isinstance(given, dict) else {"result": given}
    result, samples, stats = (entry.get(key) for key in ("result", "samples", "stats"))
    result, stats = (each if isinstance(each, list | None) else [each] for each in (result, stats))
    if isinstance(samples, list) and samples and isinstance(samples[0], int | float):
        samples = [samples]
    stats = msgspec.convert(stats or [], list[dict[str, Any] | None])
    columns = {f"stats_{key}": [(each or {}).get(key) for each in stats] for key in ("q_25", "q_75", "repeat")}
    facts = {"version": file.benchmark_version.get(name), "started_at": file.started_at.get(name)}
    return columns | facts | {"result": result, "params": entry.get("params"), "samples": samples}


def _entries(file: _File, name: str, row: _Row, target: Target) -> Iterator[Benchmark | Result]:
    count = math.prod(map(len, row.params or ()))
    lists = row.result, row.stats_q_25, row.stats_q_75, row.stats_repeat, row.samples
    if count > _MOST_COMBINATIONS or any(each and len(each) != count for each in lists):
        raise GpuperfError(f"its figures do not match its {count} combinations of parameters")
    started = datetime.fromtimestamp(row.started_at / 1e3, UTC).isoformat(timespec="seconds") if row.started_at else ""
    versions = {library: str(version) for library, version in file.requirements.items() if version}
    environment = Environment(measured_at=started, commit=file.commit_hash, versions=versions)
    # asv does not compare results across a change to the benchmark's own code, and neither do we.
    workload = Workload(parameters={"asv version": row.version[:12]} if row.version else {})
    for at, values in enumerate(product(*row.params or ())):
        full_name = _ADDRESS.sub("", f"{name}({', '.join(values)})") if values else name
        result = row.result[at] if row.result else None
        if result is None or (isinstance(result, float) and math.isnan(result)):
            kind: AbsenceKind = "failed" if result is None else "skipped"
            yield runs.without_time(full_name, target, kind, kind)
            continue
        run = _run(msgspec.convert(result, Seconds), row, at)
        yield Benchmark(
            id=full_name,
            test=full_name,
            target=target,
            method=Method("timeit", "warm"),
            workload=workload,
            environment=environment,
            runs=(run,),
        )


def _run(median_s: float, row: _Row, at: int) -> Run:
    if row.samples and len(samples_s := row.samples[at] or ()) > 1:
        return runs.from_samples(samples_s, median_s)
    lower_s, upper_s = (quartiles[at] if quartiles else None for quartiles in (row.stats_q_25, row.stats_q_75))
    deviation_s = None if lower_s is None or upper_s is None else abs(upper_s - lower_s) * runs.IQR_TO_SD
    return runs.from_figures(median_s, deviation_s, (row.stats_repeat[at] if row.stats_repeat else None) or 1)
