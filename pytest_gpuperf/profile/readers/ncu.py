"""Nsight Compute's CSV: launches with counters, in order but with no clock."""

import re
from collections import defaultdict
from decimal import Decimal
from functools import cache, reduce

from pytest_gpuperf.profile.builder import Builder
from pytest_gpuperf.profile.model import Device, Profile
from pytest_gpuperf.profile.readers import ncu_metrics
from pytest_gpuperf.profile.readers.ncu_pages import AGAIN, ProfiledLaunch, base_unit, read_figures, read_launches
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.records.errors import GpuperfError

_ABSENT = ("", "n/a", "no data", "nan", "-nan", "inf", "(!) n/a", "(!) nan", "error")
_LARGEST = {"s": 10**6, "byte/s": 10**18, "byte": 10**18, "hz": 10**12, "%": 10**6, None: 10**24}


def read(source: Source, text: str, rules_from: str = "") -> Profile | None:
    """None if the text is not Nsight Compute's. `rules_from` is another page of the same report."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not (page := read_launches(text)):
        _explain_log(text)
        return None
    launches, delimiter = page
    if (other := read_launches(rules_from)) and len(other[0]) == len(launches):
        for launch, same in zip(launches, other[0], strict=True):
            launch.rules = same.rules
    lines = {
        cell.text: cell.line
        for launch in reversed(launches)
        for cell in launch.cells
        if "__attribute_dis" not in cell.metric
    }
    figures = read_figures(dict(sorted(lines.items(), key=lambda item: item[1])), delimiter)
    build = Builder("ncu", str(source.path))
    named_devices: dict[str, int] = defaultdict(lambda: len(named_devices))
    range_row = cache(lambda parent, name: build.add("ranges", parent=parent, name=name))
    for launch in launches:
        innermost = reduce(range_row, launch.ranges, UNKNOWN)
        label = launch.identity["device"]
        _add(build, launch, figures, named_devices[label] if (device := _whole(label)) is None else device, innermost)
    if not launches:
        build.notes.append("It has no kernels: there is a header and no rows. Check ncu's -k, -s and -c filters.")
    elif untimed := len(launches) - build.size("kernels"):
        build.notes.append(
            f"{untimed} of its launches have no duration, so they give counters only. "
            "Add gpu__time_duration.sum to ncu's --metrics."
        )
    return build.finish()


def _add(
    build: Builder, launch: ProfiledLaunch, figures: dict[str, Decimal], device: int, innermost_range: int
) -> None:
    exact = _known_metrics(launch, figures)
    values = {name: float(value) for name, value in exact.items()}
    described = _device(launch, values)
    build.devices.setdefault(device, described)
    common = {
        "name": launch.name,
        "device": device,
        "range": innermost_range,
        "duration_ns": round(exact["duration"].scaleb(9)) if "duration" in exact else None,
        "grid": _dimensions(launch.identity["grid size"], values, "grid"),
        "block": _dimensions(launch.identity["block size"], values, "block"),
        **ncu_metrics.resources(values),
    }
    row = build.add("counters", **common, **ncu_metrics.counters(values, described))
    if common["duration_ns"] is not None:
        process, stream = _whole(launch.identity["process id"]), _whole(launch.identity["stream"])
        build.add("kernels", **common, process=process, stream=stream)
    cells, strings = [cell for cell in launch.cells if cell.text in figures], build.strings
    build.extend(
        "metrics",
        len(cells),
        counter=row,
        section=[strings[cell.section or None] for cell in cells],
        name=[strings[cell.metric] for cell in cells],
        unit=[strings[cell.unit or None] for cell in cells],
        value=[float(figures[cell.text]) for cell in cells],
    )
    for rule, message, speedup in launch.rules:
        gain = float(speedup.replace(",", ".")) if re.fullmatch(r"\d{1,3}([.,]\d+)?", speedup) else None
        build.add("advice", counter=row, rule=rule, message=message, speedup_pct=gain)


def _known_metrics(launch: ProfiledLaunch, figures: dict[str, Decimal]) -> dict[str, Decimal]:
    """In base units, under the short names of `ncu_metrics`."""
    values: dict[str, Decimal] = {}
    for cell in launch.cells:
        if not (meanings := ncu_metrics.meanings(cell.metric)) or cell.text.lower() in _ABSENT:
            continue
        unit, factor = base_unit(cell.unit)
        where = f"{cell.metric} at line {cell.line}"
        if not (key := meanings.get(unit) or meanings.get(None)):
            if cell.metric == "Memory Throughput" or "%" not in meanings:
                raise GpuperfError(f"{where} has the unit {cell.unit!r}, which is not known for it. {AGAIN}")
            continue
        if cell.text not in figures or not 0 <= figures[cell.text] * factor < _LARGEST.get(unit, _LARGEST[None]):
            raise GpuperfError(
                f"{where} is {cell.text!r}, which is not a figure that ncu prints. "
                f"A spreadsheet may have rounded it or made it a date. {AGAIN}"
            )
        values.setdefault(key, figures[cell.text] * factor)
    return values


def _whole(text: str) -> int | None:
    digits = re.fullmatch(r"(\d{1,15})(?:[.,]0{1,2})?|(\d{1,3}(?:\D\d{3}){1,4})", text, re.ASCII)
    return int(re.sub(r"\D", "", digits[1] or digits[2])) if digits else None


def _dimensions(text: str, values: dict[str, float], kind: str) -> tuple[int, ...] | None:
    """From its column; else from the metrics, of which the oldest versions have only the product."""
    sizes = [int(size) for size in re.findall(r"\d{1,10}", text)]
    if len(sizes) != 3:
        sizes = [int(values[name]) for axis in "xyz" if (name := f"{kind}_{axis}") in values]
    if len(sizes) != 3 and kind in values:
        sizes = [int(values[kind]), 1, 1]
    return tuple(sizes) if len(sizes) == 3 and max(sizes) < 2**31 else None


def _device(launch: ProfiledLaunch, values: dict[str, float]) -> Device:
    names = [cell.text for cell in launch.cells if cell.metric == "device__attribute_display_name"]
    names += [launch.identity[title] for title in ("device name", "device") if _whole(launch.identity[title]) is None]
    version = re.fullmatch(r"(\d{1,2})(?:[.,](\d)0*)?", launch.identity["cc"])
    capability = (int(version[1]), int(version[2] or 0)) if version else None
    return ncu_metrics.device(next(filter(None, names), None), capability, values)


def _explain_log(text: str) -> None:
    if error := re.search(r"^==ERROR== (.{1,300})", text, re.MULTILINE):
        raise GpuperfError(f"it has no kernels, because Nsight Compute failed: {error[1]}")
    if "No kernels were profiled" in text:
        raise GpuperfError("it has no kernels: Nsight Compute profiled none. Check its -k, -s and -c filters")
    if "==PROF==" in text or "Section: GPU Speed Of Light" in text:
        raise GpuperfError(f"it is Nsight Compute's log or text page, with no table. {AGAIN}")
    if text.startswith('"ID","') and "\n" not in text.strip():
        raise GpuperfError(f"it is truncated in its header. {AGAIN}")
