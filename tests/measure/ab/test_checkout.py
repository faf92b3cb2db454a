import os

import pytest

from pytest_gpuperf.measure.ab.checkout import export
from pytest_gpuperf.measure.ab.sides import prepare_sides
from pytest_gpuperf.measure.suite import Workspace
from repositories import commit, git, snapshot


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()
    for text in ("old", "new"):
        (folder / "kernel.cu").write_text(text)
        commit(folder)
    return folder


def test_a_revision_that_a_shallow_clone_fetched_can_be_exported(repository, tmp_path):
    git(repository, "branch", "base", "HEAD~")
    git(tmp_path, "clone", "--depth=1", repository.as_uri(), "ci")
    git(tmp_path / "ci", "fetch", "--depth=1", "origin", "base")
    export(tmp_path / "ci", git(tmp_path / "ci", "rev-parse", "FETCH_HEAD"), tmp_path / "out")
    assert (tmp_path / "out/kernel.cu").read_text() == "old"


def test_a_submodule_comes_at_the_revisions_own_commit(repository, tmp_path):
    outer = tmp_path / "outer"
    git(tmp_path, "init", outer)
    git(outer, "submodule", "add", repository, "vendor")
    pinned = commit(outer)
    git(outer / "vendor", "checkout", "HEAD~")
    export(outer, pinned, tmp_path / "out")
    assert (tmp_path / "out/vendor/kernel.cu").read_text() == "new"


def test_a_worktree_can_be_the_source(repository, tmp_path):
    git(repository, "worktree", "add", "--detach", tmp_path / "worktree")
    export(tmp_path / "worktree", git(repository, "rev-parse", "HEAD~"), tmp_path / "out")
    assert (tmp_path / "out/kernel.cu").read_text() == "old"


def test_within_a_git_hook_the_checkout_is_still_untouched(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", os.fspath(repository / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", os.fspath(repository / ".git/index"))
    before = snapshot(repository)
    sides = prepare_sides("HEAD~", repository, (), None, Workspace(tmp_path, print))
    assert (sides.old_tree / "kernel.cu").read_text() == "old"
    assert snapshot(repository) == before
