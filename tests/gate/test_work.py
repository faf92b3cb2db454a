"""The verdict on what a call does, from its steps alone."""

import re

import pytest
from msgspec.structs import replace

from factories import benchmark, fail_on
from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Method, Policy
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Footprint, Step

MIB = 1 << 20
KERNEL = Step(kind="launch", name="scale", place="ops.py:9", read_bytes=64 * MIB, written_bytes=64 * MIB)
FORM = Step(kind="compilation", name="scale", place="ops.py:9")
BASE = (KERNEL, FORM)
COPY = replace(KERNEL, name=".contiguous()", place="ops.py:41")
WAIT = Step(kind="wait", name=".item()", place="ops.py:5")
GRAPH = Step(kind="graph", name="step")
ALWAYS = {
    "a new `.item()` waits for the GPU, at ops.py:5": (*BASE, WAIT),
    "a new `.to()` copies 8 B from the host": (*BASE, Step(kind="copy from the host", name=".to()", written_bytes=8)),
    "a new `.to()` copies 8 B to the host": (*BASE, Step(kind="copy to the host", name=".to()", read_bytes=8)),
    "`torch.compile` has a new graph break in step": (*BASE, Step(kind="graph break", name="step")),
    "a second call compiles scale again, at ops.py:9": (*BASE, replace(FORM, kind="recompilation")),
    "scale compiles 4 times, was 1: it is now compiled for each value of the `tl.constexpr` `n`": (
        KERNEL,
        replace(FORM, count=4, varying=("n constexpr",)),
    ),
    "renamed compiles 2 times, was 1: it is now specialised on `n`": (
        KERNEL,
        replace(FORM, name="renamed", count=2, varying=("n",)),
    ),
}
UNTIMED = {
    "a new `.contiguous()` copies 64 MiB, at ops.py:41. bytes moved 128 MiB -> 256 MiB, launches 1 -> 2": (*BASE, COPY),
    "`scale` is now launched 14 times, at ops.py:9. launches 1 -> 14": (replace(KERNEL, count=14), FORM),
}
HARMLESS = {
    "a wait that moved": ((*BASE, WAIT), (*BASE, replace(WAIT, name=".tolist()", place="ops.py:7"))),
    "less work": ((*BASE, COPY, WAIT), BASE),
    "a new kernel": (BASE, (*BASE, replace(FORM, name="sum"), Step(kind="launch", name="sum", read_bytes=MIB))),
    "two kernels made one": ((*BASE, replace(FORM, name="other")), (KERNEL, replace(FORM, count=2))),
    "what torch.compile may fuse": ((*BASE, GRAPH), (*BASE, GRAPH, COPY)),
    "no record": (None, (*BASE, WAIT, COPY)),
}


def dry(steps, accept=(), **fields):
    untimed = {"processes": 0, "target": Target("compile", "sm_90"), "method": Method("none", "none")}
    return benchmark(footprint=Footprint(dry_run=True, steps=steps, **fields), policy=Policy(accept=accept), **untimed)


def timed(steps, ns=100_000):
    return benchmark(ns=ns, footprint=Footprint(steps=steps))


def judge(old, new):
    return Gate([old], fail_on()).judge(new)


def failures(old, new):
    return [each.reason for each in judge(old, new).judgements if each.fails]


@pytest.mark.parametrize("side", [dry, timed])
@pytest.mark.parametrize("reason", ALWAYS)
def test_waits_copies_and_compilations_fail_whatever_the_time(side, reason):
    assert failures(side(BASE), side(ALWAYS[reason])) == [reason]


@pytest.mark.parametrize("reason", UNTIMED)
def test_more_traffic_fails_with_no_timing_and_is_the_first_cause_with_one(reason):
    assert failures(dry(BASE), dry(UNTIMED[reason])) == [reason]
    assert not judge(timed(BASE), timed(UNTIMED[reason])).fails
    assert judge(timed(BASE), timed(UNTIMED[reason], ns=200_000)).causes[0].fact == reason


@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_changes_pass(change):
    result = judge(*map(dry, HARMLESS[change]))
    assert result.compared
    assert not result.fails


def test_the_new_line_is_named_and_not_one_that_moved():
    moved = replace(COPY, place="ops.py:43")
    [reason] = failures(dry((COPY,)), dry((replace(COPY, place="ops.py:2", read_bytes=65 * MIB), moved)))
    assert re.findall(r"ops\.py:\d+", reason) == ["ops.py:2"]


def test_a_dry_run_that_now_stops_fails_and_one_that_now_goes_on_passes():
    whole, part = dry((*BASE, WAIT)), dry((WAIT,), stopped_at="ops.py:3")
    assert failures(whole, part) == ["the dry run now stops at ops.py:3, so what follows is no longer checked"]
    assert not failures(dry((), stopped_at="ops.py:3"), whole)


def test_a_token_accepts_one_change_wherever_its_line_goes():
    old = dry(BASE)
    accept = tuple(re.findall(r"work:\w+@\w+", acceptance.marker(judge(old, dry((*BASE, WAIT))), old)))
    assert not failures(old, dry((*BASE, replace(WAIT, place="ops.py:6")), accept))
    assert failures(old, dry((*BASE, replace(WAIT, count=2)), accept))
    assert failures(dry(BASE, accept), dry((*BASE, WAIT), accept))
