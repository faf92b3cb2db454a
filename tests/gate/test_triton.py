import pytest
from msgspec.structs import replace

from factories import benchmark
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.resources import kernel_changes
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Choice, Code, Footprint, LaunchGroup
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.failure import failure_message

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
    work = LaunchGroup(name=name, function=name[0], config=config, count=count, grid=(blocks,), registers=32)
    return replace(work, operands=operands, operations=operations), Code(digest=mix, mix=MIXES[mix])


def footprint(kernels, **more):
    return Footprint(
        work=tuple(work for work, _ in kernels), code={work.name: code for work, code in kernels}, dry_run=True, **more
    )


TUNED = [kernel("a[1]", "wide"), kernel("a[2]", "other wide")]
ONE_GOOD = [kernel("a[1]", "wide"), kernel("a[2]", "narrow")]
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
    "in every configuration": (TUNED, [kernel("a[1]", "divides"), kernel("a[2]", "narrow")]),
    "in the only good configuration": (ONE_GOOD, [kernel("a[1]", "divides"), kernel("a[2]", "narrow")]),
    "the only good configuration removed": (ONE_GOOD, [kernel("a[2]", "narrow")]),
    "the only good configuration replaced": (ONE_GOOD, [kernel("a[2]", "narrow"), kernel("a[3]", "narrow")]),
    "fixed to a poor configuration": (ONE_GOOD, [kernel("a", "narrow")]),
    "in every configuration of a second launch": (
        [*TUNED, kernel("a[1] #2", "wide"), kernel("a[2] #2", "other wide")],
        [*TUNED, kernel("a[1] #2", "narrow"), kernel("a[2] #2", "divides")],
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
    "in one configuration": (TUNED, ONE_GOOD),
    "in a replaced configuration": (TUNED, [kernel("a[1]", "wide"), kernel("a[3]", "narrow")]),
    "one of two good configurations removed": (TUNED, TUNED[1:]),
    "a poor configuration removed": (ONE_GOOD, ONE_GOOD[:1]),
    "a poor configuration added": ([kernel("a[1]", "wide")], [kernel("a[0]", "narrow"), kernel("a[1]", "wide")]),
    "autotuned from now on": ([kernel("a", "wide")], [kernel("a[0]", "narrow"), kernel("a[1]", "other wide")]),
}


@pytest.mark.parametrize("edit", HARMFUL)
def test_no_other_kernel_hides_harm(edit):
    assert kernel_changes(*map(footprint, HARMFUL[edit])).harm


@pytest.mark.parametrize("edit", HARMLESS)
def test_kernels_may_come_and_go(edit):
    assert not kernel_changes(*map(footprint, HARMLESS[edit])).harm


def dry(kernels):
    untimed = {"processes": 0, "target": Target("compile", "sm_90"), "method": Method("none", "none")}
    return benchmark(footprint=footprint(kernels), **untimed)


def judge(baseline, new):
    return Gate(baseline, frozenset([Verdict.REGRESSED])).judge(new)


@pytest.mark.parametrize(("winner", "registers", "fails"), [("2", 32, True), ("1", 32, False), ("2", 40, False)])
def test_harm_to_the_configuration_that_won_a_timing_of_the_same_code_fails(winner, registers, fails):
    choices = (Choice(kernel="a", config=winner, offered="", source=""),)
    work = LaunchGroup(name="a", count=1, registers=registers)
    timed = benchmark(footprint=Footprint(work=(work,)), each_run={"choices": choices})
    assert judge([dry(TUNED), timed], dry(ONE_GOOD)).fails == fails


def test_a_failure_leads_with_one_configuration_and_fits_in_ten_lines():
    names = [f"{function}[BLOCK_M=128 BLOCK_N=64 num_warps={warps}]" for function in "abcd" for warps in (1, 2, 4)]
    old, new = (dry([kernel(name, mix) for name in names]) for mix in ("wide", "narrow"))
    result = judge([old], new)
    lines = failure_message(result, old, "baseline").splitlines()
    assert lines[0].startswith(f"resources regressed: {names[0]}: 128-bit loads")
    assert (len(lines), lines[-1].endswith("--gpuperf-save baseline")) == (10, True)
    assert names[1] not in result.judgements[0].reason


def test_harm_is_told_with_the_change_of_its_own_launch():
    old = footprint([kernel("a", "wide"), kernel("b", "wide")])
    reason = kernel_changes(old, footprint([kernel("a", "narrow", blocks=64), kernel("b", "wide", blocks=128)])).reason
    assert ("a: grid (256,) -> (64,)" in reason, "b:" in reason) == (True, False)


def test_a_call_may_stop_only_where_it_did():
    both = [kernel("a", "wide"), kernel("b", "narrow")]
    whole, stopped, earlier = footprint(both), footprint(both, stopped_at="w:9"), footprint(both[:1], stopped_at="w:5")
    pairs = ((whole, stopped), (stopped, earlier), (stopped, stopped), (earlier, whole))
    assert [bool(kernel_changes(*pair).harm) for pair in pairs] == [True, True, False, False]


def test_spills_fail_without_the_code_extra():
    old, new = (
        Footprint(work=(LaunchGroup(name="a", count=1, spills=words, num_warps=1),), dry_run=True) for words in (0, 103)
    )
    assert kernel_changes(old, new).reason == "a: spills 412 bytes, up from 0; too few warps for so large a block?"


@pytest.mark.parametrize(("before", "after", "harm"), [(0, 2, False), (0, 3, True), (12, 16, False), (12, 21, True)])
def test_a_kernel_that_spills_already_may_spill_a_few_words_more(before, after, harm):
    old, new = (
        Footprint(work=(LaunchGroup(name="a", count=1, spills=words),), dry_run=True) for words in (before, after)
    )
    assert bool(kernel_changes(old, new).harm) == harm
