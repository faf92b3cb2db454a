"""The two sides of `gpuperf ab`: the working tree, and a revision, a folder or an interpreter to hold it against."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.measure.ab.checkout import commit_named, export, is_tracked, leave_git_hook
from pytest_gpuperf.measure.ab.imports import Imports, import_path, library_path, moved
from pytest_gpuperf.measure.suite import Suite, Workspace
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted, listed
from pytest_gpuperf.store.git import git
from pytest_gpuperf.store.project import find_project

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Sides:
    old: Suite
    new: Suite
    old_tree: Path
    new_tree: Path
    built: tuple[int, int]
    """When the builds began and ended, in the file system's nanoseconds."""

    def verify_imports(self) -> tuple[str, list[str]]:
        """After a pass on each side: how their code differed, and any warnings. Refuses if it did not differ."""
        old, new = _imports(self.old, self.old_tree, self.new_tree), _imports(self.new, self.new_tree, self.old_tree)
        if self.old_tree == self.new_tree:
            return self._two_environments(old, new), []
        _refuse_strays(self.old.name, old)
        _refuse_strays(self.new.name, new)
        for file in sorted({*old.libraries()} & {*new.libraries()}):
            if self.built[0] < _changed_ns(file) <= self.built[1]:
                raise GpuperfError(
                    f"the build wrote {file} and both sides loaded it, so they would not differ there. "
                    "Have the build leave its libraries in each side's own tree"
                )
        warnings = [*self._one_sided(self.new, new, self.old, old), *self._one_sided(self.old, old, self.new, new)]
        counts = [
            counted(len(each.own()), "module")
            + (f" and {counted(len(found), 'binary file')}" if (found := each.own_libraries()) else "")
            for each in (old, new)
        ]
        said = f"Each side imported its own code: {counts[0]} from {self.old.name}, {counts[1]} from {self.new.name}."
        return said, warnings

    def _one_sided(self, suite: Suite, own: Imports, other_suite: Suite, other: Imports) -> Iterator[str]:
        """A side that lacks a compiled extension may quietly fall back to Python, or to an installed copy."""
        for file in own.own_libraries():
            if any(_stem(each) == _stem(file) for each in other.own_libraries()):
                continue
            fact = f"{suite.name} loaded {file.relative_to(own.tree)}, and {other_suite.name} did not load its own"
            if _changed_ns(file) <= self.built[0] and not is_tracked(file):
                raise GpuperfError(
                    f"{fact}. Git does not track that file and --build did not make it, so the sides would differ "
                    "in more than their source. Build both sides with --build, from scratch if that changes nothing"
                )
            yield f"{fact}. Unless the change adds or drops that library, the sides were not built alike"

    def _two_environments(self, old: Imports, new: Imports) -> str:
        if old.ending.prefix == new.ending.prefix:
            raise GpuperfError(f"{self.old.name} runs the environment that is running now, {new.ending.prefix}")
        if name := next(old.hidden(), None):
            raise GpuperfError(
                f"{self.old.name} imported {name} from the working tree, which hides the copy that it has installed, "
                "so the sides would not differ there. Take the tree off PYTHONPATH, or pass -- --import-mode=append"
            )
        shared = sorted(file.name for file in {*old.own_libraries()} & {*new.own_libraries()})
        shared += sorted({name.partition(".")[0] for name in {*old.own()} & {*new.own()}})
        return (
            f"The same tests ran in two environments: {old.ending.prefix} and {new.ending.prefix}. "
            f"Both took these from the working tree: {listed(shared, _NAMES_SHOWN) or 'nothing'}."
        )


def prepare_sides(other: str, cwd: Path, args: tuple[str, ...], build: str | None, space: Workspace) -> Sides:
    """A revision wins over a folder of the same name, which ./ picks out."""
    leave_git_hook()
    cwd, scratch = cwd.resolve(), space.scratch
    tree = find_project(cwd).root or cwd
    commit, began = commit_named(other, cwd), _now_ns(scratch)
    if commit is None and not Path(other).is_dir():
        if (python := shutil.which(other)) is None:
            raise GpuperfError(f"{other} is not a git revision here, a folder or a Python interpreter")
        _build(build, tree)
        old = Suite(other, cwd, args, space, python=str(Path(python).absolute()))
        return Sides(old, Suite("this interpreter", cwd, args, space), tree, tree, (0, 0))
    if commit:
        tree, old_tree = Path(git(cwd, "rev-parse", "--show-toplevel")).resolve(), scratch / "revision"
        export(tree, commit, old_tree)
    elif (old_tree := Path(other).resolve()) == tree:
        raise GpuperfError(f"{other} is the working tree itself; `gpuperf noise` runs it against itself")
    old = _side(other, old_tree, tree, cwd, args, build, space)
    new = _side("the working tree", tree, tree, cwd, args, build, space)
    return Sides(old, new, old_tree, tree, (began, _now_ns(scratch) if build else began))


def measure_commit(
    commit: str, cwd: Path, args: tuple[str, ...], build: str | None, space: Workspace, runs: int
) -> Suite:
    """One side alone, with the same care that it runs none of the working tree's code."""
    leave_git_hook()
    cwd, name = cwd.resolve(), f"commit {commit[:10]}"
    if (found := commit_named(commit, cwd)) is None:
        raise GpuperfError(f"this repository does not have {name}. Fetch it first; is the clone shallow?")
    tree, root = Path(git(cwd, "rev-parse", "--show-toplevel")).resolve(), space.scratch / "revision"
    export(tree, found, root)
    suite = _side(name, root, tree, cwd, args, build, space)
    for run in range(runs):
        suite.measure(run + 1, runs)
        if run == 0:
            _refuse_strays(name, _imports(suite, root, tree))
    return suite


def _side(
    name: str, root: Path, tree: Path, cwd: Path, args: tuple[str, ...], build: str | None, space: Workspace
) -> Suite:
    """The tests under `root`, started as they would be from `cwd` in the working `tree`."""
    if not (start := root / cwd.relative_to(tree)).is_dir():
        raise GpuperfError(f"{name} has no folder {cwd.relative_to(tree)}; start from one that both sides have")
    _build(build, root)
    variables = {"PYTHONPATH": os.pathsep.join(import_path(tree, root, cwd)), **library_path(tree, root)}
    return Suite(name, start, tuple(moved(arg, tree, root) for arg in args), space, variables)


def _refuse_strays(name: str, imports: Imports) -> None:
    if stray := next(imports.strays(), None):
        raise GpuperfError(
            f"{name} imported {stray[0]} from {stray[1]}, not from its own tree, so it would measure the wrong code. "
            "Uninstall that copy, build in place with --build, or install each side in an environment of its own "
            "and give that interpreter"
        )


def _stem(library: Path) -> str:
    return library.name.partition(".")[0]


def _changed_ns(file: Path) -> int:
    """An install preserves the time of modification, and a new hard link, as uv makes, moves the time of change."""
    if not file.exists():  # it was made for one process
        return sys.maxsize
    status = file.stat()
    return status.st_mtime_ns if status.st_nlink > 1 else status.st_ctime_ns


def _now_ns(scratch: Path) -> int:
    """By the clock that stamps files, which lags the system's."""
    (scratch / "stamp").touch()
    return _changed_ns(scratch / "stamp")


def _imports(suite: Suite, tree: Path, other_tree: Path) -> Imports:
    ending = next((reply.ending for reply in suite.series.replies if reply.ending), None)
    if ending is None:
        raise GpuperfError(f"pytest did not run to its end on {suite.name}:\n{suite.series.replies[-1].log_tail}")
    return Imports(ending, tree, other_tree)


def _build(command: str | None, tree: Path) -> None:
    if command and (status := subprocess.run(command, shell=True, cwd=tree, stdout=sys.__stderr__).returncode):
        raise GpuperfError(f"the build command ended with status {status} in {tree}")
