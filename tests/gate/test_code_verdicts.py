"""Machine code in the gate: what fails, what is shown, what explains a time, and what can be accepted."""

import re

import pytest
from msgspec.structs import replace

from factories import benchmark, fail_on
from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.fails import check_run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.kernels.code import tools
from pytest_gpuperf.records.benchmark import Launch, Method, Policy
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Code, Footprint, LaunchGroup, Resources
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import junit, view
from pytest_gpuperf.report.csv import spreadsheet
from pytest_gpuperf.report.markdown import markdown
from pytest_gpuperf.report.summary import summary

RESOURCES = Resources(
    registers=16,
    static_shared_bytes=0,
    dynamic_shared_bytes=0,
    local_bytes=0,
    spill_store_bytes=0,
    spill_load_bytes=0,
    max_threads=None,
    occupancy=1.0,
    limiter=None,
    source="a",
)
PLAIN = Code(digest="a", compiler="13.0.88", mix={"instruction": 20})
LONGER = replace(PLAIN, digest="b", mix={"instruction": 22})
SAME = "the machine code, launch shape and arguments are the same"


def doubles(count=1, line=12):
    mix = {"instruction": 30, "fp64 addition": count}
    return replace(PLAIN, digest=f"{count} {line}", mix=mix, source_lines={"fp64 addition": {"scale.cu": [line]}})


def footprint(code, name="scale", scalars=("7",), **resources):
    return Footprint(resources=replace(RESOURCES, **resources), code={name: code} if code else {}, scalars=scalars)


def compiled(code, accept=(), **fields):
    untimed = {"processes": 0, "target": Target("compile", "sm_90"), "method": Method("none", "none")}
    return benchmark(footprint=footprint(code, **fields), policy=Policy(accept=accept), **untimed)


def timed(ns, code=PLAIN, block=256, **fields):
    launch = Launch(kernel="scale", grid=(1,), block=(block,), shared_mem=0)
    return benchmark(ns=ns, launch=launch, footprint=footprint(code, **fields))


def judge(old, new):
    return Gate([old], fail_on()).judge(new)


def standing(old, new):
    result = judge(old, new)
    return result.fails, result.verdict, result.judgements[0].reason


def token(old, new):
    return tuple(re.search(r'"(.*)"', acceptance.marker(judge(old, new), old))[1].split())


def test_with_no_timing_harm_fails_other_changes_are_shown_and_the_same_code_is_silent():
    old = compiled(PLAIN)
    assert standing(old, compiled(doubles())) == (True, Verdict.REGRESSED, "1 fp64 addition is new, at scale.cu:12")
    assert standing(old, compiled(LONGER)) == (False, "unchanged", "the machine code changed: instructions 20 -> 22")
    assert standing(old, compiled(PLAIN, source="b")) == (False, Verdict.UNCHANGED, None)
    assert standing(compiled(doubles()), old)[:2] == (False, Verdict.UNCHANGED)
    assert judge(old, compiled(doubles(), name="renamed")).fails


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (compiled(PLAIN), compiled(LONGER)),
        (compiled(doubles()), compiled(PLAIN)),
        (compiled(PLAIN, occupancy=0.5), compiled(PLAIN)),
        (compiled(PLAIN), compiled(PLAIN, occupancy=0.5)),
    ],
)
def test_with_no_timing_other_code_is_called_neither_the_same_nor_better(old, new):
    result = judge(old, new)
    report = Report(results=[result], baseline="baseline")
    assert (result.fails, view.tally([result])) == (False, "1 changed")
    for text in summary(report), markdown(report):
        assert "changed" in text
        assert not re.search("unchanged|improved", text)
    assert "code changed" in spreadsheet(report)
    assert dict(junit.properties(result))["gpuperf.sm_90.code_changed"]


@pytest.mark.parametrize(("frame", "fails"), [(64, False), (96, False), (100, True)])
def test_more_spill_traffic_fails_only_in_a_frame_that_grew_by_over_a_few_words(frame, fails):
    old = compiled(PLAIN, local_bytes=64, spill_store_bytes=64, spill_load_bytes=64)
    assert judge(old, compiled(PLAIN, local_bytes=frame, spill_store_bytes=256, spill_load_bytes=256)).fails == fails


@pytest.mark.parametrize(("frame", "fails"), [(8, False), (12, True)])
def test_a_first_spill_fails_beyond_two_words(frame, fails):
    assert judge(compiled(PLAIN), compiled(LONGER, local_bytes=frame, spill_store_bytes=frame)).fails == fails


def test_spills_and_another_compiler_are_named():
    new = compiled(replace(LONGER, compiler="13.2.51"), spill_store_bytes=412, local_bytes=412)
    assert standing(compiled(PLAIN), new)[2] == (
        "spills 412 bytes; too few registers? spill stores 0 B -> 412 B, local memory 0 B -> 412 B. "
        "another compiler built it: ptxas 13.0.88 -> 13.2.51"
    )


@pytest.mark.parametrize(("old", "new"), [(None, doubles()), (PLAIN, None)])
def test_code_that_one_side_lacks_is_unknown_and_that_is_said(old, new):
    result = judge(compiled(old), compiled(new))
    assert (result.fails, result.verdict, [note.code for note in result.notes]) == (False, "unchanged", ["no code"])


@pytest.mark.parametrize(("old", "new", "problems"), [(PLAIN, None, ["no-code"]), (None, PLAIN, []), (None, None, [])])
def test_a_run_that_cannot_read_the_baselines_code_has_a_problem(old, new, problems):
    found = check_run("baseline", [compiled(old)], [judge(compiled(old), compiled(new))])
    assert [problem.allowance for problem in found] == problems


def test_what_the_extra_would_add_is_said_once(monkeypatch):
    results = [judge(compiled(None), compiled(None))] * 2
    monkeypatch.setattr(tools, "find", lambda tool: None)
    assert summary(Report(results=results)).count("pytest-gpuperf[code]") == 1
    monkeypatch.setattr(tools, "find", lambda tool: tool)
    assert "[code]" not in summary(Report(results=results))


def test_a_timing_has_the_say_and_the_code_is_its_first_cause():
    assert not judge(timed(100_000), timed(100_000, doubles())).fails
    slower = judge(timed(100_000), timed(200_000, doubles()))
    assert (slower.fails, slower.causes[0].fact) == (True, "1 fp64 addition is new, at scale.cu:12")


def test_lower_occupancy_is_the_first_cause_of_a_measured_slowdown():
    result = judge(timed(100_000), timed(200_000, LONGER, occupancy=0.25, source="b"))
    assert [cause.kind for cause in result.causes] == ["resources", "source"]


def test_the_same_code_is_said_and_passes_no_slowdown():
    result = judge(timed(100_000), timed(200_000, source="a comment"))
    assert (result.fails, [cause.fact for cause in result.causes]) == (True, [SAME])


@pytest.mark.parametrize("other", [{"code": LONGER}, {"code": None}, {"block": 32}, {"scalars": ("8",)}])
def test_the_same_code_is_not_claimed_where_something_differs_or_is_unknown(other):
    assert SAME not in [cause.fact for cause in judge(timed(100_000), timed(200_000, **other)).causes]


def test_a_callables_kernels_are_named_and_all_must_be_known_to_be_the_same():
    def called(ns, kernels, **code):
        work = tuple(LaunchGroup(name=name, count=1, duration_ns=9, grid=(1,), block=(32,)) for name in code)
        return benchmark(ns=ns, footprint=Footprint(kernels=kernels, work=work, code=code))

    def causes(kernels, second):
        result = judge(called(100_000, kernels, a=PLAIN, b=PLAIN), called(200_000, kernels, a=PLAIN, b=second))
        return [cause.fact for cause in result.causes]

    assert causes(2, doubles())[0] == "b: 1 fp64 addition is new, at scale.cu:12"
    assert (causes(2, PLAIN), causes(9, PLAIN)) == ([SAME], [])


def test_a_token_accepts_one_change_and_nothing_beyond_it():
    old = compiled(PLAIN)
    accept = token(old, compiled(doubles()))
    accepted = judge(old, compiled(doubles(line=40), accept, registers=20))
    assert (accepted.fails, [note.code for note in accepted.notes]) == (False, ["accepted"])
    assert judge(old, compiled(doubles(2), accept)).fails
    assert judge(old, compiled(doubles(), accept, occupancy=0.5)).fails
    accept = token(old, compiled(PLAIN, local_bytes=64))
    assert [judge(old, compiled(PLAIN, accept, local_bytes=size)).fails for size in (64, 128)] == [False, True]


def test_a_token_that_names_no_test_still_holds_once():
    accept = ("code:d4eaca@d87655",)
    assert not judge(compiled(PLAIN), compiled(doubles(), accept)).fails
    assert judge(compiled(PLAIN, accept), compiled(doubles(), accept)).fails


def test_a_token_is_spent_once_a_baseline_is_saved_under_it():
    accept = token(compiled(PLAIN), compiled(doubles()))
    undone, again = compiled(PLAIN, accept), compiled(doubles(), accept)
    assert judge(undone, again).fails
    assert not judge(undone, compiled(doubles(), token(undone, again))).fails
