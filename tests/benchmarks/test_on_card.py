"""The script's own logic: its limits, being cut off, and its check of the verdicts. No step here uses a real GPU."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import psutil
import pytest
from card_suite import command, plan, steps, verdicts
from card_suite.steps import Step
from card_suite.verdicts import Expectation

import standin

CUT_OFF = """
import os, sys, time
from pathlib import Path
from card_suite import command
from card_suite.steps import Step

here = Path.cwd()
scripts = {"first": "echo kept", "second": "sleep 60 & echo $$ $! > new; mv new pids; wait", "third": "true"}
chosen = [Step(name=name, command=("sh", "-c", text), cwd=here, limit_s=60) for name, text in scripts.items()]
sys.exit(command.run(chosen, here, "title", os.environ, time.monotonic() + 60))
"""


def eventually(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def all_ended(pids):
    listed = {int(pid) for pid in pids.read_text().split()}
    alive = psutil.process_iter(["status"])
    return all(each.info["status"] == psutil.STATUS_ZOMBIE for each in alive if each.pid in listed)


def test_each_step_keeps_to_its_limit_and_all_to_the_deadline(tmp_path, monkeypatch):
    def step(name, script, limit_s=30, **rest):
        return Step(name=name, command=("sh", "-c", script), cwd=tmp_path, limit_s=limit_s, **rest)

    def run(chosen, within_s):
        endings = steps.run(chosen, tmp_path, os.environ, time.monotonic() + within_s)
        return {ending.name: ending.status for ending in endings}

    monkeypatch.setattr(steps, "GRACE_S", 0.1)
    chosen = [
        step("saves", "echo {} > a.json", samples=tmp_path / "a.json"),
        step("fails", "exit 3"),
        step("hangs", "trap '' INT; sleep 60 & echo $$ $! > pids; wait", limit_s=0.3),
        step("lacks", "true", needs=tmp_path / "baseline.json"),
        step("too long to start", "true", limit_s=100, optional=True),
        step("fits", "true", optional=True),
    ]
    expected = {"saves": "passed", "fails": "failed", "hangs": "out of time", "lacks": "skipped", "fits": "passed"}
    assert run(chosen, 60) == expected
    assert (tmp_path / "a.json.gz").exists()
    eventually(lambda: all_ended(tmp_path / "pids"))
    assert run([step("long", "sleep 60"), step("late", "true")], 0.2) == {"long": "out of time", "late": "skipped"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_being_cut_off_keeps_what_was_finished_and_leaves_no_process(tmp_path, how):
    environment = os.environ | {"PYTHONPATH": str(plan.BENCHMARKS)}
    with subprocess.Popen([sys.executable, "-c", CUT_OFF], cwd=tmp_path, env=environment) as script:
        try:
            eventually((tmp_path / "pids").exists)
        finally:
            script.send_signal(how)
    assert script.returncode == (1 if how == signal.SIGTERM else -how)
    eventually(lambda: all_ended(tmp_path / "pids"))
    assert (tmp_path / "first.log").read_text() == "kept\n"
    rows = [line.split()[:2] for line in (tmp_path / "summary.txt").read_text().splitlines()[-3:]]
    assert rows == [["first", "passed"], ["second", "unfinished"], ["third", "unfinished"]]


def test_verdicts_are_checked_against_what_is_expected(tmp_path):
    def check(expected, verdict="regressed", ending="<failure message='slower'/>", status=1):
        junit, results = tmp_path / "a.xml", tmp_path / "a.json"
        junit.write_text(f"<testsuite><testcase classname='test_a' name='test_b[0.5]'>{ending}</testcase></testsuite>")
        result = {"id": name, "target": {"backend": "cuda", "model": "A"}}
        result |= {"judgements": [{"metric": "time", "verdict": verdict}], "causes": [{"kind": "", "fact": "block"}]}
        head = {"format": "pytest-gpuperf", "version": 1, "kind": "results", "benchmarks": []}
        results.write_text(json.dumps(head | {"verdicts": [result]}))
        return [problem.removeprefix(name) for problem in verdicts.check_gate(junit, results, expected, status)]

    name, slower = "test_a.py::test_b[0.5]", {"time": "regressed"}
    assert check({name: Expectation(slower, cause="block")}) == []
    assert check({}, "unchanged", "", 0) == []
    assert check({}) == [": failure: slower", ": it is regressed, not unchanged or inconclusive"]
    assert check({}, "new", "", 0) == [": it is new, not unchanged or inconclusive"]
    assert check({}, "unchanged", "<skipped message='no torch'/>", 0) == [": skipped: no torch"]
    assert check({}, "unchanged", "", 3) == ["pytest exited with 3"]
    assert check({"gone": Expectation()}, "unchanged", "", 0) == ["gone has no verdict"]
    assert check({name: Expectation(slower)}, "inconclusive", "", 0) == [
        " passed, and should have failed",
        ": its time is inconclusive, not regressed",
    ]
    assert check({name: Expectation(slower, (0, 1), "spill", "synchronises")}) == [
        ": it was not compared",
        ": no cause matches 'spill'",
        ": unheld is None, not 'synchronises'",
    ]


def test_nine_of_the_library_s_tests_should_fail_when_slow():
    def failing(slow):
        expected = verdicts.read_expectations(plan.LIBRARY / "expected.toml", plan.RAW + plan.FRAMEWORKS, slow)
        for name in expected:
            file, _, test = name.partition("[")[0].partition("::")
            assert f"def {test}(" in Path(plan.LIBRARY, file).read_text()
        return sum(bool(each.verdicts) for each in expected.values())

    assert (failing(slow=False), failing(slow=True)) == (0, 9)
    assert {path.name for path in plan.LIBRARY.glob("test_*.py")} == {*plan.RAW, *plan.FRAMEWORKS}


@pytest.mark.slow
def test_the_raw_kernels_get_their_expected_verdicts_with_noise_between_processes(tmp_path):
    """A save, a gate and a gate with SLOW=1, as on a card. The script holds each verdict against expected.toml."""
    if reason := standin.unsupported():
        pytest.skip(reason)
    script = [
        sys.executable,
        plan.BENCHMARKS / "on_card.py",
        "--standin",
        "raw",
        "--limit=2000",
        f"--output={tmp_path}",
    ]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    slow = json.loads(gzip.decompress((tmp_path / "raw-slow.json.gz").read_bytes()))
    assert sum(each["judgements"][0]["verdict"] == "regressed" for each in slow["verdicts"]) == 5
    [runs] = [each["runs"] for each in slow["benchmarks"] if each["id"].endswith("[plus1-at-0.5]")]
    assert len({run["summary"]["median_s"] for run in runs}) > 2, "the processes did not differ"


def test_the_stand_in_s_figures_stay_out_of_the_results_folder(capsys):
    with pytest.raises(SystemExit):
        command.main(["--standin", f"--output={command.RESULTS / 'stand-in'}"])
    assert "for real cards" in capsys.readouterr().err
    assert not (command.RESULTS / "stand-in").exists()


def test_numba_is_installed_with_a_numpy_that_it_can_compile_with():
    extras = tomllib.loads((plan.ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    workflow = (plan.ROOT / ".github/workflows/tests.yml").read_text().splitlines()
    [command] = [line for line in workflow if "pip install" in line and "numba-cuda" in line]
    assert "numpy<2.5" in extras["card"]
    assert "numpy<2.5" in command


def test_the_card_tests_run_before_the_steps_that_may_use_up_the_time(tmp_path):
    names = [step.name for step in plan.steps(tmp_path)]
    assert names.index("tests") < names.index("frameworks-save")
