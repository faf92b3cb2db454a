import pytest
from msgspec.structs import replace

from factories import benchmark, confirmed, environment, run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.footprint import Choice, Footprint, LaunchGroup
from pytest_gpuperf.records.statistics import Verdict

TIMES = {"A": 100, "B": 115}


def tuned(picks, times=TIMES, first=0, offered="1", source="1"):
    runs = (
        run(
            1000 * times[pick],
            seed=first + index,
            origin="extra" if index else "main",
            choices=(Choice(kernel="_matmul", config=pick, offered=offered, source=source),),
        )
        for index, pick in enumerate(picks)
    )
    return benchmark(runs=tuple(runs))


def gated(baseline, picks, times=TIMES, **code):
    """Confirms as the plugin does. Left to itself, each process makes the next of `picks`; the last one repeats."""
    gate, made = Gate([tuned(baseline)], frozenset({Verdict.REGRESSED})), [picks[0]]

    def another_run(number, choices):
        made.append(choices[0].config if choices else picks[min(number, len(picks) - 1)])
        return tuned(made, times, 10, **code).runs[-1]

    return confirmed(gate, tuned(made, times, 10, **code), another_run)


@pytest.mark.parametrize("baseline", ["AAAAA", "AABAA", "ABABB", "BBBBB", "A"])
@pytest.mark.parametrize("picks", ["A", "B", "AB", "BA"])
def test_the_choice_neither_fails_unchanged_code_nor_hides_a_slowdown(baseline, picks):
    assert gated(baseline, picks).verdict in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE)
    assert gated(baseline, picks, {"A": 125, "B": 144}).fails


def test_another_choice_is_set_aside_and_named_as_the_noise():
    result = gated("AAAAA", "B")
    assert result.verdict is Verdict.UNCHANGED
    assert result.set_aside == {0: "the autotuner's choice of B for _matmul"}
    assert "_matmul ran with B (1 run, 114.9 us) and A (1 run, 100 us)" in result.notes[0].text


@pytest.mark.parametrize(
    ("code", "cause"), [({"offered": "2"}, "other configurations"), ({"source": "2"}, "its source changed")]
)
def test_changed_code_that_picks_a_slower_configuration_fails(code, cause):
    result = gated("AAAAA", "B", **code)
    assert result.fails
    facts = " ".join(each.fact for each in result.causes)
    assert cause in facts
    assert "_matmul: the autotuner's choice A -> B" in facts


def test_a_choice_far_slower_is_not_chance():
    assert gated("AAAAA", "B", {"A": 100, "B": 200}).fails


def test_a_slowdown_under_one_choice_alone_fails():
    assert gated("AABAB", "B", {"A": 100, "B": 140}).fails


def test_files_with_no_choice_in_common_are_inconclusive():
    result = Gate([tuned("AAAAA")], frozenset({Verdict.REGRESSED})).judge(tuned("BBB"))
    assert result.verdict is Verdict.INCONCLUSIVE
    assert "the autotuner's choice of B" in result.judgements[0].reason


def test_a_baseline_without_choices_excuses_nothing():
    assert Gate([benchmark()], frozenset({Verdict.REGRESSED})).judge(tuned("BBB")).fails


def test_what_changed_in_a_kernel_is_named_and_what_one_side_lacks_is_not():
    was = LaunchGroup(name="_softmax", count=1, num_warps=8, spills=0)
    now = replace(was, num_warps=1, spills=412, registers=255)
    old, new = (
        benchmark(ns=ns, footprint=Footprint(work=(work,)), environment=environment(versions=versions))
        for ns, work, versions in (
            (100_000, was, {"torch": "2.10", "jax": "0.7"}),
            (150_000, now, {"torch": "2.11", "triton": "3.6"}),
        )
    )
    result = Gate([old], frozenset()).judge(new)
    assert [each.fact for each in result.causes] == [
        "_softmax: num_warps 8 -> 1, spills 0 B -> 1.609 KiB",
        "torch 2.10 -> 2.11",
    ]
    assert [note.text for note in result.notes] == ["since the baseline: torch 2.10 -> 2.11"]
