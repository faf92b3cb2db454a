"""Whatever goes wrong in a run that saves, nothing is lost."""

import errno
import getpass
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from pytest_gpuperf.store.storage import Storage

pytestmark = pytest.mark.slow

SUITE = """
    import os, pytest
    NS = int(os.environ.get("NS", 1000))

    @pytest.fixture
    def leaky():
        yield
        assert os.environ.get("TROUBLE") != "teardown"

    def test_a(gpu_bench): gpu_bench(abs, NS)

    def test_b(gpu_bench, leaky):
        gpu_bench(abs, NS)
        match os.environ.get("TROUBLE"):
            case "failure": assert False
            case "xfail": pytest.xfail("known to be wrong")
            case "interrupt": raise KeyboardInterrupt

    def test_c(gpu_bench): gpu_bench(abs, NS)
"""


@pytest.fixture
def baseline(project):
    project.write("test_s.py", SUITE)
    assert "Saved 3 benchmarks to .gpuperf/baseline.json" in project.save().text
    return project.path / ".gpuperf" / "baseline.json"


def stored_us(project):
    return {name[-1]: round(entry["runs"][0]["summary"]["median_s"] * 1e6) for name, entry in project.stored().items()}


def test_saving_a_selection_changes_only_its_line(project, baseline):
    before = baseline.read_text().splitlines()
    assert project.save("-k", "test_b", env={"NS": "2000"}).ret == 0
    assert stored_us(project) == {"a": 1, "b": 2, "c": 1}
    assert sum(old != new for old, new in zip(before, baseline.read_text().splitlines(), strict=True)) == 1


@pytest.mark.parametrize("trouble", ["failure", "teardown", "xfail"])
def test_a_failed_test_is_never_stored(project, baseline, trouble):
    assert "left out 1" in project.save(env={"NS": "2000", "TROUBLE": trouble}).text
    assert stored_us(project) == {"a": 2, "b": 1, "c": 2}


def test_an_interrupted_save_stores_what_finished_and_prunes_nothing(project, baseline):
    args = ("--gpuperf-backend=scripted", "--gpuperf-save=baseline", "--gpuperf-runs=1", "--gpuperf-prune")
    result = project.pytest(*args, env={"NS": "2000", "TROUBLE": "interrupt"})
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert stored_us(project) == {"a": 2, "b": 1, "c": 1}


def test_a_save_that_measured_nothing_fails(project):
    project.write("test_s.py", "def test_plain(): pass")
    result = project.save()
    assert result.ret == 1
    assert "nothing was saved" in result.text


def test_pruning_removes_only_what_is_gone_on_this_device(project, baseline):
    project.save(env={"SCRIPTED_MODEL": "Other"})
    project.write("test_s.py", SUITE.replace("def test_c", "def removed"))
    project.save()
    assert len(json.loads(baseline.read_text())["benchmarks"]) == 6
    assert "pruned 1" in project.save("--gpuperf-prune", "-k", "test_a").text
    kept = [entry["target"]["model"][0] + entry["id"][-1] for entry in json.loads(baseline.read_text())["benchmarks"]]
    assert kept == ["Oa", "Ob", "Oc", "Sa", "Sb"]


def test_a_file_that_does_not_import_is_not_pruned(project, baseline):
    project.write("test_s.py", "import no_such_library")
    project.write("test_t.py", "def test_d(gpu_bench): gpu_bench(abs, 1000)")
    project.save("--gpuperf-prune", "--continue-on-collection-errors")
    assert list(stored_us(project)) == ["a", "b", "c", "d"]


def test_each_model_is_gated_against_its_own_entries(project, baseline):
    slower_model = {"SCRIPTED_MODEL": "Other", "NS": "5000"}
    project.save(env=slower_model)
    assert "3 unchanged" in project.gate().text
    assert "3 unchanged" in project.gate(env=slower_model).text


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: text.replace('"version": 3', '"version": 99'), "Upgrade pytest-gpuperf"),
    ],
    ids=["truncated", "newer"],
)
def test_an_unreadable_baseline_stops_the_run_and_is_never_overwritten(project, baseline, damage, phrase):
    damaged = damage(baseline.read_text())
    baseline.write_text(damaged)
    for result in (project.gate(), project.save()):
        assert result.ret == pytest.ExitCode.USAGE_ERROR
        assert result.text.count(phrase) == 1
        result.assert_outcomes()
    assert baseline.read_text() == damaged


def test_a_result_file_never_replaces_a_baseline(project, baseline):
    before = baseline.read_bytes()
    assert project.gate(f"--gpuperf-json={baseline}", "-k", "test_a").ret == pytest.ExitCode.USAGE_ERROR
    assert baseline.read_bytes() == before


def test_a_read_only_storage_is_found_before_measuring_and_still_gates(project, baseline, monkeypatch):
    real_open = os.open

    def read_only(path, flags, *args, **kwargs):
        if flags & (os.O_WRONLY | os.O_RDWR) and Path(path).is_relative_to(baseline.parent):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real_open(path, flags, *args, **kwargs)

    monkeypatch.setattr(os, "open", read_only)
    result = project.save()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "baseline.json: Read-only file system" in result.text
    result.assert_outcomes()
    assert project.gate().ret == 0


def test_a_full_disk_keeps_the_old_baseline_and_the_new_results(project, baseline, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = set(baseline.parent.rglob("*.*")), baseline.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        result = project.save(env={"NS": "2000"})
    assert result.ret == 1
    assert "No space left on device" in result.text
    assert (set(baseline.parent.rglob("*.*")), baseline.read_bytes()) == before
    advice = re.search(r"Store them with: gpuperf (save \S+ baseline)", result.text)[1]
    assert project.gpuperf(*advice.split()).status == 0
    assert stored_us(project) == {"a": 2, "b": 2, "c": 2}


def test_a_result_file_keeps_every_launch_and_a_baseline_a_share(project, baseline):
    project.save("--gpuperf-json=out/results.json")
    whole, thin = (project.stored(name)["test_s.py::test_a"]["runs"][0] for name in ("out/results.json", baseline))
    assert len(thin["samples_ns"]) < len(whole["samples_ns"]) == whole["summary"]["count"]
    assert thin["summary"] == whole["summary"]


def test_a_baseline_names_the_commit_and_nothing_of_the_machine(project):
    project.write(
        "test_s.py",
        """
        import pathlib, pytest
        HERE = pathlib.Path(__file__)

        @pytest.mark.parametrize("data", [HERE, str(HERE), "/data/alice/y.npy", [HERE.parent.parent / "x.npy"]])
        def test_a(gpu_bench, tmp_path, data): gpu_bench(lambda *paths: 1000, data, tmp_path, str(tmp_path))
        """,
    )

    def git(*args):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *args]
        return subprocess.run(command, cwd=project.path, check=True, capture_output=True, text=True).stdout

    git("init")
    git("add", "test_s.py")
    git("commit", "-m", "Add a test")
    assert project.save(env={"API_TOKEN": "hunter2"}).ret == 0
    text = (project.path / ".gpuperf/baseline.json").read_text()
    for private in (
        str(project.path.parent),
        project.base["TMPDIR"],
        "/data/alice",
        "hunter2",
        f'"{getpass.getuser()}"',
    ):
        assert private not in text
    commits = {entry["environment"]["commit"] for entry in project.stored().values()}
    assert commits == {git("rev-parse", "HEAD").strip()}
    untracked = git("ls-files", "--others", "--exclude-standard", ".gpuperf").split()
    assert untracked == [".gpuperf/.gitattributes", ".gpuperf/.gitignore", ".gpuperf/baseline.json"]


def test_gating_and_saving_each_commit_fails_once_slowdowns_add_up(project):
    project.write("test_s.py", SUITE)
    runs = (
        project.save("--gpuperf-compare=baseline", "-k", "test_a", env={"NS": ns}) for ns in ("1000", "1020", "1040")
    )
    assert [result.ret for result in runs] == [0, 0, 1]


def test_a_test_that_is_slower_and_wrong_is_not_recorded(project, baseline):
    assert project.save("--gpuperf", env={"NS": "2000", "TROUBLE": "failure"}).ret == 1
    slower = [entry.id[-1] for entry in Storage(baseline.parent).history("baseline") if entry.median_s > 1.5e-6]
    assert sorted(slower) == ["a", "c"]
    assert stored_us(project) == {"a": 1, "b": 1, "c": 1}
