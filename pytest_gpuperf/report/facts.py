"""What is recorded of a benchmark and of its baseline, side by side, with the real changes marked."""

from collections.abc import Mapping, Sequence

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Launch
from pytest_gpuperf.report import resources
from pytest_gpuperf.report.plots import when
from pytest_gpuperf.report.text import printable

# These differ between any two runs, or are never compared, so a difference in them is no change.
_MEASURED = ("measured", "host time", "bandwidth", "bus bandwidth", "compute", "items", "extra info", "work")

Fact = tuple[str, bool, list[str]]
"""A label, whether the fact changed, and its value on each side."""


def side_by_side(sides: Sequence[Benchmark]) -> list[Fact]:
    found = _compared(list(map(_facts, sides)))
    for label in ("versions", "metadata"):
        entries = _compared([dict(sorted(getattr(side.environment, label).items())) for side in sides])
        found += [entry for entry in entries if entry[1]]
        if rest := [(name, values) for name, changed, values in entries if not changed]:
            listed = [", ".join(f"{name} {values[side]}" for name, values in rest) for side in range(len(sides))]
            found.append((label, False, listed))
    return found


def _compared(sides: Sequence[Mapping[str, str | None]]) -> list[Fact]:
    """A fact that one side lacks is unknown, and has not changed."""
    return [
        (
            printable(label),
            label not in _MEASURED and len({side.get(label) or None for side in sides} - {None}) > 1,
            [printable(side.get(label) or units.UNKNOWN) for side in sides],
        )
        for label in dict.fromkeys(label for side in sides for label, fact in side.items() if fact)
    ]


def _launch(launch: Launch) -> str:
    return f"{launch.kernel}, grid {units.shape(launch.grid)}, block {units.shape(launch.block)}"


def _facts(benchmark: Benchmark) -> dict[str, str | None]:
    footprint = benchmark.footprint
    peak = f" ({units.percent(benchmark.peak_share)} of peak)" if benchmark.peak_share else ""
    counts = {"kernels": footprint.kernels, "copies": footprint.copies, "allocations": footprint.allocations}
    return {
        "measured": when(benchmark.environment),
        "group": benchmark.group,
        "method": f"{benchmark.method.timer} timer, {benchmark.method.cache} cache" if benchmark.runs else None,
        "parameters": ", ".join(map("=".join, sorted(benchmark.workload.parameters.items()))),
        "arguments": ", ".join(benchmark.workload.arguments),
        "launch": _launch(benchmark.launch) if benchmark.launch else None,
        **{label: fact for label, fact in resources.facts(benchmark).items() if label != "one call"},
        **{label: str(count) for label, count in counts.items() if count is not None},
        "peak memory": None if footprint.peak_bytes is None else units.size(footprint.peak_bytes),
        "host time": units.duration(benchmark.host_s) if benchmark.host_s else None,
        "bandwidth": units.rate(benchmark.bytes_per_s, "B") + peak if benchmark.bytes_per_s else None,
        "bus bandwidth": units.rate(benchmark.bus_bytes_per_s, "B") if benchmark.bus_bytes_per_s else None,
        "compute": units.rate(benchmark.flops_per_s, "FLOP") if benchmark.flops_per_s else None,
        "items": units.rate(benchmark.items_per_s, "items") if benchmark.items_per_s else None,
        "extra info": ", ".join(f"{name}={value}" for name, value in sorted(benchmark.extra_info.items())),
    }
