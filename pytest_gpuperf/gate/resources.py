"""Verdicts on what does not depend on noise: kernel resources and code, memory, and the limits of a test."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf.gate import code, dry_runs, pairing
from pytest_gpuperf.gate.findings import CONTEXT, Changed, Finding, sentences
from pytest_gpuperf.kernels.code import names
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Note
from pytest_gpuperf.records.footprint import Footprint, LaunchGroup, Resources
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Verdict

MEMORY_THRESHOLD = 0.10  # allocators round sizes and split blocks, so a peak can move a little with no change in code
MEMORY_FLOOR_BYTES = 1 << 20  # under the default threshold only: any scratch array is an infinite growth from nothing

_ALLOCATOR = "the inspection, and an allocator that counts"
# For each limit: what it bounds, where a footprint has it, how to write it, and what it takes to have it at all.
_LIMITS: dict[str, tuple[str, str, Callable[[Any], str], str]] = {
    "max_registers": ("registers", "registers", "{:.0f}".format, "a RawKernel or CUPTI"),
    "min_occupancy": ("occupancy", "occupancy", units.share, "a RawKernel on a known architecture"),
    "max_memory": ("peak memory", "peak_bytes", units.size, _ALLOCATOR),
    "max_allocations": ("allocations", "allocations", "{:.0f}".format, _ALLOCATOR),
    "max_kernels": ("kernels", "kernels", "{:.0f}".format, "CUPTI (the cupti extra), with no other profiler using it"),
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


def kernel_facts(work: LaunchGroup) -> dict[str, object]:
    """What is known of one of a callable's kernels, by the names that its user knows."""
    facts = {
        "num_warps": work.num_warps,
        "num_stages": work.num_stages,
        "spills": None if work.spills is None else units.size(dry_runs.local_bytes(work)),
        "registers": work.registers,
        "shared memory": None if work.shared_bytes is None else units.size(work.shared_bytes),
        "grid": work.grid and units.shape(work.grid),
        "block": work.block and units.shape(work.block),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


@dataclass(frozen=True)
class Changes:
    """How the kernels of one benchmark differ from the baseline's, in resources and in machine code."""

    findings: list[Finding]

    @property
    def harm(self) -> list[Finding]:
        return [each for each in self.findings if each.harmful]

    @property
    def reason(self) -> str | None:
        """What hurts, with its context; or if nothing hurts, all that changed."""
        launches = {("launch", each.kernel) for each in self.harm}
        context = [each for each in self.findings if each.kind in CONTEXT or (each.kind, each.kernel) in launches]
        return sentences([*self.harm, *context] if self.harm else self.findings) or None


def kernel_changes(old: Footprint, new: Footprint, timed: Sequence[Benchmark] = ()) -> Changes | None:
    """Compare two footprints, unless nothing is known on both sides. `timed` entries name an autotuner's winners."""
    if old.dry_run and new.dry_run:
        return _changes(dry_runs.compare(old, new, timed))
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
    if before and after and (figures := resource_changes(before, after)):
        kind = "worse resources" if any(map(_grew, costs(before), costs(after))) else "resources"
        spills_more = code.spills_more(before.local_bytes, after.local_bytes)  # occupancy and spill traffic mislead
        excused = not spills_more or code.is_small_spill(after.local_bytes)
        found.append(Finding(kind, {"changed": figures, "limiter": after.limiter}, excused=excused))
        if _grew(before.spill_store_bytes, after.spill_store_bytes):
            spills = Finding("spills", {"after": after.spill_store_bytes}, excused=excused)
            found = [spills, *(each for each in found if each.kind != "local memory")]
    return _changes(found)


def _grew(before: float | None, after: float | None) -> bool:
    return before is not None and after is not None and after > before


def _changes(found: list[Finding]) -> Changes:
    return Changes(list({repr(each): each for each in found}.values()))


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


def judge_resources(old: Benchmark, new: Benchmark, timed: Sequence[Benchmark]) -> Judgement | None:
    """Only a timing could show an improvement, so a change that is not known to hurt is merely called one."""
    if (found := kernel_changes(old.footprint, new.footprint, timed)) is None:
        return None
    if found.harm:
        return Judgement(metric="resources", verdict=Verdict.REGRESSED, reason=found.reason)
    if found.findings:
        return Judgement(metric="resources", verdict=Verdict.UNCHANGED, kind="changed", reason=found.reason)
    return Judgement(metric="resources", verdict=Verdict.UNCHANGED)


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
    for name, (what, field, write, needs) in _LIMITS.items():
        if (limit := new.policy.limits.get(name)) is None:
            continue
        value = getattr(new.footprint.resources if field == "occupancy" else new.footprint, field, None)
        if value is None and not new.target.on_gpu:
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
