"""A team's story in a real repository, told with the commands of the how-to pages."""

import re
import shlex
from pathlib import Path

import pytest

from pytest_gpuperf import cli
from pytest_gpuperf.store.storage import Storage
from repositories import commit, git

pytestmark = pytest.mark.slow

DOCS = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[1] / "docs/how-to").glob("*.md"))
RELEASE = "pytest --gpuperf-save=v1.4"
MAIN = "pytest --gpuperf-save=main --gpuperf-compare=v1.4"
PULL_REQUEST = "pytest --gpuperf-compare=main@origin/main..."
SUITE = """
import os, pytest
GPU = 0.98 if os.environ["SCRIPTED_CARD"] == "second" else 1
DRIVER = 1.5 if os.environ["SCRIPTED_DRIVER"] == "580" else 1
{marker}
def test_{name}(gpu_bench): gpu_bench(lambda: {us} * 1000 * GPU * DRIVER)
def test_scan(gpu_bench): gpu_bench(lambda: {scan_us} * 1000 * GPU)
"""


class Team:
    def __init__(self, project, capsys):
        self.project, self.capsys = project, capsys
        self.machine = {"SCRIPTED_CARD": "first", "SCRIPTED_DRIVER": "570"}
        self.code = {"marker": "", "name": "gemm", "us": 80, "scan_us": 50}
        project.write("pytest.ini", "[pytest]\ngpuperf_backend = scripted\naddopts = --assert=plain\n")
        project.write(".gitignore", ".gpuperf\n*.json\n__pycache__\n")

    def commit(self, **edits):
        self.code |= edits
        self.project.write("test_ops.py", SUITE.format(**self.code))
        return commit(self.project.path)

    def merge(self):
        git(self.project.path, "update-ref", "refs/remotes/origin/main", "HEAD")

    def run(self, command, status=0):
        """With one process for each measurement, since the scripted backend has no noise between them."""
        assert command in DOCS
        program, *args = shlex.split(command)
        if program == "pytest":
            done = self.project.quick(*args, "--gpuperf-runs=1", env=self.machine)
            assert done.ret == status
            return done.text
        self.capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.project.environment(self.machine).items():
                patch.setenv(name, value)
            assert cli.main([*args, *["--runs=1"] * (args[0] == "refresh")]) == status
        return " ".join(self.capsys.readouterr().out.split())

    def stored(self, name):
        entries = Storage(self.project.path / ".gpuperf").require(name).benchmarks
        return {(each.id.partition("::")[2], each.environment.card): round(each.median_s * 1e6) for each in entries}


def test_from_one_release_to_the_next(project, capsys):
    team = Team(project, capsys)
    release = team.commit()
    team.merge()
    team.run(RELEASE)
    team.run(MAIN)

    # A pull request is slower, and that is accepted.
    team.commit(us=96)
    failure = team.run(PULL_REQUEST, status=1)
    assert f"Against main@origin/main... (commit {release[:10]})" in failure
    team.commit(marker=re.search(r"@pytest.mark.gpuperf\(accept=.*?\)", failure)[0])
    team.run(PULL_REQUEST)
    team.merge()
    team.run(MAIN)

    # The driver is upgraded after the test has been renamed.
    team.commit(name="matmul")
    team.merge()
    team.run("gpuperf rename test_ops.py::test_gemm test_ops.py::test_matmul")
    assert "1 regressed" in team.run(MAIN)
    team.machine["SCRIPTED_DRIVER"] = "580"
    failure = team.run(MAIN, status=1)
    assert "gpuperf refresh v1.4" in failure
    assert "--gpuperf-save v1.4" not in failure
    team.run("gpuperf refresh v1.4")
    assert team.stored("v1.4") == {("test_matmul", "first"): 120, ("test_scan", "first"): 50}
    team.run(MAIN)
    team.run(PULL_REQUEST)

    # A second GPU saves the main branch in shards. Neither GPU's entry hides a small slowdown on the other.
    team.machine["SCRIPTED_CARD"] = "second"
    team.commit(name="matmul_gemm")
    team.merge()
    assert cli.main(["rename", "test_ops.py::test_matmul", "test_ops.py::test_matmul_gemm"]) == 0
    team.run("pytest --gpuperf-compare=v1.4 --gpuperf-runs=5 --gpuperf-json=shard-1.json -k gemm")
    team.run('pytest --gpuperf-compare=v1.4 --gpuperf-runs=5 --gpuperf-json=shard-2.json -k "not gemm"')
    team.run("gpuperf merge shard-1.json shard-2.json -o results.json")
    team.run("gpuperf save results.json main")
    assert [us for (name, _), us in team.stored("main").items() if name == "test_scan"] == [50, 49]
    team.machine["SCRIPTED_CARD"] = "first"
    team.commit(scan_us=52.5)
    assert "50 us -> 52.5 us" in team.run(PULL_REQUEST, status=1)

    # At the next release the marker can go.
    team.commit(scan_us=50, marker="")
    team.run(RELEASE)
    assert "2 unchanged" in team.run(MAIN)
