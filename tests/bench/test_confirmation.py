from xml.etree import ElementTree

import pytest

from pytest_gpuperf import stats
from suites import Suite

pytestmark = pytest.mark.slow

TWO_TESTS = """
    def test_a(gpu_bench): gpu_bench(work)
    def test_steady(gpu_bench): gpu_bench(lambda: 1e5)
"""

MANY_TESTS = """
    @pytest.mark.parametrize("number", range(30))
    def test_a(gpu_bench, number): gpu_bench(work)
"""

# One launch in twenty takes what the callable returns.
TAIL_BACKEND = """
    from contextlib import nullcontext
    from pytest_gpuperf.backends import Backend, Device, Method, Timer

    class Tail(Backend, Timer):
        name, method = "tail", Method("scripted", "cold")
        def device(self): return Device(model="Script")
        def run(self, call): self.call = call
        def timer(self, call, options): return nullcontext(self.run(call) or self)
        def sample(self, most):
            return [(1e5 if index % 20 else self.call.function()) + index % 7 for index in range(4000)]

    def pytest_gpuperf_backend(name): return Tail() if name == "tail" else None
"""


@pytest.mark.parametrize(("times", "verdict"), [("101", "unchanged"), ("70", "improved")])
def test_a_pass_costs_no_process(project, times, verdict):
    suite = Suite(project).save()
    result = suite.gate(times)
    assert result.ret == 0
    assert f"1 {verdict}" in result.text
    assert suite.children == 0


def test_a_regression_fails_its_own_test_and_shows_every_run(project):
    suite = Suite(project, TWO_TESTS).save()
    result = suite.gate("120 121", "--junitxml=report.xml")
    result.assert_outcomes(failed=1, passed=1)
    assert suite.runs() == [("main", 120), ("confirmation", 121)]
    assert suite.runs("test_steady") == [("main", 100)]
    assert "run 1: 120 us (first process" in result.text
    assert "run 2: 121 us (confirmation in a fresh process" in result.text
    cases = ElementTree.parse(project.path / "report.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "test_a": True,
        "test_steady": False,
    }


def test_one_slow_process_fails_nothing_and_still_counts(project):
    suite = Suite(project).save()
    result = suite.gate("104 100")
    assert result.ret == 0
    assert suite.runs() == [("main", 104), *[("confirmation", 100)] * 3]
    assert "+1.0%" in result.text


def test_confirming_ends_however_the_runs_scatter(project, monkeypatch):
    monkeypatch.setattr(stats, "MAX_CONFIRMATIONS", 4)
    suite = Suite(project).save()
    result = suite.gate("130 101 140 99 120")
    assert "1 inconclusive" in result.text
    assert suite.children == 4
    assert [time for _, time in suite.runs()] == [130, 101, 140, 99, 120]


def test_what_cannot_fail_is_not_confirmed(project):
    suite = Suite(project).save()
    assert "1 regressed" in suite.gate("200", "--gpuperf-fail-on=none").text
    suite.write("def test_a(gpu_bench): gpu_bench.options(gate=False)(work)")
    assert "1 regressed" in suite.gate("200").text
    assert suite.children == 0


def test_exitfirst_stops_at_the_regression_and_last_failed_finds_it(project):
    suite = Suite(project, TWO_TESTS).save()
    suite.gate("200", "-x").assert_outcomes(failed=1)
    again = suite.gate("200", "--lf")
    again.assert_outcomes(failed=1)
    assert suite.runs() == [("main", 200), ("confirmation", 200)]


def test_the_measurements_of_one_test_share_a_child(project):
    suite = Suite(project, "def test_a(gpu_bench): [gpu_bench.options(name=name)(work) for name in 'xy']").save()
    suite.gate("200").assert_outcomes(failed=1)
    assert suite.runs("test_a::x") == suite.runs("test_a::y") == [("main", 200), ("confirmation", 200)]
    assert suite.children == 1


def test_all_suspects_share_each_process(project):
    suite = Suite(project, MANY_TESTS).save()
    suite.gate("200").assert_outcomes(failed=30)
    assert suite.children == 1
    assert suite.runs("test_a[29]") == [("main", 200), ("confirmation", 200)]


def test_a_regression_under_xdist_is_confirmed_by_a_plain_child(project):
    suite = Suite(project, TWO_TESTS.rstrip() + "; assert 'PYTEST_XDIST_WORKER' not in os.environ").save()
    result = suite.gate("200", "-p", "xdist.plugin", "-n", "2", "--gpuperf-runs=2")
    result.assert_outcomes(failed=1, passed=1)
    assert "FAILED test_a.py::test_a" in result.text
    assert suite.runs() == [("main", 200), ("extra", 200), ("confirmation", 200)]
    assert suite.children == 2


def test_a_growing_tail_is_told_and_fails_only_on_request(project):
    suite = Suite(project)
    project.write("tail.py", TAIL_BACKEND)
    plugins = {"PYTHONPATH": str(project.path)}
    project.pytester.syspathinsert()
    options = ("-p", "tail", "--gpuperf-backend=tail")
    project.save(*options, env=plugins)

    told = suite.gate("300", *options, env=plugins)
    assert told.ret == 0
    assert "99th percentile grew" in told.text
    assert suite.children == 0

    gated = suite.gate("300", *options, "--gpuperf-tail-threshold=20%", env=plugins)
    gated.assert_outcomes(failed=1)
    assert "tail regressed: 100 us -> 300 us" in gated.text
    assert "confirmation in a fresh process" in gated.text
