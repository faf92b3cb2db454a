"""What changed between two versions of a kernel's machine code, and which of those changes are known to hurt.

Unrolling multiplies every count in a loop and costs nothing. So no rule goes by a count alone: a class must be new,
or have moved into a loop, or have grown against the data that the code moves.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pytest_gpuperf.gate.findings import Finding, in_order
from pytest_gpuperf.records.footprint import WIDTHS, Code, access

DENSER = 1.5  # a class has grown if there is this much more of it for the same data; two barriers to three counts
SAME_DATA = 0.75  # narrow accesses replace wide ones if they take this share of the bytes; a smaller type takes half
LONGER = 2.0  # the same loads and stores with this many times the instructions are no longer the same kernel
LONGER_BY = 40  # and by this many at least, which a bounds check or an activation function stays under
FMA_FOR_MMA = 8  # multiply-adds that must appear for each tensor core instruction that goes; a real swap brings 32
SPILL_NOISE_BYTES = 32  # a kernel that spills already gains or loses a few words with any edit, even of brackets
BUSY_SHARE = 1 / 3  # loops with this share of multiply-adds wait for those; see benchmarks/README.md
SMALL_SPILL_BYTES = 8  # a first spill of a word or two was faster wherever it was timed
MORE_SLOW_PATHS = 2  # a loop that had divisions and has up to twice as many was slower only seven times in ten
VECTOR_BITS = 128  # no scalar type is this wide, so such an access is always a vector

_FP64 = ("fp64 multiplication", "fp64 multiply-add", "fp64 addition", "fp64 comparison", "fp64 conversion")
_TENSOR, _WARPGROUP = "tensor core instruction", "warpgroup tensor core instruction"
_COPIES = ("asynchronous copy", "bulk copy")
_SHARED = ("shared load", "shared store")
_SWAP = "compare-and-swap"
_ATOMICS = ("global atomic", _SWAP, "shared atomic")
_LOCAL = ("local load", "local store")

# Operations of tens of instructions each.
_SLOW_PATHS = (
    *("integer division", "64-bit integer division", "fp32 division", "fp32 square root", "fp32 sine or cosine"),
    *("fp64 division", "fp64 square root", "fp64 sine or cosine", "fp64 power"),
)
_STALLS = ("global atomic", _SWAP, "memory fence", "volatile access", "function call")


def compare(old: Code, new: Code) -> list[Finding]:
    """The changes that can hurt first, then all else that differs. Empty if the code is the same."""
    if old.digest == new.digest:
        return []
    found = suspects(old, new)
    found.append(_summary(old, new))
    if old.compiler and new.compiler and not _same_release(old.compiler, new.compiler):
        found.append(Finding("compiler", {"before": old.compiler, "after": new.compiler}))
    return found


def suspects(old: Code, new: Code) -> list[Finding]:
    rules = (_fp64, _tensor_cores, _copies, _widths, _slow_paths, _stalls, _shared_work, _debugging)
    known = bool(old.mix and new.mix)
    found = [*(finding for rule in rules if known for finding in rule(old, new)), *_local_memory(old, new)]
    return found or (list(_length(old, new)) if known else [])


def spills_more(before_bytes: int | None, after_bytes: int | None) -> bool:
    if before_bytes is None or after_bytes is None:
        return False
    return after_bytes > (before_bytes + SPILL_NOISE_BYTES if before_bytes else 0)


def is_small_spill(local_bytes: int | None) -> bool:
    return (local_bytes or 0) <= SMALL_SPILL_BYTES


def _fp64(old: Code, new: Code) -> Iterator[Finding]:
    """In a kernel that already computes in doubles, only more conversions tell of a slip."""
    if not _count(old, *_FP64) or _grew(old, new, "fp64 conversion"):
        gained = {name: gain for name in _FP64 if (gain := _count(new, name) - _count(old, name)) > 0}
        if not gained.keys().isdisjoint(_FP64[:3]):
            gained.pop("fp64 comparison", None)  # flushing a result to zero takes one, which nobody wrote
        if gained:
            yield Finding("fp64", {"gained": gained}, _lines(new, *gained))


def _tensor_cores(old: Code, new: Code) -> Iterator[Finding]:
    before, after = (_count(code, _TENSOR, _WARPGROUP) for code in (old, new))
    fma_before, fma_after = (_count(code, "fp32 multiply-add") for code in (old, new))
    if before and not after:
        yield Finding("no tensor cores")
    elif _count(old, _WARPGROUP) and not _count(new, _WARPGROUP):
        yield Finding("no warpgroups")
    elif after < before and fma_after - fma_before >= max(fma_before, FMA_FOR_MMA * (before - after)):
        yield Finding("fewer tensor cores", {"lost": before - after, "before": before})


def _copies(old: Code, new: Code) -> Iterator[Finding]:
    """Bulk copies may take the place of asynchronous ones, but neither may give way to anything plainer."""
    if _count(old, "bulk copy") and not _count(new, "bulk copy"):
        yield Finding("no bulk copies")
    elif _count(old, "asynchronous copy") and not _count(new, *_COPIES):
        yield Finding("no asynchronous copies")


def _widths(old: Code, new: Code) -> Iterator[Finding]:
    for direction in ("load", "store"):
        gain = {
            width: _count(new, access(width, direction)) - _count(old, access(width, direction)) for width in WIDTHS
        }
        wide = max((width for width in WIDTHS if gain[width]), default=0)
        left = [width for width in WIDTHS if _count(new, access(width, direction))]
        if not wide or gain[wide] > 0 or not left or _count(new, *_COPIES) > _count(old, *_COPIES):
            continue
        gained = {width: width * gain[width] for width in WIDTHS if gain[width] > 0}
        split = sum(gained.values()) >= SAME_DATA * wide * -gain[wide]
        # One element for each thread in place of a vector: no vector is left, or only those of another array.
        scalar = wide >= VECTOR_BITS and (max(left) <= wide // 4 or _one_for_one(gain, wide))
        if split or scalar:
            narrow = max(gained, key=gained.__getitem__, default=max(left))
            figures = {"direction": direction, "wide": wide, "narrow": narrow}
            figures |= {"lost": -gain[wide], "before": _count(old, access(wide, direction))}
            kind = "some narrower" if wide in left else "narrower"
            yield Finding(kind, figures, _lines(new, access(narrow, direction)), excused=_busy(old, new))


def _one_for_one(gain: dict[int, int], wide: int) -> bool:
    return sum(count for width, count in gain.items() if width <= wide // 4) >= -gain[wide]


def _slow_paths(old: Code, new: Code) -> Iterator[Finding]:
    """One that takes the place of another, as when doubles become floats, is no loss."""
    if _count(new, *_SLOW_PATHS) > _count(old, *_SLOW_PATHS) or _inside(new, *_SLOW_PATHS) > _inside(old, *_SLOW_PATHS):
        grown = [name for name in _SLOW_PATHS if _grew(old, new, name) and not _was_wider(old, new, name)]
        if "64-bit integer division" in grown and "integer division" in grown:
            grown.remove("integer division")  # it is the shortcut for small values that the wide one has
        for name in grown:
            slight = 0 < _inside(new, name) <= MORE_SLOW_PATHS * _inside(old, name)
            yield replace(_growth("slow path", old, new, name), excused=slight)


def _was_wider(old: Code, new: Code, name: str) -> bool:
    wider = name.replace("fp32", "fp64") if "fp32" in name else f"64-bit {name}"
    return _count(new, wider) < _count(old, wider)


def _stalls(old: Code, new: Code) -> Iterator[Finding]:
    for name in _STALLS:
        replaces_a_slower_one = name == "global atomic" and _count(new, _SWAP) < _count(old, _SWAP)
        if _grew(old, new, name) and not replaces_a_slower_one:
            yield _growth("stall", old, new, name)
    stores = [access(width, "store") for width in WIDTHS]
    if (
        old.loop_depth == new.loop_depth > 0
        and _inside(new, *stores)
        and _count(old, *stores) > _inside(old, *stores) == 0
    ):
        yield Finding("stores in a loop", lines=_lines(new, *(name for name in stores if _inside(new, name))))


def _shared_work(old: Code, new: Code) -> Iterator[Finding]:
    """Barriers and shared atomics are the price of shared memory, and free to a kernel that starts to use it."""
    starts_sharing = not _count(old, *_SHARED) and _count(new, *_SHARED)
    if _inside(new, "barrier") > _inside(old, "barrier") and _grew(old, new, "barrier") and not starts_sharing:
        yield _growth("stall", old, new, "barrier")
    if not _count(old, *_ATOMICS) and _grew(old, new, "shared atomic"):
        yield _growth("stall", old, new, "shared atomic")
    elif _inside(old, "shared atomic") and not _count(new, "shared atomic") and _inside(new, "global atomic"):
        yield Finding("global atomics", lines=_lines(new, "global atomic"))


def _debugging(old: Code, new: Code) -> Iterator[Finding]:
    for name in ("printf call", "malloc call"):
        if _count(new, name) and not _count(old, name):
            yield _growth("call", old, new, name)


def _local_memory(old: Code, new: Code) -> Iterator[Finding]:
    if _count(new, "printf call") > _count(old, "printf call") == 0:
        return  # its arguments lie there, and it is named itself
    if spills_more(old.local_bytes, new.local_bytes):
        figures = {"before": old.local_bytes, "after": new.local_bytes}
        yield Finding("local memory", figures, _lines(new, *_LOCAL), excused=is_small_spill(new.local_bytes))


def _length(old: Code, new: Code) -> Iterator[Finding]:
    """For what has no class of its own, such as `powf` or a debug build."""
    if old.loop_depth != new.loop_depth or (not old.loop_depth and (old.in_loops or new.in_loops)):
        return  # a loop was unrolled or added, so the counts are of different amounts of work
    before, after = (code.in_loops if code.loop_depth else code.mix for code in (old, new))
    was, now = before.get("instruction", 0), after.get("instruction", 0)
    if not _bits(before) >= _bits(after) > 0 or now <= was:
        return
    expected = was * _bits(after) / _bits(before)  # a longer loop is often unrolled less
    if now >= max(LONGER * expected, expected + LONGER_BY):
        kind = "longer loops" if new.loop_depth else "longer"
        yield Finding(kind, {"before": was, "after": now}, excused=_busy(old, new))


def _busy(*sides: Code) -> bool:
    """Whether multiply-adds fill the loops, as in a matrix product. The width of a load then says nothing of speed."""
    return all(_inside(code, "fp32 multiply-add") > BUSY_SHARE * _inside(code, "instruction") > 0 for code in sides)


def _grew(old: Code, new: Code, name: str) -> bool:
    """Whether the class weighs more on the code that runs most: the loops over global memory, or else all of it."""
    inside_before, inside = _inside(old, name), _inside(new, name)
    if not _count(old, name):
        return bool(inside or (_count(new, name) and not new.loop_depth))
    if inside > inside_before > 0:
        return _denser(old.in_loops, new.in_loops, name)
    if inside > inside_before:  # it moved into a loop, unless a loop was put around it or is no longer unrolled
        return old.loop_depth == new.loop_depth > 0 and _count(new, name) >= _count(old, name)
    if inside < inside_before or old.loop_depth or new.loop_depth:
        return False
    before, after = (Counter(code.mix) - Counter(code.in_loops) for code in (old, new))
    return after[name] > before[name] and _denser(before, after, name)


def _denser(before: dict[str, int], after: dict[str, int], name: str) -> bool:
    was, now = (
        sum(mix.get(each, 0) for each in _SHARED) if name == "barrier" else _bits(mix) for mix in (before, after)
    )
    if not was or not now:
        was, now = before.get("instruction", 0), after.get("instruction", 0)
    return after.get(name, 0) * was >= DENSER * before.get(name, 0) * now


def _bits(mix: dict[str, int]) -> int:
    """Of global memory that these instructions move."""
    plain = sum(width * mix.get(access(width, way), 0) for width in WIDTHS for way in ("load", "store"))
    return plain + VECTOR_BITS * sum(mix.get(name, 0) for name in _COPIES)


def _growth(kind: str, old: Code, new: Code, name: str) -> Finding:
    gain, inside = _count(new, name) - _count(old, name), _inside(new, name) - _inside(old, name)
    return Finding(kind, {"name": name, "gain": gain, "inside": inside}, _lines(new, name))


def _summary(old: Code, new: Code) -> Finding:
    registers = {}
    if old.registers is not None and new.registers not in (None, old.registers):
        registers["registers"] = old.registers, new.registers
    if not old.mix or not new.mix:
        return Finding("unread", {"registers": registers})
    counts = {name: (_count(old, name), _count(new, name)) for name in in_order({*old.mix, *new.mix})}
    moved = {name: (was, now) for name, (was, now) in counts.items() if was != now}
    return Finding("mix", {"registers": registers, "classes": moved})


def _same_release(old: str, new: str) -> bool:
    """An older cubin gives only the first two numbers."""
    return all(before == after for before, after in zip(old.split("."), new.split("."), strict=False))


def _count(code: Code, *names: str) -> int:
    return sum(code.mix.get(name, 0) for name in names)


def _inside(code: Code, *names: str) -> int:
    return sum(code.in_loops.get(name, 0) for name in names)


def _lines(code: Code, *names: str) -> dict[str, list[int]]:
    by_file: dict[str, set[int]] = {}
    for name in names:
        for file, numbers in code.source_lines.get(name, {}).items():
            by_file.setdefault(file, set()).update(numbers)
    return {file: sorted(numbers) for file, numbers in by_file.items()}
