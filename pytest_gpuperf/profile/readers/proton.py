"""Triton Proton's hatchet files: a call tree of totals, and then the devices."""

import re
from typing import Any

from msgspec import Raw, Struct

from pytest_gpuperf.kernels.code.names import demangle
from pytest_gpuperf.profile.builder import Builder
from pytest_gpuperf.profile.model import Device, Profile
from pytest_gpuperf.profile.readers import labels
from pytest_gpuperf.profile.readers.flops import peak_flops_per_s
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.inputs import decode_json

_MAX_FIGURE = 2**53


class _Label(Struct):
    name: str


class _Node(Struct):
    frame: _Label
    metrics: dict[str, Any] = {}
    children: "list[_Node]" = []

    def __post_init__(self) -> None:
        self.metrics = {key.lower().replace("_", ""): value for key, value in self.metrics.items()}

    def figure(self, key: str) -> float | None:
        value = self.metrics.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 <= value < 1e30):
            raise GpuperfError(f"it is damaged: the {key} of {self.frame.name} is {value!r}")
        return value

    def declared(self) -> dict[str, float]:
        flops = [self.figure(key) or 0 for key in self.metrics if re.fullmatch(r"flops\d*", key)]
        return {name: value for name, value in (("flops", sum(flops)), ("bytes", self.figure("bytes"))) if value}

    @property
    def is_kernel(self) -> bool:
        return self.figure("time (ns)") is not None and bool(self.figure("time (ns)") or self.figure("count"))


def read(source: Source, items: list[Raw]) -> Profile:
    build = Builder("proton", str(source.path))
    root: _Node = decode_json(bytes(items[0]), _Node)
    waiting = [(child, root, UNKNOWN, UNKNOWN) for child in root.children[::-1]]
    while waiting:
        node, scope, op, frame = waiting.pop()
        if node.is_kernel:
            _add_kernel(build, node, scope, op, frame)
        elif node.children and (place := labels.parse_frame(node.frame.name)).file:
            frame = build.add("frames", **place._asdict(), parent=frame)
        elif node.children:
            op = build.add("ops", name=node.frame.name, parent=op, frame=frame)
        waiting += [(child, node, op, frame) for child in node.children[::-1]]
    vendors = decode_json(bytes(items[1]), dict[str, dict[str, dict[str, Any]]]) if len(items) > 1 else {}
    for vendor, devices in vendors.items():
        build.devices |= {_number(number): _device(vendor, facts) for number, facts in devices.items()}
    if not build.size("totals"):
        build.notes.append("It has no kernels: none ran between proton.start() and proton.finalize().")
    return build.finish()


def _add_kernel(build: Builder, node: _Node, scope: _Node, op: int, frame: int) -> None:
    time_ns, launches = round(node.figure("time (ns)") or 0), round(node.figure("count") or 0)
    if not launches or max(time_ns, launches) > _MAX_FIGURE:
        raise GpuperfError(f"it is damaged: {node.frame.name} has {launches} launches that take {time_ns} ns")
    kernel = {"name": demangle(node.frame.name), "device": _number(node.metrics.get("deviceid"))}
    build.add("totals", **kernel, launches=launches, duration_ns=time_ns, op=op, frame=frame)
    if declared := node.declared() or (scope.declared() if len(scope.children) == 1 else {}):
        each = {name: value / launches for name, value in declared.items()}
        rate = declared["bytes"] * 1e9 / time_ns if "bytes" in declared and time_ns else None
        build.add("counters", **kernel, **each, duration_ns=round(time_ns / launches), dram_bytes_per_s=rate)


def _number(value: object) -> int:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,9})(?:\.0)?", str(value))) else 0


def _device(vendor: str, facts: dict[str, Any]) -> Device:
    """Clocks are in kHz, and memory moves data twice in a cycle."""
    arch, sm_count = str(facts.get("arch", "")), _number(facts.get("num_sms")) or None
    capability = divmod(_number(arch), 10) if vendor == "CUDA" and _number(arch) else None
    return Device(
        name=f"sm_{arch}" if capability else arch or None,
        compute_capability=capability,
        sm_count=sm_count,
        peak_bytes_per_s=2000 * _number(facts.get("memory_clock_rate")) * _number(facts.get("bus_width")) / 8 or None,
        peak_flops_per_s=peak_flops_per_s(capability, sm_count, 1000 * _number(facts.get("clock_rate"))),
    )
