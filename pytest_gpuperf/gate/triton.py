"""Compares the Triton kernels that two dry runs of a call compiled.

Kernels come, go and are renamed, and one kernel may be launched in several forms. So each launch is first paired with
the launch that it most probably was.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from pytest_gpuperf.gate import code
from pytest_gpuperf.gate.findings import Finding
from pytest_gpuperf.records.footprint import Code, Footprint, Work

EDITED_OPERATIONS = 2  # a renamed kernel may gain or lose this many kinds of operation, as when `*` becomes `/`
EDITED_SHARE = 0.25  # or this share of them, if it is a large kernel
FEWER_BLOCKS = 8  # the same code on this many times fewer blocks leaves each one that much more to do
FEW_BLOCKS = 32  # and with under this many, most of any GPU's multiprocessors are idle
MORE_LAUNCHES = 8  # a few more may be a split into chunks; this many times as many is a loop in Python
_WORD_BYTES = 4


@dataclass(eq=False)
class _Kernel:
    work: Work
    code: Code | None
    unpaired: int
    """How many of its launches."""

    @property
    def function(self) -> str:
        return self.work.function or self.work.name

    @property
    def operations(self) -> set[str]:
        return set((self.work.operations or "").split())


def local_bytes(work: Work) -> int:
    return _WORD_BYTES * (work.spills or 0)


def compare(old: Footprint, new: Footprint) -> tuple[list[Finding], bool]:
    """What differs, and whether anything that is known to hurt has gone."""
    before, after = ([_Kernel(each, side.code.get(each.name), each.count) for each in side.work] for side in (old, new))
    pairs = _pairs(before, after)
    found = [_named(now, finding) for was, now in pairs for finding in _differences(was, now)]
    found += _repeated(before, after)
    found += [_added(each) for each in after if each.unpaired]
    if before and not after and not new.stopped_at:
        found.append(Finding("no kernel", {"names": list(dict.fromkeys(each.function for each in before))}))
    elif not new.stopped_at:
        found += [_removed(each) for each in before if each.unpaired]
    elif not old.stopped_at or any(each.unpaired for each in before):
        found.append(Finding("waits", {"place": new.stopped_at}))
    return found, any(_harm(now, was) for was, now in pairs)


def _pairs(before: list[_Kernel], after: list[_Kernel]) -> list[tuple[_Kernel, _Kernel]]:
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
        return [] if _same_code(was, now) else code.harmful(was.code, now.code)
    before, after = local_bytes(was.work), local_bytes(now.work)
    return [Finding("more spills", {"before": before, "after": after})] if code.spills_more(before, after) else []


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
    was, now = map(_launches, (before, after))
    for function in now:
        if was[function] and now[function] >= MORE_LAUNCHES * was[function]:
            yield Finding("many launches", {"name": function, "before": was[function], "after": now[function]})


def _launches(kernels: list[_Kernel]) -> Counter[str]:
    """Of each function. Only one of an autotuner's configurations would run."""
    by_config: dict[str | None, Counter[str]] = defaultdict(Counter)
    for each in kernels:
        by_config[each.work.config][each.function] += each.work.count
    return reduce(operator.or_, by_config.values(), Counter())


def _named(kernel: _Kernel, finding: Finding) -> Finding:
    if finding.kind == "compiler":
        return finding
    return replace(finding, kernel=kernel.work.name, triton=True)


def _added(kernel: _Kernel) -> Finding:
    work = kernel.work
    if kernel.unpaired < work.count:
        return Finding("launches", {"name": work.name, "change": kernel.unpaired})
    return Finding("new and spilling" if work.spills else "new", {"name": work.name, "after": local_bytes(work)})


def _removed(kernel: _Kernel) -> Finding:
    work = kernel.work
    if kernel.unpaired < work.count:
        return Finding("launches", {"name": work.name, "change": -kernel.unpaired})
    return Finding("configuration gone" if work.config else "gone", {"name": work.name})
