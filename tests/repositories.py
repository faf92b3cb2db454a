"""Git repositories and Python environments for `gpuperf ab`."""

import os
import site
import subprocess
import sysconfig
import venv
from pathlib import Path


def git(folder, *args):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.invalid", "-c", "commit.gpgsign=false"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, args)]
    return subprocess.run(
        command, cwd=folder, env=environment, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    git(folder, "commit", "--quiet", "--message=A change")
    return git(folder, "rev-parse", "HEAD")


def snapshot(folder):
    """Every file, those in .git too."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def environment(folder, with_pytest=True):
    """A virtual environment that borrows this one's packages. Returns its interpreter and its site-packages."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    if with_pytest:
        lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
        (packages / "borrowed.pth").write_text("".join(lines))
    return folder / "bin/python", packages
