import json
import subprocess
import sys
from pathlib import Path

import pytest

from factories import A100, benchmark, environment
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.benchmark import Method, Policy
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Footprint, Resources
from pytest_gpuperf.store.storage import Storage
from repositories import git


def entry(day, us, name="test_a", commit=None, where=None, **fields):
    usual = {"measured_at": f"2025-01-{day:02}T00:00:00Z", "commit": commit or f"commit{day:02}"}
    return benchmark(name, us * 1000, processes=1, environment=environment(**usual | (where or {})), **fields)


def series(times_us, **fields):
    return [entry(day, us, **fields) for day, us in enumerate(times_us, 1)]


def test_the_runs_of_one_commit_are_one_point_and_uncommitted_ones_are_not():
    entries = [entry(1, 10, commit="a"), entry(2, 50, commit="b"), entry(3, 12, commit="a"), entry(4, 90, commit="a")]
    entries += [entry(day, day, commit="b", where={"dirty": True}) for day in (5, 6)]
    [trend] = trends(entries)
    found = [(point.commit, point.dirty, point.runs, round(point.median_s * 1e6)) for point in trend.points]
    assert found == [("a", False, 3, 12), ("b", False, 1, 50), ("b", True, 1, 5), ("b", True, 1, 6)]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"method": Method("graph", "cold")}, "timer events -> graph"), ({"version": 2}, "version 1 -> 2")],
)
def test_a_series_breaks_where_entries_stop_being_comparable(change, reason):
    found = trends([*series([10] * 3), *(entry(day, 20, **change) for day in (4, 5))])
    assert [(len(trend.points), trend.steps, trend.break_reason) for trend in found] == [(3, (), None), (2, (), reason)]


def test_targets_are_apart_and_what_has_no_sound_time_is_left_out():
    resources = Resources(**dict.fromkeys(Resources.__struct_fields__, 0))
    compiled = entry(1, 1, target=Target("compile", "sm_90"), runs=(), footprint=Footprint(resources=resources))
    found = trends([entry(1, 10), entry(2, 20, target=A100), compiled, entry(3, 1, test_failed=True)])
    assert [(trend.target.backend, len(trend.points)) for trend in found] == [("cuda", 1), ("cuda", 1)]


def test_the_benchmarks_own_threshold_applies():
    assert trends(series([100] * 4 + [105] * 4))[0].steps
    assert not trends(series([100] * 4 + [105] * 4, policy=Policy(threshold=0.1)))[0].steps


@pytest.fixture
def recorded(tmp_path):
    stepped = [
        entry(day, 100 if day < 5 else 120, "test_step", where={"versions": {"driver": "1" if day < 5 else "2"}})
        for day in range(1, 9)
    ]
    entries = [*stepped, *series(range(100, 112), name="test_creep"), *series([50] * 30, name="test_flat\x1b[2J")]
    Storage(tmp_path / ".gpuperf").append("main", entries, partial=False)


def test_the_command_names_the_commit_of_a_step_and_the_drift(gpuperf, recorded):
    done = gpuperf("history", "main")
    assert done.status == 0
    assert "test_step 8 100 us 120 us +20.0% ▁▁▁▁████ slower" in done.text
    assert "step of +20.0% (100 us -> 120 us) at commit05 (2025-01-05), after commit04" in done.text
    assert "Also changed: driver 1 -> 2" in done.text
    assert "test_creep: drift of +11.0%" in done.text
    assert "\x1b" not in done.output
    assert max(map(len, done.output.splitlines())) <= 100
    assert "No step or drift was found" in gpuperf("history", "main", "FLAT").text


def test_json_holds_the_chosen_series(gpuperf, recorded):
    [trend] = json.loads(gpuperf("history", "main", "step", "--json").output)
    assert trend["points"][trend["steps"][0]["index"]]["commit"] == "commit05"
    assert trend["drift"] is None


@pytest.mark.parametrize(
    ("args", "phrase"),
    [((), "baseline has no history"), (("main", "x1"), "no id in"), (("../x",), "not a baseline name")],
)
def test_nothing_to_show_is_an_error(gpuperf, recorded, args, phrase):
    done = gpuperf("history", *args)
    assert (done.status, phrase in done.text) == (2, True)


@pytest.mark.slow
def test_bisect_skips_what_it_cannot_judge_and_finds_the_slow_commit(project, tmp_path):
    def git(*args):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *map(str, args)]
        return subprocess.run(command, env=project.environment(), check=True, capture_output=True, text=True).stdout

    def commit(message, ns):
        project.write("test_a.py", f"# {message}\ndef test_a(gpu_bench): gpu_bench(lambda: {ns})")
        git("add", "test_a.py", "pytest.ini")
        git("commit", "-qm", message)

    options = ("--gpuperf-backend=scripted", f"--gpuperf-storage={tmp_path}", "--assert=plain")
    script = Path(__file__).parents[2] / "examples" / "bisect_gate.py"
    gate = (script, "--gpuperf-compare=good", *options)
    git("init", "-qb", "main")
    commit("release", 100_000)
    assert project.quick("--gpuperf-save=good", "--gpuperf-runs=1", *options).ret == 0
    commit("the same", 100_000)
    doubtful = project.python(*gate, "--gpuperf-threshold=0.005%")  # finer than one run can show
    assert (doubtful.status, "1 inconclusive" in doubtful.text) == (125, True)
    commit("fine", 100_000)
    commit("slow", 300_000)
    commit("broken", "(")
    commit("mended", 300_000)

    git("bisect", "start", "main", "main~4")
    git("checkout", "-q", "main~1")
    git("bisect", "run", sys.executable, *gate)
    steps = [(line.split()[1], line.partition("] ")[2]) for line in git("bisect", "log").splitlines() if "] " in line]
    assert {("skip:", "broken"), ("good:", "fine"), ("bad:", "slow")} <= set(steps)
    assert steps[-1] == ("first", "slow")


@pytest.fixture
def commits(tmp_path):
    """Six commits of one second, so that only their ancestry orders them."""
    git(tmp_path, "init", "--quiet", "repo")
    for number in range(6):
        git(tmp_path / "repo", "commit", "--quiet", "--allow-empty", f"--message={number}")
    return git(tmp_path / "repo", "rev-list", "--reverse", "HEAD").split()


def test_commits_that_were_measured_newest_first_are_in_the_order_of_git(tmp_path, commits):
    storage = Storage(tmp_path / "stored")
    for day, (commit, us) in enumerate(zip(commits[::-1], [180] * 3 + [100] * 3, strict=True), 1):
        storage.append("main", [entry(day, us, commit=commit)], partial=False)
    [trend] = trends(storage.history("main", tmp_path / "repo"))
    assert [point.commit for point in trend.points] == commits
    assert [(step.index, round(step.change, 2)) for step in trend.steps] == [(3, 0.8)]


def test_a_commit_that_the_clone_lacks_stays_where_it_was_measured(tmp_path, commits):
    storage, measured = Storage(tmp_path / "stored"), [0, 2, 1, 5, 4]
    for day, number in enumerate(measured, 1):
        storage.append("main", [entry(day, 100, commit=commits[number])], partial=False)
    git(tmp_path, "clone", "--quiet", "--depth=2", (tmp_path / "repo").as_uri(), "shallow")
    for folder, order in (("shallow", [0, 2, 1, 4, 5]), ("stored", measured)):
        assert [commits.index(each.environment.commit) for each in storage.history("main", tmp_path / folder)] == order
