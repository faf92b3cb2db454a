import pytest

from pytest_gpuperf.gate.code import compare
from pytest_gpuperf.gate.findings import worded
from pytest_gpuperf.records.footprint import Code

SHORT = {"ld": "32-bit load", "st": "32-bit store", "ld64": "64-bit load", "ld128": "128-bit load"} | {
    "ld16": "16-bit load",
    "n": "instruction",
    "dmul": "fp64 multiplication",
    "cvt": "fp64 conversion",
    "fma": "fp32 multiply-add",
    "mma": "tensor core instruction",
    "wgmma": "warpgroup tensor core instruction",
    "cp": "asynchronous copy",
    "tma": "bulk copy",
    "idiv": "integer division",
    "fdiv": "fp32 division",
    "ddiv": "fp64 division",
    "bar": "barrier",
    "lds": "shared load",
    "atom": "global atomic",
    "atoms": "shared atomic",
    "cas": "compare-and-swap",
}


def code(text, **fields):
    """`ld=1 | ld=4 st=4` has one load outside its loops. Each further `|` nests them deeper."""
    outside, *inside = ({SHORT[k]: int(v) for k, v in (w.split("=") for w in part.split())} for part in text.split("|"))
    looped = inside[-1] if inside else {}
    mix = {name: outside.get(name, 0) + looped.get(name, 0) for name in outside | looped}
    return Code(digest=repr((text, fields)), mix=mix, in_loops=looped, loop_depth=len(inside), **fields)


@pytest.mark.parametrize(
    ("old", "new", "fact"),
    [
        ("ld=4", "ld=4 dmul=4 cvt=8", "4 fp64 multiplications and 8 conversions are new"),
        ("| ld=1 dmul=1 cvt=1", "| ld=1 dmul=2 cvt=3", "1 fp64 multiplication and 2 conversions are new"),
        ("ld128=1", "ld=4", "128-bit loads became 32-bit"),
        ("ld128=1", "ld=1", "128-bit loads became 32-bit"),
        ("ld128=2", "ld128=1 ld=4", "1 of 2 128-bit loads became 32-bit"),
        ("ld=1", "ld16=2", "32-bit loads became 16-bit"),
        ("| ld=1 mma=8", "| ld=1 fma=512", "no longer uses tensor cores"),
        ("| ld=1 mma=8 fma=4", "| ld=1 mma=4 fma=260", "4 of 8 tensor core instructions became fp32 multiply-adds"),
        ("| ld=1 wgmma=2", "| ld=1 mma=32", "no longer uses the tensor cores' warpgroup instructions"),
        ("| cp=4", "| ld128=4", "no longer uses asynchronous copies"),
        ("| tma=1", "| cp=8", "no longer uses bulk copies"),
        ("ld=1", "ld=1 idiv=1", "1 integer division is new"),
        ("fdiv=1 | ld=1", "| ld=1 fdiv=1", "1 fp32 division is now inside a loop"),
        ("| ld=1 fdiv=1", "| ld=1 fdiv=3", "2 fp32 divisions are new inside a loop"),
        ("| ld=1 lds=8 bar=2", "| ld=1 lds=8 bar=3", "1 barrier is new inside a loop"),
        ("atom=1 | ld=1 atoms=1", "atom=1 | ld=1 atoms=1 atom=1", "1 global atomic is new inside a loop"),
        ("st=1 | ld=1", "| ld=1 st=1", "global stores are now inside a loop"),
        ("| ld=1 n=20", "| ld=1 n=90", "its loops take 90 instructions, up from 20"),
    ],
)
def test_changes_that_hurt(old, new, fact):
    [finding] = [each for each in compare(code(old), code(new)) if each.harmful]
    assert worded(finding).fact.startswith(fact)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("| ld=1 fdiv=1 bar=1 lds=1 n=50", "| ld=4 fdiv=4 bar=4 lds=4 n=180", id="unrolled"),
        pytest.param("| ld=1 fdiv=1", "ld=8 fdiv=8", id="unrolled fully"),
        pytest.param("| ld128=4", "ld=1 | ld128=1", id="unrolled less, with a scalar more"),
        pytest.param("ld=1 st=1 fdiv=1", "idiv=1 | ld=1 st=1 fdiv=1", id="a loop around it"),
        pytest.param("st=1 | ld=1", "| | ld=1 st=1", id="an outer loop"),
        pytest.param("| ld=1", "fdiv=1 atom=1 | ld=1", id="once, outside the loop"),
        pytest.param("ld64=2 dmul=1 ddiv=1", "ld=2 fdiv=1", id="floats for doubles"),
        pytest.param("ld64=2 dmul=1", "ld64=2 dmul=3", id="more work in doubles"),
        pytest.param("ld=1 | ld128=2", "ld=1 | cp=2", id="asynchronous copies for loads"),
        pytest.param("| cp=8", "| tma=1", id="bulk copies"),
        pytest.param("| ld=8", "| ld=2 lds=8 bar=2", id="tiled"),
        pytest.param("| ld=1 atom=1", "atom=1 | ld=1 atoms=1", id="private counters"),
        pytest.param("| ld=1 cas=1", "| ld=1 atom=1", id="a real atomic"),
    ],
)
def test_changes_that_are_only_shown(old, new):
    [finding] = compare(code(old), code(new))
    assert not finding.harmful
    assert worded(finding).fact.startswith("the machine code changed: ")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("| ld128=1 fma=64 n=90", "| ld=4 fma=64 n=93", id="narrower among multiply-adds"),
        pytest.param("| ld=1 fma=32 n=50", "| ld=1 fma=256 n=280", id="longer among multiply-adds"),
        pytest.param("| ld=1 fdiv=2", "| ld=1 fdiv=4", id="twice the divisions"),
    ],
)
def test_changes_that_may_explain_a_slowdown_but_do_not_fail(old, new):
    [finding] = [each for each in compare(code(old), code(new)) if each.suspect]
    assert not finding.harmful


def test_the_same_code_is_silent_whatever_compiled_it():
    assert compare(Code(digest="a", compiler="12.8"), Code(digest="a", compiler="13.0.88")) == []


@pytest.mark.parametrize(("before", "named"), [("12.8.93", True), ("13.0", False), (None, False)])
def test_another_compiler_is_named(before, named):
    found = compare(code("ld=1", compiler=before), code("ld=2", compiler="13.0.88"))
    assert (worded(found[-1]).fact == "another compiler built it: ptxas 12.8.93 -> 13.0.88") is named


def test_code_that_could_not_be_read_is_judged_by_its_local_memory():
    harm, rest = compare(Code(digest="a", local_bytes=0), Code(digest="b", local_bytes=412))
    assert (harm.harmful, worded(harm).fact) == (True, "spills or keeps 412 bytes in local memory")
    assert worded(rest).fact == "the machine code changed, and nvdisasm cannot read it"
    assert not any(each.harmful for each in compare(Code(digest="a"), code("dmul=1", local_bytes=8)))
