"""What differs between a baseline and now, with the most likely cause of a slowdown first."""

from collections.abc import Iterator
from statistics import median

from pytest_gpuperf.gate import tuning, work
from pytest_gpuperf.gate.comparability import all_changes, changes
from pytest_gpuperf.gate.findings import CONTEXT, sentences
from pytest_gpuperf.gate.ranks import rank_causes
from pytest_gpuperf.gate.resources import kernel_changes, kernel_facts, same_code
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.records.result import Cause
from pytest_gpuperf.store.gpu_entries import same_gpu

CLOCK_CHANGE = 0.01  # boost moves in steps of under this
GROWTH_SHARE = 0.25  # a kernel is named if it makes up this much of all that the call's kernels gained
GROWTH_NOISE = 0.03  # and if it grew by more than a median of three launches varies

# Each finder yields causes with whether they point towards a slowdown. Those that do not go last.
_Found = Iterator[tuple[Cause, bool]]


def causes(old: Benchmark, new: Benchmark) -> tuple[Cause, ...]:
    in_the_call = (_steps, _code, _kernels, _launch, _scalars, _tuning, _work, _memory)
    finders = (rank_causes, *in_the_call, _clocks, _neighbours, _source, _environment, _same_call)
    found = [pair for finder in finders for pair in finder(old, new)]
    return tuple(cause for cause, _ in sorted(found, key=lambda pair: not pair[1]))


def _steps(old: Benchmark, new: Benchmark) -> _Found:
    if harm := work.harmful(old, new):
        yield Cause("work", sentences(harm), metric="work"), True
    if new.runs and (found := work.traffic(old.footprint, new.footprint)):
        yield Cause("work", sentences(found)), found[0].harmful


def _kernels(old: Benchmark, new: Benchmark) -> _Found:
    if new.footprint.dry_run:  # `_code` says it all, and follows a kernel under another name
        return
    earlier = {each.name: each for each in old.footprint.work}
    for each in new.footprint.work:
        if (was := earlier.get(each.name)) and (found := changes(kernel_facts(was), kernel_facts(each))):
            yield Cause("resources", f"{each.name}: {', '.join(found)}"), True


def _tuning(old: Benchmark, new: Benchmark) -> _Found:
    for fact in tuning.changes(old, new):
        yield Cause("autotuner", fact), True


def _code(old: Benchmark, new: Benchmark) -> _Found:
    if (found := kernel_changes(old.footprint, new.footprint)) is None or not found.reason:
        return
    figures = any(each.kind in ("resources", "worse resources") for each in found.findings)
    kind = "resources" if found.harm or figures else "code"
    yield Cause(kind, found.reason, metric="resources"), any(each.suspect for each in found.findings) or not figures
    if found.harm and (rest := [each for each in found.findings if not each.harmful and each.kind not in CONTEXT]):
        yield Cause("code", sentences(rest)), True


def _scalars(old: Benchmark, new: Benchmark) -> _Found:
    was, now = old.footprint.scalars, new.footprint.scalars
    if was is not None and now is not None and was != now:
        yield Cause("arguments", f"the numbers among its arguments ({', '.join(was)}) -> ({', '.join(now)})"), True


def _same_call(old: Benchmark, new: Benchmark) -> _Found:
    """Comparable benchmarks have arguments of the same shapes and types. This explains a change, and excuses none."""
    if old.runs and new.runs and same_code(old.footprint, new.footprint) and _call(old) == _call(new):
        guess = "the cause lies in the data, or in the machine"
        yield Cause("same code", "the machine code, launch shape and arguments are the same", guess), False


def _call(benchmark: Benchmark) -> object:
    launch, footprint = benchmark.launch, benchmark.footprint
    kernels = {each.name: (each.count, each.grid, each.block, each.shared_bytes) for each in footprint.work}
    return launch and (launch.grid, launch.block, launch.shared_mem), kernels, footprint.scalars


def _launch(old: Benchmark, new: Benchmark) -> _Found:
    if old.launch and new.launch:
        before, after = (
            {"kernel": launch.kernel, "grid": units.shape(launch.grid), "block": units.shape(launch.block)}
            for launch in (old.launch, new.launch)
        )
        if found := changes(before, after):
            yield Cause("launch", ", ".join(found)), True


def _work(old: Benchmark, new: Benchmark) -> _Found:
    before, after = old.footprint, new.footprint
    yield from _counts("work", before, after, {"kernels": "kernels in a call", "copies": "copies in a call"})
    earlier = {each.name: each for each in before.work}
    was_ns, now_ns = (
        {each.name: each.duration_ns for each in side.work if each.duration_ns is not None} for side in (before, after)
    )
    if not was_ns:
        return
    gains = {
        each: now_ns[each.name] - was_ns.get(each.name, 0)
        for each in after.work
        if each.name in now_ns and (each.name in was_ns or before.lists_all_work)
    }
    gained = sum(gain for gain in gains.values() if gain > 0)
    for each, gain in sorted(gains.items(), key=lambda pair: -pair[1]):
        if gain < GROWTH_SHARE * gained or gain <= GROWTH_NOISE * now_ns[each.name]:
            continue
        now = units.duration(now_ns[each.name] * 1e-9)
        if was := earlier.get(each.name):
            launches = f", launches {was.count} -> {each.count}" if was.count != each.count else ""
            yield (
                Cause("work", f"{each.name} grew, {units.duration(was_ns[each.name] * 1e-9)} -> {now}{launches}"),
                True,
            )
        else:
            yield Cause("work", f"{each.name} is new, and takes {now}"), True


def _memory(old: Benchmark, new: Benchmark) -> _Found:
    names = {"allocations": "allocations in a call", "peak_bytes": "peak memory", "leaked_bytes": "leak in each call"}
    yield from _counts("memory", old.footprint, new.footprint, names)


def _counts(kind: str, before: Footprint, after: Footprint, names: dict[str, str]) -> _Found:
    facts, grew = [], False
    for field, name in names.items():
        was, now = getattr(before, field), getattr(after, field)
        if was is not None and now is not None and was != now:
            write = units.size if field.endswith("_bytes") else str
            facts.append(f"{name} {write(was)} -> {write(now)}")
            grew |= now > was
    if facts:
        yield Cause(kind, ", ".join(facts)), grew


def _clocks(old: Benchmark, new: Benchmark) -> _Found:
    for field, name in (("sm_clock_mhz", "SM clock"), ("memory_clock_mhz", "memory clock")):
        was, now = _reading(old, field), _reading(new, field)
        if was and now and abs(now / was - 1) > CLOCK_CHANGE and old.median_s:
            equal = units.change(new.median_s / old.median_s * now / was - 1)
            guess = f"if its time follows that clock, the change at equal clocks would be {equal}"
            yield Cause("clocks", f"{name} {was:.0f} -> {now:.0f} MHz", guess), now < was
    was, now = _reading(old, "power_limit_w"), _reading(new, "power_limit_w")
    if was and now and was != now:
        yield Cause("clocks", f"power limit {was:.0f} -> {now:.0f} W"), now < was
    if (usual := _throttling(old)) is not None and (fresh := (_throttling(new) or set()) - usual):
        yield Cause("throttling", f"throttled by {', '.join(sorted(fresh))}, unlike the baseline"), True


def _neighbours(old: Benchmark, new: Benchmark) -> _Found:
    was, now = _reading(old, "other_processes"), _reading(new, "other_processes")
    if was is not None and now is not None and was != now:
        guess = "they may have taken a share of the GPU" if now > was else None
        yield Cause("neighbours", f"other processes on the GPU {was:g} -> {now:g}", guess), now > was


def _source(old: Benchmark, new: Benchmark) -> _Found:
    digests = {resources.source for side in (old, new) if (resources := side.footprint.resources)}
    if len(digests - {None}) == 2 and not same_code(old.footprint, new.footprint):
        yield Cause("source", "the kernel's source or its compiler options changed"), True


def _environment(old: Benchmark, new: Benchmark) -> _Found:
    if not same_gpu(old, new):
        usual = "GPUs of one model usually differ by 2 to 3%"
        yield Cause("card", "the baseline is from another physical GPU", usual), True
    if found := changes(old.environment.versions, new.environment.versions):
        yield Cause("versions", ", ".join(found)), True
    if found := all_changes(old.environment.metadata, new.environment.metadata):
        yield Cause("metadata", ", ".join(found)), False


def _reading(benchmark: Benchmark, field: str) -> float | None:
    values = [getattr(state, field) for run in benchmark.runs if (state := run.state)]
    known = [value for value in values if value is not None]
    return float(median(known)) if known else None


def _throttling(benchmark: Benchmark) -> set[str] | None:
    seen = [state.throttle_reasons for run in benchmark.runs if (state := run.state)]
    known = [reasons for reasons in seen if reasons is not None]
    return {reason for reasons in known for reason in reasons} if known else None
