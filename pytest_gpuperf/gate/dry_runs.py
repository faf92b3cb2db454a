"""Compares the kernels that two dry runs of a call compiled.

Kernels come, go and are renamed, and one kernel may be launched in several forms. So each launch is first paired with
the launch that it most probably was.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from pytest_gpuperf.gate import code, tuning
from pytest_gpuperf.gate.findings import Finding
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Code, Footprint, LaunchGroup

EDITED_OPERATIONS = 2  # a renamed kernel may gain or lose this many kinds of operation, as when `*` becomes `/`
EDITED_SHARE = 0.25  # or this share of them, if it is a large kernel
FEWER_BLOCKS = 8  # the same code on this many times fewer blocks leaves each one that much more to do
FEW_BLOCKS = 32  # and with under this many, most of any GPU's multiprocessors are idle
MORE_LAUNCHES = 8  # a few more may be a split into chunks; this many times as many is a loop in Python
_WORD_BYTES = 4


@dataclass(eq=False)
class _Kernel:
    work: LaunchGroup
    code: Code | None
    function: str
    site: object
    """The same for all configurations that an autotuner tries for one launch."""
    unpaired: int
    """How many of its launches."""

    @property
    def operations(self) -> set[str]:
        return set((self.work.operations or "").split())


_Pair = tuple[_Kernel, _Kernel]


def local_bytes(work: LaunchGroup) -> int:
    return _WORD_BYTES * (work.spills or 0)


def compare(old: Footprint, new: Footprint, timed: Sequence[Benchmark]) -> list[Finding]:
    before, after = _kernels(old), _kernels(new)
    differences = {(was, now): list(_differences(was, now)) for was, now in _pairs(before, after)}
    context = []
    for old_site, new_site in dict.fromkeys((was.site, now.site) for was, now in differences):
        offered = [each for each in before if each.site == old_site], [each for each in after if each.site == new_site]
        if max(map(len, offered)) > 1:
            context += _judge_by_best(*offered, differences, timed)
    found = [_named(now, finding) for (_, now), findings in differences.items() for finding in findings] + context
    if old.steps is None:  # or else `gate/work.py` counts launches and waits
        found += _repeated(before, after)
    found += [_unpaired(each, added=True) for each in after if each.unpaired]
    if before and not after and not new.stopped_at:
        found.append(Finding("no kernel", {"names": list(dict.fromkeys(each.function for each in before))}))
    elif not new.stopped_at:
        found += [_unpaired(each, added=False) for each in before if each.unpaired]
    elif any(each.unpaired for each in before) if old.stopped_at else old.steps is None:
        found.append(Finding("early wait", {"place": new.stopped_at}))
    return found


def _kernels(footprint: Footprint) -> list[_Kernel]:
    found, seen = [], Counter[object]()
    for work in footprint.work:
        function = work.function or work.name
        seen[function, work.operands, work.config] += 1
        site = function, work.operands, seen[function, work.operands, work.config]
        found.append(_Kernel(work, footprint.code.get(work.name), function, site, work.count))
    return found


def _judge_by_best(
    before: list[_Kernel], after: list[_Kernel], differences: dict[_Pair, list[Finding]], timed: Sequence[Benchmark]
) -> list[Finding]:
    """Excuse the harm that an autotuner can pass over. If it cannot, leave that of one configuration, and say why."""
    harmed = [pair for pair in product(before, after) if any(each.harmful for each in differences.get(pair, ()))]
    unharmed = [now for now in after if all(now is not pair[1] for pair in harmed)]
    winners = [was for was in before if any(_won(was, entry) for entry in timed)]
    best = winners or [was for was in before if not any(_worse(one, was) and not _worse(was, one) for one in before)]
    if failing := next((pair for pair in harmed if pair[0] in winners), None):
        context = [Finding("winner")]
    elif any(not _worse(was, now) for was, now in product(best or before, unharmed)):
        context = []
    else:
        pairs = harmed or product(best or before, after)  # with none harmed, the best ones were removed
        failing = min(pairs, key=lambda pair: (pair[0] not in best, len(_harm(*pair)), local_bytes(pair[1].work)))
        differences[failing] = list(_differences(*failing))
        context = [Finding("no better", {"name": failing[0].work.name})]
    for pair in harmed:
        differences[pair] = [replace(each, excused=each.excused or pair != failing) for each in differences[pair]]
    return context


def _worse(was: _Kernel, now: _Kernel) -> bool:
    return any(each.harmful for each in _harm(was, now))


def _won(kernel: _Kernel, entry: Benchmark) -> bool:
    """Whether a timing ran this configuration. Other registers tell of another architecture, or of older source."""
    picked = any(
        (each.kernel, each.config) == (kernel.function, kernel.work.config) for each in tuning.usual(entry.runs)
    )
    return picked and (kernel.function, kernel.work.registers) in {
        (each.name, each.registers) for each in entry.footprint.work
    }


def _pairs(before: list[_Kernel], after: list[_Kernel]) -> list[_Pair]:
    gone = [each for each in before if each.function not in {each.function for each in after}]
    candidates = [
        (was, now)
        for was, now in product(before, after)
        if was.function == now.function or _same_code(was, now) or _may_have_become(was, now, gone)
    ]
    pairs = []
    for was, now in sorted(candidates, key=lambda pair: _unlikeness(*pair)):
        if launches := min(was.unpaired, now.unpaired):
            was.unpaired -= launches
            now.unpaired -= launches
            pairs.append((was, now))
    return pairs


def _may_have_become(was: _Kernel, now: _Kernel, gone: list[_Kernel]) -> bool:
    """Its source does much the same. A kernel that took in the work of another that is gone is a new one."""
    edits = was.operations ^ now.operations
    fused = any(now.operations & edits & each.operations for each in gone if each.function != was.function)
    return not fused and len(edits) <= max(EDITED_OPERATIONS, EDITED_SHARE * len(was.operations))


def _unlikeness(was: _Kernel, now: _Kernel) -> tuple[int, ...]:
    """Where nothing else tells, as among an autotuner's new configurations, the pair with the least harm is taken."""
    same_operands, same_function = was.work.operands == now.work.operands, was.function == now.function
    return (
        not (same_operands and same_function),
        not same_function,
        len(was.operations ^ now.operations),
        not (same_operands and _same_code(was, now)),
        not _same_code(was, now),
        not same_operands,
        was.work.config != now.work.config,
        len(_harm(was, now)),
        len(_harm(now, was)),
    )


def _same_code(was: _Kernel, now: _Kernel) -> bool:
    if was.code and now.code:
        return was.code.digest == now.code.digest
    return len({(each.operations, each.registers, each.spills, each.block) for each in (was.work, now.work)}) == 1


def _harm(was: _Kernel, now: _Kernel) -> list[Finding]:
    if was.code and now.code:
        return [] if _same_code(was, now) else code.suspects(was.code, now.code)
    before, after = local_bytes(was.work), local_bytes(now.work)
    if not code.spills_more(before, after):
        return []
    return [Finding("more spills", {"before": before, "after": after}, excused=code.is_small_spill(after))]


def _differences(was: _Kernel, now: _Kernel) -> Iterator[Finding]:
    yield from code.compare(was.code, now.code) if was.code and now.code else _harm(was, now)
    blocks_before, blocks = (math.prod(each.work.grid or ()) for each in (was, now))
    if _same_code(was, now) and blocks < FEW_BLOCKS and blocks_before >= FEWER_BLOCKS * blocks:
        yield Finding("fewer blocks", {"before": blocks_before, "after": blocks})
    names = ("num_warps", "num_stages", "grid", "shared_bytes", "operands")
    figures = ((name, getattr(was.work, name), getattr(now.work, name)) for name in names)
    if moved := {name: (before, after) for name, before, after in figures if before != after}:
        yield Finding("launch", {"changed": moved})


def _repeated(before: list[_Kernel], after: list[_Kernel]) -> Iterator[Finding]:
    for function in dict.fromkeys(each.function for each in after):
        was, now = _launches(before, function), _launches(after, function)
        if was and now >= MORE_LAUNCHES * was:
            yield Finding("many launches", {"name": function, "before": was, "after": now})


def _launches(kernels: list[_Kernel], function: str) -> int:
    """Count a function's launches. Only one of an autotuner's configurations would run."""
    by_config = Counter[str | None]()
    for each in kernels:
        if each.function == function:
            by_config[each.work.config] += each.work.count
    return max(by_config.values(), default=0)


def _named(kernel: _Kernel, finding: Finding) -> Finding:
    if finding.kind == "compiler":
        return finding
    return replace(finding, kernel=kernel.work.name, triton=kernel.work.num_warps is not None)


def _unpaired(kernel: _Kernel, added: bool) -> Finding:
    work = kernel.work
    if kernel.unpaired < work.count:
        paired = work.count - kernel.unpaired
        before, after = (paired, work.count) if added else (work.count, paired)
        return Finding("launches", {"name": work.name, "before": before, "after": after})
    if added:
        return Finding("new and spilling" if work.spills else "new", {"name": work.name, "after": local_bytes(work)})
    return Finding("configuration gone" if work.config else "gone", {"name": work.name})
