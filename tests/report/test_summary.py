import re
import unicodedata

import pytest

from factories import A100, benchmark, environment, fail_on, state
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.report.contents import overview
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.summary import summary
from reports import report

TROUBLED = {
    "steady": False,
    "bimodal": True,
    "outliers": 50,
    "outlier_cluster": "late",
    "conditions": Conditions(during=state(throttle_reasons=("power cap",), other_processes=1)),
}


def judged(old, new):
    gate = Gate(old, fail_on())
    return [gate.judge(entry) for entry in new]


def columns(line):
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in line)


def test_a_row_has_time_spread_change_interval_verdict_and_warnings():
    text = summary(report([benchmark()], [benchmark(ns=120_000, each_run={"bimodal": True})]))
    assert re.search(r"test_a +120 us +0\.2% +\+20\.0% \[\+\d+\.\d, \+\d+\.\d\] +REGRESSED +noisy", text)
    assert "NVIDIA H100" in text


@pytest.mark.parametrize(
    "name", ["test_attention[" + "heads16-" * 20 + "]", "test_" + "行列" * 30], ids=["long", "wide"]
)
def test_everything_fits_100_columns(name):
    old = [benchmark(name, 1234), benchmark("test_b")]
    new = [
        benchmark(name, 123_456_789, each_run=TROUBLED, bytes=1e9, flops=1e12, group="g" * 120),
        benchmark("test_b", policy=Policy(gate=False, budget_s=1e-9)),
    ]
    for text in (summary(report(old, new)), overview(new)):
        assert [line for line in text.splitlines() if columns(line) > 100] == []


def test_outliers_are_told_with_their_share_and_place():
    results = report([], [benchmark(each_run=TROUBLED)])
    assert "noisy" not in summary(results)  # they bear on no verdict
    text = " ".join(summary(results, verbose=True).split())
    assert "25% of its launches" in text
    assert re.search(r"clustered \W?late", text)


def test_an_unknown_peak_is_not_zero():
    known = benchmark("test_b", bytes=1e6, flops=1e6, environment=environment(peak_bytes_per_s=1e11))
    text = summary(report([], [benchmark(bytes=1e6), known]))
    assert re.search(r"test_a +10 GB/s +n/a +n/a", text)
    assert re.search(r"test_b +10 GB/s +10\.0% +10 GFLOP/s", text)


def test_namesakes_keep_their_files_and_devices_their_own_tables():
    text = summary(report([], [benchmark("a.py::test_k"), benchmark("b.py::test_k"), benchmark(target=A100)]))
    assert re.search(r"(?s)A100.*test_a.*H100.*a\.py::test_k.*b\.py::test_k", text)


def test_a_name_cannot_steer_the_terminal():
    old, new = (benchmark("test_\x1b[2J", ns, group="\x1b[1m") for ns in (1000, 2000))
    (result,) = judged([old], [new])
    assert "\x1b" not in summary(report([old], [new])) + failure_message(result, old, "baseline") + overview([new])


def test_a_failure_gives_old_new_threshold_and_the_ways_to_accept():
    old = benchmark(environment=environment(commit="0123456789abcdef"))
    (result,) = judged([old], [benchmark(ns=120_000, policy=Policy(threshold=0.025))])
    text = failure_message(result, old, "release")
    for phrase in ("100 us -> 120 us", "threshold 2.5%", "0123456789", "--gpuperf-save release", 'accept="100us'):
        assert phrase in text


def test_saving_again_is_not_offered_for_a_budget():
    (result,) = judged([], [benchmark(policy=Policy(budget_s=1e-6))])
    text = failure_message(result, None, "baseline")
    assert "over its budget" in text
    assert "--gpuperf-save" not in text


@pytest.mark.parametrize(("times_ns", "told"), [((5_000, 6_000, 100_000), 1), ((15_000, 100_000), 0)])
def test_a_timer_that_reads_closer_is_named_once_where_the_floor_is_over_a_fifth(times_ns, told):
    text = summary(report([], [benchmark(f"test_{ns}", ns, each_run={"floor_ns": 2800}) for ns in times_ns]))
    assert text.count('timer="cupti"') == told
    assert ("time of test_5000, test_6000 is" in text) == bool(told)
