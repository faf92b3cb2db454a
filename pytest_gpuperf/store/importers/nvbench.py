"""Version 1 of nvbench's JSON. `--jsonbin` keeps the samples in a folder beside the file."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import NVBENCH
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.store import format
from pytest_gpuperf.store.importers import runs
from pytest_gpuperf.store.inputs import check_size

EVENT_STEPS_S = (1024e-9, 32e-9)  # a median that is a multiple of one of these can only move by whole steps
SAME_MEAN = 1e-5  # samples are float32; further from the file's mean than this, they are another run's

_LAYOUT = 1
# What is read, best first: the prefix of its tags, its clock, and the state of the cache.
_MEASUREMENTS = (("nv/cold", "gpu", "cold"), ("nv/cpu_only", "cpu", "warm"), ("nv/batch", "gpu", "warm"))


class _Value(Struct):
    name: str = ""
    value: str | float | None = None


class _Summary(Struct):
    tag: str
    hint: str = ""
    data: list[_Value] | None = None

    def get(self, name: str) -> str | float | None:
        return next((each.value for each in self.data or () if each.name == name), None)


class _State(Struct):
    name: str
    device: int | None = None
    summaries: list[_Summary] | None = None
    is_skipped: bool = False
    skip_reason: str = ""


class _Entry(Struct):
    name: str
    states: list[_State] | None


class _Device(Struct):
    id: int
    name: str
    global_memory_bus_bandwidth: Annotated[float, Meta(ge=0, le=1e18)] | None = None


class _Version(Struct, frozen=True):
    major: int = _LAYOUT
    string: str = ""


class _Versions(Struct, frozen=True):
    json: _Version = _Version()
    nvbench: _Version = _Version()


class _Meta(Struct, frozen=True):
    version: _Versions = _Versions()


class _Header(Struct):
    meta: _Meta = _Meta()


class _File(Struct):
    devices: list[_Device] | None
    benchmarks: list[_Entry] | None


def read(tree: Any, path: Path) -> Iterator[Benchmark | Result]:
    version = msgspec.convert(tree, _Header).meta.version
    if version.json.major > _LAYOUT:
        raise GpuperfError(f"it is in version {version.json.major} of nvbench's JSON, and this reads up to {_LAYOUT}")
    file, samples = msgspec.convert(tree, _File), _Samples(path)
    states = [(entry.name, state) for entry in file.benchmarks or () for state in entry.states or ()]
    places = _places(file.devices or [], {state.device for _, state in states})
    versions = {NVBENCH: version.nvbench.string} if version.nvbench.string else {}
    for benchmark, state in states:
        axes = re.sub(r"^Device=\S+ ?", "", state.name)
        name = f"{benchmark}[{axes}]" if axes else benchmark
        target, peak = places[state.device]
        if state.is_skipped:
            yield runs.without_time(name, target, f"skipped: {state.skip_reason}", "skipped")
            continue
        try:
            measured = _measured(state, samples)
        except GpuperfError as error:
            raise GpuperfError(f"{name}: {error}") from None
        if measured is None:
            yield runs.without_time(name, target, "nvbench gives no time for it")
            continue
        method, run, moved = measured
        environment = Environment(measured_at="", peak_bytes_per_s=peak, versions=versions)
        yield Benchmark(
            id=name, test=name, target=target, method=method, bytes=moved, environment=environment, runs=(run,)
        )


def _places(devices: list[_Device], used: set[int | None]) -> dict[int | None, tuple[Target, float | None]]:
    """The target and peak bandwidth for each device. GPUs of one model are told apart by their numbers."""
    found = {device.id: device for device in devices if device.id in used}
    if unknown := used - found.keys() - {None}:
        raise GpuperfError(f"a benchmark ran on device {unknown.pop()}, which its list of devices lacks")
    models = Counter(device.name for device in found.values())
    places: dict[int | None, tuple[Target, float | None]] = {None: (Target(NVBENCH, "no GPU"), None)}
    for number, device in found.items():
        tag = f"device {number}" if models[device.name] > 1 else ""
        places[number] = Target(NVBENCH, device.name, tag), device.global_memory_bus_bandwidth
    return places


class _Samples:
    """The files of `--jsonbin`. They are looked for only beside the JSON, wherever it says that they were written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_read = 0

    def of(self, state: _State, count: int, mean_s: float) -> NDArray[np.float64] | None:
        for summary in (each for each in state.summaries or () if each.hint == "file/sample_times"):
            written = PureWindowsPath(str(summary.get("filename")))  # it takes either kind of slash
            for folder in (f"{self._path.name.removesuffix('.gz')}-bin", written.parent.name):
                if folder.endswith("-bin"):
                    samples_s = self._read(self._path.parent / folder / written.name, count)
                    if samples_s is not None and math.isclose(samples_s.mean(), mean_s, rel_tol=SAME_MEAN):
                        return samples_s
        return None

    def _read(self, path: Path, count: int) -> NDArray[np.float64] | None:
        with suppress(OSError, ValueError):
            if path.is_file() and path.stat().st_size == 4 * count:
                self._bytes_read += 8 * count
                check_size(self._bytes_read, format.MAX_BYTES)
                samples_s = np.fromfile(path, "<f4")
                if samples_s.min() >= 0 and samples_s.max() <= runs.LONGEST_S:
                    return samples_s.astype(np.float64)
        return None


def _measured(state: _State, samples: _Samples) -> tuple[Method, Run, float | None] | None:
    """How it was timed, the run, and the bytes that it moves."""
    figures = {each.tag: each.get("value") for each in state.summaries or ()}
    for prefix, clock, cache in _MEASUREMENTS:
        time = f"{prefix}/time/{clock}"
        if (mean_s := _figure(figures, f"{time}/mean", runs.LONGEST_S)) is None:
            continue
        if not (count := int(_figure(figures, f"{prefix}/sample_size", 1e15) or 0)):
            raise GpuperfError(f"it has a time, but no {prefix}/sample_size above zero")
        median_s, statistic = _figure(figures, f"{time}/median", runs.LONGEST_S), "median"
        noise = _figure(figures, f"{time}/stdev/relative")
        deviation_s = None if noise is None else noise * mean_s
        if (samples_s := samples.of(state, count, mean_s)) is not None:
            run = runs.from_samples(samples_s)
        elif median_s is None:
            run, statistic = runs.from_figures(mean_s, deviation_s, count), "mean"
        else:
            ranges_s = (_figure(figures, f"{time}/{name}/absolute") for name in ("iqr", "ir"))
            deviation_s = next((each * runs.IQR_TO_SD for each in ranges_s if each is not None), deviation_s)
            run = runs.from_figures(median_s, deviation_s, count, _step_s(median_s) if clock == "gpu" else 0.0)
        rate = _figure(figures, f"{prefix}/bw/global/bytes_per_second")
        timer = f"{statistic} {clock.upper()} time"
        if prefix == "nv/batch":
            timer += " in a batch"
        return Method(timer, cache), run, rate * mean_s if rate else None
    return None


def _figure(figures: dict[str, str | float | None], tag: str, most: float = 1e30) -> float | None:
    """Figures are written as text. One that could not be had is null, "inf" or "nan"."""
    given = figures.get(tag)
    try:
        value = math.nan if given is None else float(given)
    except ValueError:
        raise GpuperfError(f"its {tag} is {given!r}, which is not a number") from None
    if math.isfinite(value) and not 0 <= value <= most:
        raise GpuperfError(f"its {tag} is {given}, which is negative or absurd")
    return value if math.isfinite(value) else None


def _step_s(median_s: float) -> float:
    return next((step_s for step_s in EVENT_STEPS_S if abs(math.remainder(median_s, step_s)) < 1e-9), 0.0)
