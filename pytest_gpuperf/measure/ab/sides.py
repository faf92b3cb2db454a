"""The two sides of `gpuperf ab`: the working tree, and a revision, a folder or an interpreter to hold it against."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.measure.ab.checkout import commit_named, export, leave_git_hook
from pytest_gpuperf.measure.ab.imports import Imports, import_path, moved
from pytest_gpuperf.measure.suite_runs import SuiteRuns
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.store.git import git
from pytest_gpuperf.store.project import find_project

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Sides:
    old: SuiteRuns
    new: SuiteRuns
    old_tree: Path
    new_tree: Path

    def verify_imports(self) -> str:
        """After a pass on each side: says how their code differed, and refuses if it did not."""
        old, new = _imports(self.old, self.old_tree, self.new_tree), _imports(self.new, self.new_tree, self.old_tree)
        return self._two_environments(old, new) if self.old_tree == self.new_tree else self._two_trees(old, new)

    def _two_trees(self, old: Imports, new: Imports) -> str:
        for series, imports in ((self.old, old), (self.new, new)):
            if stray := next(imports.strays(), None):
                raise GpuperfError(
                    f"{series.name} imported {stray[0]} from {stray[1]}, not from its own tree, so the sides would "
                    "not differ there. Uninstall that copy, build in place with --build, or install each side in an "
                    "environment of its own and give that interpreter"
                )
        counts = [counted(len(imports.own()), "module") for imports in (old, new)]
        return f"Each side imported its own code: {counts[0]} from {self.old.name}, {counts[1]} from {self.new.name}."

    def _two_environments(self, old: Imports, new: Imports) -> str:
        if old.ending.prefix == new.ending.prefix:
            raise GpuperfError(f"{self.old.name} runs the environment that is running now, {new.ending.prefix}")
        if name := next(old.hidden(), None):
            raise GpuperfError(
                f"{self.old.name} imported {name} from the working tree, which hides the copy that it has installed, "
                "so the sides would not differ there. Take the tree off PYTHONPATH, or pass -- --import-mode=append"
            )
        shared = sorted({name.partition(".")[0] for name in {*old.own()} & {*new.own()}})
        more = f" and {len(shared) - _NAMES_SHOWN} more" if len(shared) > _NAMES_SHOWN else ""
        return (
            f"The same tests ran in two environments: {old.ending.prefix} and {new.ending.prefix}. "
            f"Both took these from the working tree: {', '.join(shared[:_NAMES_SHOWN]) or 'nothing'}{more}."
        )


def prepare_sides(other: str, cwd: Path, args: tuple[str, ...], build: str | None, scratch: Path) -> Sides:
    """A revision wins over a folder of the same name, which ./ picks out."""
    leave_git_hook()
    cwd = cwd.resolve()
    tree = find_project(cwd).root or cwd
    commit = commit_named(other, cwd)
    if commit is None and not Path(other).is_dir():
        if (python := shutil.which(other)) is None:
            raise GpuperfError(f"{other} is not a git revision here, a folder or a Python interpreter")
        _build(build, tree)
        old = SuiteRuns(other, cwd, args, scratch, python=str(Path(python).absolute()), installed_first=True)
        return Sides(old, SuiteRuns("this interpreter", cwd, args, scratch), tree, tree)
    if commit:
        tree, old_tree = Path(git(cwd, "rev-parse", "--show-toplevel")).resolve(), scratch / "revision"
        export(tree, commit, old_tree)
    elif (old_tree := Path(other).resolve()) == tree:
        raise GpuperfError(f"{other} is the working tree itself; `gpuperf noise` runs it against itself")
    if not (old_tree / cwd.relative_to(tree)).is_dir():
        raise GpuperfError(f"{other} has no folder {cwd.relative_to(tree)}; start from one that both sides have")

    def side(name: str, root: Path) -> SuiteRuns:
        _build(build, root)
        own_args = tuple(moved(arg, tree, root) for arg in args)
        variables = {"PYTHONPATH": os.pathsep.join(import_path(tree, root, cwd))}
        return SuiteRuns(name, root / cwd.relative_to(tree), own_args, scratch, variables=variables)

    return Sides(side(other, old_tree), side("the working tree", tree), old_tree, tree)


def _imports(series: SuiteRuns, tree: Path, other_tree: Path) -> Imports:
    ending = series.replies[0].ending
    assert ending
    return Imports(ending, tree, other_tree)


def _build(command: str | None, tree: Path) -> None:
    if command and (status := subprocess.run(command, shell=True, cwd=tree, stdout=sys.__stderr__).returncode):
        raise GpuperfError(f"the build command ended with status {status} in {tree}")
