"""Verdicts on what does not depend on noise: kernel resources and code, memory, and the limits of a test."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf.gate import code, pairing, triton
from pytest_gpuperf.gate.findings import Changed, Finding, sentences
from pytest_gpuperf.kernels.code import names
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Note
from pytest_gpuperf.records.footprint import Footprint, Resources, Work
from pytest_gpuperf.records.result import Judgement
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
    "max_memory": (
        "peak memory",
        lambda found: found.peak_bytes,
        units.size,
        "the inspection, and an allocator that counts",
    ),
    "max_allocations": (
        "allocations",
        lambda found: found.allocations,
        "{:.0f}".format,
        "the inspection, and an allocator that counts",
    ),
    "max_kernels": (
        "kernels",
        lambda found: found.kernels,
        "{:.0f}".format,
        "CUPTI (the cupti extra), with no other profiler using it",
    ),
}


def resource_changes(old: Resources, new: Resources) -> Changed:
    pairs = {
        "registers": (old.registers, new.registers),
        "spill stores": (old.spill_store_bytes, new.spill_store_bytes),
        "spill loads": (old.spill_load_bytes, new.spill_load_bytes),
        "local memory": (old.local_bytes, new.local_bytes),
        "static shared memory": (old.static_shared_bytes, new.static_shared_bytes),
        "dynamic shared memory": (old.dynamic_shared_bytes, new.dynamic_shared_bytes),
        "occupancy": (old.occupancy, new.occupancy),
    }
    return {name: (before, after) for name, (before, after) in pairs.items() if before != after}


def kernel_facts(work: Work) -> dict[str, object]:
    """What is known of one of a callable's kernels, by the names that its user knows."""
    facts = {
        "num_warps": work.num_warps,
        "num_stages": work.num_stages,
        "spills": None if work.spills is None else units.size(triton.local_bytes(work)),
        "registers": work.registers,
        "shared memory": None if work.shared_bytes is None else units.size(work.shared_bytes),
        "grid": work.grid and units.shape(work.grid),
        "block": work.block and units.shape(work.block),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def resource_verdict(old: Resources, new: Resources) -> Verdict:
    """Registers and shared memory cost nothing by themselves: only spills, local memory and occupancy count."""
    pairs = zip(costs(old), costs(new), strict=True)
    growth = [after - before for before, after in pairs if before is not None and after is not None]
    if max(growth) > 0:
        return Verdict.REGRESSED
    return Verdict.IMPROVED if min(growth) < 0 else Verdict.UNCHANGED


@dataclass(frozen=True)
class Changes:
    """How the kernels of one benchmark differ from the baseline's, in resources and in machine code."""

    verdict: Verdict
    harm: list[Finding]
    """The changes that are known to hurt."""
    others: list[Finding]

    @property
    def reason(self) -> str | None:
        """What hurts, with any change of compiler; or if nothing hurts, all that changed."""
        compilers = [each for each in self.others if each.kind == "compiler"]
        return sentences([*self.harm, *compilers] if self.harm else self.others) or None


def kernel_changes(old: Footprint, new: Footprint) -> Changes | None:
    """None if nothing is known on both sides."""
    if old.dry_run and new.dry_run:
        return _changes(*triton.compare(old, new))
    before, after, pairs = old.resources, new.resources, _paired(old, new)
    if not (before and after) and not (old.code and new.code):
        return None
    found: list[Finding] = []
    for name, earlier in pairs.items():
        was, now, name = old.code[earlier], new.code[name], names.shortened(name) if new.binary else name
        for each in code.compare(replace(was, registers=None) if after else was, now):
            found.append(each if after or each.kind == "compiler" else dataclasses.replace(each, kernel=name))
    if old.code and new.code and not _recorded(new):  # otherwise the causes name a new kernel, with its time
        found += _unpaired(old, new, pairs)
    verdict = resource_verdict(before, after) if before and after else Verdict.UNCHANGED
    if before and after and (figures := resource_changes(before, after)):
        kind = "worse resources" if verdict is Verdict.REGRESSED else "resources"
        found.append(Finding(kind, {"changed": figures, "limiter": after.limiter}))
        if before.spill_store_bytes is not None and (after.spill_store_bytes or 0) > before.spill_store_bytes:
            spills = Finding("spills", {"after": after.spill_store_bytes})
            found = [spills, *(each for each in found if each.kind != "local memory")]
    sides = ((old.code[earlier], new.code[name]) for name, earlier in pairs.items())
    relieved = any(code.harmful(now, was) for was, now in sides if was.digest != now.digest)
    return _changes(found, relieved or verdict is Verdict.IMPROVED)


def _changes(found: list[Finding], improved: bool) -> Changes:
    found = list({repr(each): each for each in found}.values())
    harm = [each for each in found if each.harmful]
    verdict = Verdict.REGRESSED if harm else Verdict.IMPROVED if improved else Verdict.UNCHANGED
    return Changes(verdict, harm, [each for each in found if not each.harmful])


def same_code(old: Footprint, new: Footprint) -> bool:
    """Whether every kernel of the call is known, on both sides, to have the same machine code."""
    digests = [sorted(each.digest for each in side.code.values()) for side in (old, new)]
    return bool(old.code) and digests[0] == digests[1] and _has_all_code(old) and _has_all_code(new)


def _paired(old: Footprint, new: Footprint) -> dict[str, str]:
    """Return the earlier name of each kernel. If a call lost one kernel and gained one, the two do the same work."""
    pairs = pairing.pair(old.code, new.code)
    gone, added = old.code.keys() - pairs.values(), new.code.keys() - pairs.keys()
    if len(gone) == len(added) == 1 and not new.binary and _has_all_code(old) and _has_all_code(new):
        pairs[added.pop()] = gone.pop()
    return pairs


def _unpaired(old: Footprint, new: Footprint, pairs: dict[str, str]) -> Iterator[Finding]:
    for kind, left in (("new", new.code.keys() - pairs.keys()), ("gone", old.code.keys() - pairs.values())):
        yield from (Finding(kind, {"name": names.shortened(name)}) for name in sorted(left))


def _has_all_code(footprint: Footprint) -> bool:
    """On a GPU, only the longest kernels of a callable are kept."""
    kernels = {each.name for each in footprint.work if each.grid}
    return not _recorded(footprint) or (footprint.lists_all_work and kernels <= footprint.code.keys())


def _recorded(footprint: Footprint) -> bool:
    return any(each.duration_ns is not None for each in footprint.work)


def judge_resources(old: Benchmark, new: Benchmark) -> Judgement | None:
    if (found := kernel_changes(old.footprint, new.footprint)) is None:
        return None
    return Judgement(metric="resources", verdict=found.verdict, reason=found.reason)


def code_notes(old: Benchmark, new: Benchmark) -> Iterator[Note]:
    """With no timing, code that only one side has leaves a large part of the comparison undone."""
    if new.runs or not (old.footprint.resources or old.footprint.code):
        return
    if old.footprint.code and not new.footprint.code:
        yield Note("no code", "the baseline has its machine code, but this run did not read it, so it was not compared")
    elif new.footprint.code and not old.footprint.code:
        yield Note("no code", "the baseline does not have its machine code; save it again to compare that too")


def judge_memory(old: Benchmark, new: Benchmark) -> Judgement | None:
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
        reason=f"peak memory {units.size(before)} -> {units.size(after)} ({growth}threshold {100 * threshold:g}%)",
    )


def judge_limits(new: Benchmark) -> Iterator[Judgement | Note]:
    """Absolute limits need no baseline. On a GPU, one that cannot be checked fails, or it would always pass."""
    budget = new.policy.budget_s
    if budget is not None and not new.runs:
        yield Note("unchecked", "budget is not checked on the compile backend")
    elif budget is not None and new.median_s > budget:
        reason = f"it takes {units.duration(new.median_s)}, over its budget of {units.duration(budget)}"
        yield Judgement(metric="budget", verdict=Verdict.REGRESSED, reason=reason)
    if new.policy.min_speedup and not new.runs:
        yield Note("unchecked", "min_speedup is not checked on the compile backend")
    for name, (what, figure, write, needs) in _LIMITS.items():
        if (limit := new.policy.limits.get(name)) is None:
            continue
        if (value := figure(new.footprint)) is None and not new.target.on_gpu:
            yield Note("unchecked", f"{name} is not checked on the {new.target.backend} backend")
        elif value is None:
            reason = f"{name} cannot be checked without {needs}"
            yield Judgement(metric="limit", verdict=Verdict.INCONCLUSIVE, reason=reason)
        elif value < limit if name.startswith("min_") else value > limit:
            reason = f"{what} {write(value)}, past {name}={write(limit)}"
            yield Judgement(metric="limit", verdict=Verdict.REGRESSED, reason=reason)


def costs(resources: Resources) -> tuple[float | None, ...]:
    lost = None if resources.occupancy is None else 1 - resources.occupancy
    return resources.local_bytes, resources.spill_store_bytes, resources.spill_load_bytes, lost
