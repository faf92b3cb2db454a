"""Puts a git revision in a folder of its own, leaving no trace in the user's repository."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.git import git, plain_revision

_SUBMODULE = "160000 "


def leave_git_hook() -> None:
    """Git gives its hooks variables that would turn every command, in any folder, on the user's own checkout."""
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"):
        os.environ.pop(name, None)


def commit_named(text: str, cwd: Path) -> str | None:
    with suppress(GpuperfError):
        return git(
            cwd, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{plain_revision(cwd, text)}^{{commit}}"
        )
    return None


def is_tracked(file: Path) -> bool:
    with suppress(GpuperfError):
        return bool(git(file.parent, "--literal-pathspecs", "ls-files", "--", file.name))
    return False


def export(repository: Path, commit: str, destination: Path) -> None:
    """A clone that borrows the objects, where a worktree would be registered in the repository."""
    git(repository, "clone", "--quiet", "--shared", "--no-checkout", str(repository), str(destination))
    # Git will not share with a shallow repository, as CI makes, and then copies only its local branches.
    if (shallow := repository / git(repository, "rev-parse", "--git-path", "shallow")).exists():
        objects = repository / git(repository, "rev-parse", "--git-path", "objects")
        (destination / ".git/objects/info/alternates").write_text(f"{objects}\n")
        shutil.copy(shallow, destination / ".git/shallow")
    git(destination, "checkout", "--quiet", "--detach", commit)
    for entry in git(destination, "ls-files", "--stage", "-z").split("\0"):
        if entry.startswith(_SUBMODULE):  # taken from the user's own checkout of it
            facts, path = entry.split("\t", 1)
            if (repository / path / ".git").exists():
                export(repository / path, facts.split()[1], destination / path)
