"""Our results and baselines: each timed call is a launch that has an order, and no clock."""

from collections import Counter

from pytest_gpuperf.profile.builder import Builder
from pytest_gpuperf.profile.model import Device, Profile
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.store import format as stored


def read(source: Source, data: bytes) -> Profile:
    benchmarks = stored.parse(data).benchmarks
    build = Builder("results", str(source.path))
    targets = sorted({benchmark.target for benchmark in benchmarks})
    uses = Counter(benchmark.id for benchmark in benchmarks)
    for benchmark in benchmarks:
        device = targets.index(benchmark.target)
        build.devices[device] = Device(
            name=benchmark.target.model, peak_bytes_per_s=benchmark.environment.peak_bytes_per_s
        )
        name = benchmark.id if uses[benchmark.id] == 1 else f"{benchmark.id} ({benchmark.target})"
        _add(build, benchmark, name, device)
    runs = [run for benchmark in benchmarks for run in benchmark.runs]
    kept, timed = sum(len(run.samples_ns) for run in runs), sum(run.summary.count for run in runs)
    if kept < timed:
        build.notes.append(
            f"It holds {kept:,} of the {timed:,} launches that were timed. A file from --gpuperf-json holds them all."
        )
    if any(target.backend == "host" for target in targets):
        build.notes.append("Its benchmarks from the host backend are wall-clock times on the CPU, not GPU time.")
    if not runs:
        cause = "its kernels were compiled and not launched" if benchmarks else "no benchmark was measured"
        build.notes.append(f"It has no kernels: {cause}.")
    return build.finish()


def _add(build: Builder, benchmark: Benchmark, name: str, device: int) -> None:
    launch, resources = benchmark.launch, benchmark.footprint.resources
    registers = resources.registers if resources else benchmark.footprint.registers
    shape = {
        "device": device,
        "grid": (*launch.grid, 1, 1, 1)[:3] if launch else (UNKNOWN,) * 3,
        "block": (*launch.block, 1, 1, 1)[:3] if launch else (UNKNOWN,) * 3,
        "registers": UNKNOWN if registers is None else registers,
        "shared_bytes": resources.static_shared_bytes + resources.dynamic_shared_bytes if resources else UNKNOWN,
    }
    for number, run in enumerate(benchmark.runs):
        for durations, warmup in ((run.warmup_ns, True), (run.samples_ns, False)):
            series = {"name": build.strings[name], "process": number, "stream": UNKNOWN, "warmup": warmup}
            build.extend("kernels", len(durations), duration_ns=durations, **series, **shape)
    occupancy = resources.occupancy if resources else None
    if resources or benchmark.bytes is not None or benchmark.flops is not None:
        build.add(
            "counters",
            name=name,
            duration_ns=round(benchmark.median_s * 1e9) if benchmark.runs else None,
            bytes=benchmark.bytes,
            flops=benchmark.flops,
            dram_bytes_per_s=benchmark.bytes_per_s,
            theoretical_occupancy_pct=None if occupancy is None else 100 * occupancy,
            **shape,
        )
