"""What git says about a folder."""

import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pytest_gpuperf.records.errors import GpuperfError

_MOST_COMMITS = 10_000


def git(folder: Path, *args: str, stdin: str | None = None) -> str:
    """Optional locks are off, so that asking for the status does not rewrite the index."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *args],
            cwd=folder,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise GpuperfError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise GpuperfError(f"git {args[0]}: {done.stderr.strip() or 'failed'}")
    return done.stdout.strip()


def commit(folder: Path, storage: Path | None = None) -> tuple[str | None, bool]:
    """The checked-out commit, if any, and whether tracked files other than baselines differ from it."""
    try:
        spared = [":(top,exclude,glob)**/.gpuperf/**"]
        if storage and Path(git(folder, "rev-parse", "--show-toplevel")).resolve() in storage.resolve().parents:
            spared += [
                f":(exclude,glob){storage.resolve()}/{files}" for files in ("*.json", "history/**", ".gitattributes")
            ]
        changes = git(folder, "status", "--porcelain", "--untracked-files=no", "--", ":/", *spared)
        return git(folder, "rev-parse", "HEAD"), bool(changes)
    except GpuperfError:
        return None, False


def distance(folder: Path, ancestor: str, commit: str) -> int:
    """How many commits lead up to `commit` that `ancestor` does not have."""
    return int(git(folder, "rev-list", "--count", f"{ancestor}..{commit}", "--"))


def plain_revision(folder: Path, revision: str) -> str:
    """As in `git diff`, `REV...` and `REV...HEAD` stand for the merge base of the two."""
    one, dots, other = revision.partition("...")
    return git(folder, "merge-base", "--end-of-options", one, other or "HEAD") if dots else revision


def ancestry(folder: Path, revision: str) -> list[str]:
    """The revision and the commits before it, nearest first."""
    try:
        start = plain_revision(folder, revision)
        return git(
            folder, "rev-list", "--date-order", f"--max-count={_MOST_COMMITS}", "--end-of-options", start, "--"
        ).split()
    except GpuperfError as error:
        raise GpuperfError(f"cannot find the revision {revision!r} ({error}). Is the clone shallow?") from None


def places(folder: Path, commits: Iterable[str]) -> dict[str, int]:
    """Number those of the commits that the clone has, so that each comes after its ancestors."""
    hashes = "".join(f"{commit}\n" for commit in set(commits) if re.fullmatch(r"[0-9a-f]{40,64}", commit))
    options = ("--date-order", "--reverse", "--ignore-missing", "--missing=allow-any")  # a partial clone fetches none
    with suppress(GpuperfError):  # outside a repository
        if hashes:
            listed = git(folder, "rev-list", *options, "--stdin", stdin=hashes).split()
            return {commit: place for place, commit in enumerate(listed)}
    return {}
