"""What is recorded of a benchmark, as labelled texts: for `gpuperf show`, and beside its baseline on the page."""

from collections.abc import Mapping, Sequence

from pytest_gpuperf.gate import findings, tuning
from pytest_gpuperf.gate.dry_runs import local_bytes
from pytest_gpuperf.gate.resources import kernel_facts
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Environment
from pytest_gpuperf.records.footprint import LaunchGroup
from pytest_gpuperf.records.statistics import Point
from pytest_gpuperf.report.text import printable

RESOURCES = ("regs", "shared", "local", "spills", "occupancy")
# These differ between any two runs, or are never compared, so a difference in them is no change.
_MEASURED = ("measured", "work", "host time", "bandwidth", "bus bandwidth", "of peak", "compute", "items", "extra info")

Fact = tuple[str, bool, list[str]]
"""A label, whether the fact changed, and its value on each side."""


def facts(benchmark: Benchmark) -> dict[str, str]:
    """Return what is known, by label."""
    footprint, launch = benchmark.footprint, benchmark.launch
    counts = {"kernels": footprint.kernels, "copies": footprint.copies, "allocations": footprint.allocations}
    found = {
        "measured": when(benchmark.environment),
        "group": benchmark.group,
        "method": benchmark.runs and f"{benchmark.method.timer} timer, {benchmark.method.cache} cache",
        "parameters": pairs(benchmark.workload.parameters),
        "arguments": ", ".join(benchmark.workload.arguments),
        "launch": launch and f"{launch.kernel}, grid {units.shape(launch.grid)}, block {units.shape(launch.block)}",
        "resources": footprint.resources
        and ", ".join(map(" ".join, zip(RESOURCES, resource_cells(benchmark), strict=True))),
        **{label: str(count) for label, count in counts.items() if count is not None},
        "peak memory": units.size(footprint.peak_bytes),
        "work": "; ".join(map(_work, footprint.work)),
        "autotuner": "; ".join(f"{choice.kernel}: {choice.config}" for choice in tuning.usual(benchmark.runs)),
        "machine code": not footprint.binary
        and "; ".join(f"{name} {code.digest} ({findings.describe(code)})" for name, code in footprint.code.items()),
        **rates(benchmark),
        "extra info": pairs(benchmark.extra_info),
    }
    return {label: str(fact) for label, fact in found.items() if fact and fact != units.UNKNOWN}


def rates(benchmark: Benchmark) -> dict[str, str]:
    """Return the host's time and the throughput, by label."""
    return {
        "host time": units.duration(benchmark.host_s),
        "bandwidth": units.rate(benchmark.bytes_per_s, "B"),
        "bus bandwidth": units.rate(benchmark.bus_bytes_per_s, "B"),
        "of peak": units.percent(benchmark.peak_share),
        "compute": units.rate(benchmark.flops_per_s, "FLOP"),
        "items": items_rate(benchmark.items_per_s),
    }


def items_rate(per_s: float | None) -> str:
    return units.rate(per_s, " items").replace("  ", " ")


def resource_cells(benchmark: Benchmark | None) -> Sequence[str]:
    """Return a text for each of `RESOURCES`. Of several kernels, it is the most that any takes."""
    if benchmark and benchmark.footprint.dry_run and (work := benchmark.footprint.work):
        shared, local = max(each.shared_bytes or 0 for each in work), max(map(local_bytes, work))
        return str(benchmark.footprint.registers), units.size(shared), units.size(local), units.UNKNOWN, units.UNKNOWN
    if benchmark and benchmark.footprint.binary:
        local = max((each.local_bytes or 0 for each in benchmark.footprint.code.values()), default=0)
        return str(benchmark.footprint.registers), units.UNKNOWN, units.size(local), units.UNKNOWN, units.UNKNOWN
    if benchmark is None or (found := benchmark.footprint.resources) is None:
        return [units.UNKNOWN] * len(RESOURCES)
    return (
        str(found.registers),
        units.size(found.static_shared_bytes + found.dynamic_shared_bytes),
        units.size(found.local_bytes),
        units.size(found.spill_store_bytes),
        units.share(found.occupancy) + (f" ({found.limiter})" if found.limiter else ""),
    )


def when(source: Environment | Point) -> str:
    text = source.measured_at or units.UNKNOWN
    if source.commit:
        text += f", commit {source.commit[:10]}"
        if source.dirty:
            text += " with changes"
    return printable(text)


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(values.items()))


def side_by_side(sides: Sequence[Benchmark]) -> list[Fact]:
    """Return the facts of each side. Of the versions and the metadata, each that changed has a line of its own."""
    found = _compared(list(map(facts, sides)))
    for label in ("versions", "metadata"):
        entries = _compared([dict(sorted(getattr(side.environment, label).items())) for side in sides])
        found += [entry for entry in entries if entry[1]]
        if rest := [(name, values) for name, changed, values in entries if not changed]:
            listed = [", ".join(f"{name} {values[side]}" for name, values in rest) for side in range(len(sides))]
            found.append((label, False, listed))
    return found


def _compared(sides: Sequence[Mapping[str, str]]) -> list[Fact]:
    """Set the sides' facts together. One that a side lacks is unknown, and has not changed."""
    return [
        (
            printable(label),
            label not in _MEASURED and len({side.get(label) or None for side in sides} - {None}) > 1,
            [printable(side.get(label) or units.UNKNOWN) for side in sides],
        )
        for label in dict.fromkeys(label for side in sides for label, fact in side.items() if fact)
    ]


def _work(work: LaunchGroup) -> str:
    known = [] if work.duration_ns is None else [units.duration(work.duration_ns * 1e-9)]
    known += [f"{name} {fact}" for name, fact in kernel_facts(work).items()]
    return f"{work.count} x {work.name} ({', '.join(known)})"
