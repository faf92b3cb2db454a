"""Kernel resources and footprints as text."""

from collections.abc import Mapping, Sequence

from pytest_gpuperf.gate import findings, tuning
from pytest_gpuperf.gate.resources import kernel_facts
from pytest_gpuperf.gate.triton import local_bytes
from pytest_gpuperf.kernels.code import tools
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Footprint, Work
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.report.text import wrapped

HEADERS = ("regs", "shared", "local", "spills", "occupancy")


def cells(benchmark: Benchmark | None) -> Sequence[str]:
    found = benchmark.footprint.resources if benchmark else None
    if benchmark and benchmark.footprint.dry_run and (work := benchmark.footprint.work):  # the most that any takes
        shared, local = max(each.shared_bytes or 0 for each in work), max(map(local_bytes, work))
        return str(benchmark.footprint.registers), units.size(shared), units.size(local), units.UNKNOWN, units.UNKNOWN
    if found is None:
        return [units.UNKNOWN] * len(HEADERS)
    return (
        str(found.registers),
        units.size(found.static_shared_bytes + found.dynamic_shared_bytes),
        units.size(found.local_bytes),
        units.size(found.spill_store_bytes),
        units.share(found.occupancy) + (f"\n({found.limiter})" if found.limiter else ""),
    )


def facts(benchmark: Benchmark) -> Mapping[str, str]:
    """For `gpuperf show`. What is unknown as a whole is empty."""
    footprint = benchmark.footprint
    resources = ", ".join(f"{name} {cell}" for name, cell in zip(HEADERS, cells(benchmark), strict=True))
    return {
        "resources": resources.replace("\n", " ") if footprint.resources else "",
        "one call": "" if footprint == Footprint() else _counts(footprint),
        "work": "; ".join(map(_work, footprint.work)),
        "autotuner": "; ".join(f"{choice.kernel}: {choice.config}" for choice in tuning.usual(benchmark.runs)),
        "machine code": "; ".join(
            f"{name} {each.digest} ({findings.describe(each)})" for name, each in footprint.code.items()
        ),
    }


def extra_advice(results: Sequence[Result]) -> str:
    """Once for a whole run in which there was machine code to read, and nothing to read it with."""
    footprints = [result.benchmark.footprint for result in results if result.benchmark]
    if not any((each.resources or each.work) and not each.code for each in footprints) or tools.find("nvdisasm"):
        return ""
    return wrapped(
        "The code extra would also compare machine code, and name changes such as new fp64 arithmetic, narrower "
        f"loads or lost tensor cores: {tools.INSTALL}"
    )


def _work(work: Work) -> str:
    known = [] if work.duration_ns is None else [units.duration(work.duration_ns * 1e-9)]
    known += [f"{name} {fact}" for name, fact in kernel_facts(work).items()]
    return f"{work.count} x {work.name} ({', '.join(known)})"


def _counts(footprint: Footprint) -> str:
    counts = {"kernels": footprint.kernels, "copies": footprint.copies, "allocations": footprint.allocations}
    known = ", ".join(f"{name} {units.UNKNOWN if count is None else count}" for name, count in counts.items())
    return f"{known}, peak memory {units.size(footprint.peak_bytes)}"
