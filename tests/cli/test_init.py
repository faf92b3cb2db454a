import json
from importlib import metadata
from pathlib import Path

import pytest

from repositories import git, snapshot

WORKFLOW = ".github/workflows/gpuperf.yml"


@pytest.fixture
def init(gpuperf, tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet")

    def run(*args, origin=None):
        monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda _, name: origin and json.dumps(origin))
        return gpuperf("init", *args)

    return run


def test_it_writes_a_benchmark_that_runs_and_overwrites_nothing(project, init, tmp_path):
    (tmp_path / "pytest.ini").unlink()
    assert init("--source=.").output.count("Wrote") == 5
    gate = Path(__file__).parents[2] / ".github/workflows/gate.yml"
    assert (tmp_path / ".github/workflows/gpuperf-gate.yml").read_text() == gate.read_text(), "copy it to templates/"
    project.quick(tmp_path, "--gpuperf-backend=host", "--strict-config").assert_outcomes(passed=2)
    for path in (WORKFLOW, "pytest.ini", "benchmarks/test_gpuperf.py"):
        (tmp_path / path).write_text("# mine")
    before = snapshot(tmp_path)
    assert init("--source=.").output.count("Kept") == 5
    assert snapshot(tmp_path) == before


def test_it_installs_from_where_this_copy_came_and_installs_the_project(init, tmp_path):
    (tmp_path / "pytest.ini").unlink()
    (tmp_path / "pyproject.toml").write_text("[project]\n[tool.pytest.ini_options]\naddopts = '-q'")
    origin = {"url": "https://git.invalid/p.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert "Warning" not in init("--cuda=12", "--runner=h100", "--folder=perf", origin=origin).output
    text = (tmp_path / WORKFLOW).read_text()
    assert "'pip install ''pytest-gpuperf[cuda12,code] @ git+https://git.invalid/p.git@abc'' -e .'\n" in text
    assert "pytest-args: 'perf'\n      gpu-runner: '[\"h100\"]'" in text
    assert not (tmp_path / "pytest.ini").exists()


@pytest.mark.parametrize("inside", [True, False])
def test_a_path_outside_the_repository_gets_a_warning(init, tmp_path, inside):
    (tmp_path / "vendor").mkdir()
    folder = tmp_path / "vendor" if inside else tmp_path.parent
    assert ("only this machine" in init(origin={"url": folder.as_uri()}).text) != inside
    assert f"''{'./vendor' if inside else folder}[cuda13,code]'''\n" in (tmp_path / WORKFLOW).read_text()


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("", "Give a URL or a path with --source"),
        ("--source=pytest-gpuperf", "does not exist"),
        ("--source=git+https://me:dummy@git.invalid/p", "holds a password"),
        ("--source=git+https://dummy@git.invalid/p", "or a token"),
        ("--source=git+ssh://me:dummy@git.invalid/p", "holds a password"),
        ("--source=https://files.invalid/p.whl?sig=dummy", "or a token"),
        ("--source=. --folder=..", "outside the repository"),
        ("--source=. --runner=,", "at least one label"),
    ],
)
def test_bad_usage_writes_nothing(init, tmp_path, args, phrase):
    result = init(*args.split())
    assert (result.status, phrase in result.text, (tmp_path / ".github").exists()) == (2, True, False)


@pytest.mark.parametrize("start", ["ssh://git", "https://${TOKEN}", "https://me:${TOKEN}"])
def test_a_user_that_is_no_secret_is_kept(init, tmp_path, start):
    assert init(f"--source=git+{start}@git.invalid/p@abc").status == 0
    assert f"git+{start}@git.invalid/p@abc" in (tmp_path / WORKFLOW).read_text()


def test_it_needs_a_repository(gpuperf):
    assert "inside a git repository" in gpuperf("init").text
