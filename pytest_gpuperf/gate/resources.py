"""Verdicts on what does not depend on noise: kernel resources, memory, and the limits that a test sets."""

from collections.abc import Callable, Iterator
from typing import Any

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Footprint, Work
from pytest_gpuperf.records.resources import Resources
from pytest_gpuperf.records.result import Judgement, Note
from pytest_gpuperf.records.statistics import Verdict

MEMORY_THRESHOLD = 0.10  # allocators round sizes and split blocks, so a peak can move a little with no change in code
MEMORY_FLOOR_BYTES = 1 << 20  # under the default threshold only: any scratch array is an infinite growth from nothing

# For each limit: what it bounds, the figure, how to write it, and what it takes to have the figure at all.
_LIMITS: dict[str, tuple[str, Callable[[Footprint], float | None], Callable[[Any], str], str]] = {
    "max_registers": ("registers", lambda found: found.registers, "{:.0f}".format, "a RawKernel or CUPTI"),
    "min_occupancy": (
        "occupancy",
        lambda found: found.resources.occupancy if found.resources else None,
        units.share,
        "a RawKernel on a known architecture",
    ),
    "max_memory": ("peak memory", lambda found: found.peak_bytes, units.size, "the inspection"),
    "max_allocations": ("allocations", lambda found: found.allocations, "{:.0f}".format, "the inspection"),
    "max_kernels": ("kernels", lambda found: found.kernels, "{:.0f}".format, "CUPTI (the cupti extra), free to record"),
}


def resource_changes(old: Resources, new: Resources) -> list[str]:
    """Every figure that differs, in words."""
    pairs = (
        ("registers", old.registers, new.registers, str),
        ("spill stores", old.spill_store_bytes, new.spill_store_bytes, units.size),
        ("spill loads", old.spill_load_bytes, new.spill_load_bytes, units.size),
        ("local memory", old.local_bytes, new.local_bytes, units.size),
        ("static shared memory", old.static_shared_bytes, new.static_shared_bytes, units.size),
        ("dynamic shared memory", old.dynamic_shared_bytes, new.dynamic_shared_bytes, units.size),
    )
    found = [f"{name} {write(before)} -> {write(after)}" for name, before, after, write in pairs if before != after]
    if old.occupancy != new.occupancy:
        limiter = f" (limited by {new.limiter})" if new.limiter else ""
        found.append(f"occupancy {units.share(old.occupancy)} -> {units.share(new.occupancy)}{limiter}")
    return found


def kernel_facts(work: Work) -> dict[str, object]:
    """What is known of one of a callable's kernels, by the names that its user knows."""
    facts = {
        "num_warps": work.num_warps,
        "num_stages": work.num_stages,
        "spills": work.spills,
        "registers": work.registers,
        "shared memory": None if work.shared_bytes is None else units.size(work.shared_bytes),
        "grid": work.grid and units.shape(work.grid),
        "block": work.block and units.shape(work.block),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def resource_verdict(old: Resources, new: Resources) -> Verdict:
    """Registers and shared memory cost nothing by themselves: only spills, local memory and occupancy count."""
    costs = zip(_costs(old), _costs(new), strict=True)
    growth = [after - before for before, after in costs if before is not None and after is not None]
    if max(growth) > 0:
        return Verdict.REGRESSED
    return Verdict.IMPROVED if min(growth) < 0 else Verdict.UNCHANGED


def judge_resources(old: Benchmark, new: Benchmark, may_fail: bool) -> Judgement | None:
    before, after = old.footprint.resources, new.footprint.resources
    if before is None or after is None:
        return None
    verdict = resource_verdict(before, after)
    return Judgement(
        metric="resources",
        verdict=verdict,
        fails=may_fail and verdict is Verdict.REGRESSED,
        reason=", ".join(resource_changes(before, after)) or None,
    )


def judge_memory(old: Benchmark, new: Benchmark, may_fail: bool) -> Judgement | None:
    before, after, own = old.footprint.peak_bytes, new.footprint.peak_bytes, new.policy.memory_threshold
    if before is None or after is None or not before + after:
        return None
    threshold, floor = (own, 0) if own else (MEMORY_THRESHOLD, MEMORY_FLOOR_BYTES)
    if abs(after - before) <= max(threshold * before, floor):
        return Judgement(metric="memory", verdict=Verdict.UNCHANGED)
    growth = f"{units.change(after / before - 1)}, " if before else ""
    return Judgement(
        metric="memory",
        verdict=Verdict.REGRESSED if after > before else Verdict.IMPROVED,
        fails=may_fail and after > before,
        reason=f"peak memory {units.size(before)} -> {units.size(after)} ({growth}threshold {100 * threshold:g}%)",
    )


def judge_limits(new: Benchmark) -> Iterator[Judgement | Note]:
    """Absolute limits need no baseline. On a GPU, one that cannot be checked fails, or it would always pass."""
    budget, gated = new.policy.budget_s, new.policy.gate
    if budget is not None and not new.runs:
        yield Note("unchecked", "budget is not checked on the compile backend")
    elif budget is not None and new.median_s > budget:
        reason = f"it takes {units.duration(new.median_s)}, over its budget of {units.duration(budget)}"
        yield Judgement(metric="budget", verdict=Verdict.REGRESSED, fails=gated, reason=reason)
    for name, (what, figure, write, needs) in _LIMITS.items():
        if (limit := new.policy.limits.get(name)) is None:
            continue
        if (value := figure(new.footprint)) is None and not new.target.on_gpu:
            yield Note("unchecked", f"{name} is not checked on the {new.target.backend} backend")
        elif value is None:
            reason = f"{name} cannot be checked without {needs}"
            yield Judgement(metric="limit", verdict=Verdict.INCONCLUSIVE, fails=gated, reason=reason)
        elif value < limit if name.startswith("min_") else value > limit:
            reason = f"{what} {write(value)}, past {name}={write(limit)}"
            yield Judgement(metric="limit", verdict=Verdict.REGRESSED, fails=gated, reason=reason)


def _costs(resources: Resources) -> tuple[float | None, ...]:
    lost = None if resources.occupancy is None else 1 - resources.occupancy
    return resources.local_bytes, resources.spill_store_bytes, resources.spill_load_bytes, lost
