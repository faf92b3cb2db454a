import pytest
from msgspec.structs import replace

from pytest_gpuperf.gate.resources import kernel_changes
from pytest_gpuperf.records.footprint import Code, Footprint, Work

WIDE = {"128-bit load": 1, "128-bit store": 1}
MIXES = {
    "wide": WIDE,
    "other wide": WIDE | {"special function": 1},
    "narrow": {"32-bit load": 4, "128-bit store": 1},
    "divides": WIDE | {"fp32 division": 4},
}
SCALE, SOFTMAX = "Add Mult arange load store", "Add Div Mult Sub arange exp load max store sum"


def kernel(name, mix, operations=SCALE, operands="float32[8]", count=1, blocks=256):
    config = name.partition("[")[2].partition("]")[0] or None
    work = Work(name=name, function=name[0], config=config, count=count, grid=(blocks,))
    return replace(work, operands=operands, operations=operations), Code(digest=mix, mix=MIXES[mix])


def footprint(kernels, **more):
    return Footprint(
        work=tuple(work for work, _ in kernels), code={work.name: code for work, code in kernels}, dry_run=True, **more
    )


HARMFUL = {
    "no kernel left": ([kernel("a", "wide")], []),
    "on one block": ([kernel("a", "wide")], [kernel("a", "wide", blocks=1)]),
    "in a loop": ([kernel("a", "wide")], [kernel("a", "wide", count=8)]),
    "beside a new kernel": ([kernel("a", "wide")], [kernel("b", "other wide", SOFTMAX), kernel("a", "narrow")]),
    "beside a new kernel with its old code": ([kernel("a", "wide")], [kernel("b", "wide"), kernel("a", "narrow")]),
    "beside a removed one with its new code": ([kernel("a", "wide"), kernel("b", "narrow")], [kernel("a", "narrow")]),
    "renamed, beside a new one": ([kernel("a", "wide")], [kernel("b", "other wide", SOFTMAX), kernel("c", "narrow")]),
    "renamed, beside a removed one": ([kernel("a", "wide"), kernel("b", "narrow", SOFTMAX)], [kernel("c", "narrow")]),
    "renamed and edited": ([kernel("a", "wide")], [kernel("b", "divides", SCALE.replace("Mult", "Div"))]),
    "into its namesake": ([kernel("a", "wide"), kernel("a #2", "narrow")], [kernel("a", "narrow", count=2)]),
    "in one of two launches": ([kernel("a", "wide", count=2)], [kernel("a", "wide"), kernel("a #2", "narrow")]),
    "swapped with its namesake": (
        [kernel("a", "wide"), kernel("a #2", "narrow", operands="float32[1]")],
        [kernel("a", "narrow"), kernel("a #2", "wide", operands="float32[1]")],
    ),
    "in a replaced configuration": (
        [kernel("a[1]", "wide"), kernel("a[2]", "other wide")],
        [kernel("a[1]", "wide"), kernel("a[3]", "narrow")],
    ),
}
HARMLESS = {
    "still no kernel": ([], []),
    "persistent": ([kernel("a", "wide", blocks=4096)], [kernel("a", "wide", blocks=132)]),
    "larger blocks": ([kernel("a", "wide")], [kernel("a", "other wide", blocks=16)]),
    "in two chunks": ([kernel("a", "wide")], [kernel("a", "wide", count=2, blocks=128)]),
    "many more configurations": ([kernel("a[0]", "wide")], [kernel(f"a[{number}]", "wide") for number in range(9)]),
    "reordered": ([kernel("a", "wide"), kernel("a #2", "narrow")], [kernel("a", "narrow"), kernel("a #2", "wide")]),
    "a namesake in front": ([kernel("a", "wide")], [kernel("a", "narrow"), kernel("a #2", "wide")]),
    "a namesake removed": ([kernel("a", "wide"), kernel("a #2", "narrow")], [kernel("a", "narrow")]),
    "both renamed": ([kernel("a", "wide"), kernel("b", "narrow")], [kernel("c", "narrow"), kernel("d", "wide")]),
    "replaced by other work": ([kernel("a", "wide")], [kernel("b", "divides", SOFTMAX)]),
    "fused": (
        [kernel("a", "wide"), kernel("b", "divides", SCALE.replace("Mult", "Div"))],
        [kernel("c", "divides", f"Div {SCALE}")],
    ),
    "a poor configuration added": ([kernel("a[1]", "wide")], [kernel("a[0]", "narrow"), kernel("a[1]", "wide")]),
    "autotuned from now on": ([kernel("a", "wide")], [kernel("a[0]", "narrow"), kernel("a[1]", "other wide")]),
}


@pytest.mark.parametrize("edit", HARMFUL)
def test_no_other_kernel_hides_harm(edit):
    assert kernel_changes(*map(footprint, HARMFUL[edit])).verdict == "regressed"


@pytest.mark.parametrize("edit", HARMLESS)
def test_kernels_may_come_and_go(edit):
    assert kernel_changes(*map(footprint, HARMLESS[edit])).verdict == "unchanged"


def test_a_call_may_stop_only_where_it_did():
    both = [kernel("a", "wide"), kernel("b", "narrow")]
    whole, stopped, earlier = footprint(both), footprint(both, stopped_at="w:9"), footprint(both[:1], stopped_at="w:5")
    pairs = ((whole, stopped), (stopped, earlier), (stopped, stopped), (earlier, whole))
    assert [bool(kernel_changes(*pair).harm) for pair in pairs] == [True, True, False, False]


def test_spills_fail_without_the_code_extra():
    old, new = (Footprint(work=(Work(name="a", count=1, spills=words),), dry_run=True) for words in (0, 103))
    assert kernel_changes(old, new).reason == "a: spills 412 bytes, up from 0; too few warps for so large a block?"


@pytest.mark.parametrize(("before", "after", "harm"), [(0, 1, True), (12, 16, False), (12, 21, True)])
def test_a_kernel_that_spills_already_may_spill_a_few_words_more(before, after, harm):
    old, new = (Footprint(work=(Work(name="a", count=1, spills=words),), dry_run=True) for words in (before, after))
    assert bool(kernel_changes(old, new).harm) == harm
