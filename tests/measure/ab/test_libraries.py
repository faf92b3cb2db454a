"""What `gpuperf ab` makes of the shared libraries that each side loaded."""

import sys

import pytest

from pytest_gpuperf import GpuperfError, clock
from pytest_gpuperf.measure.ab.imports import loaded_libraries
from pytest_gpuperf.measure.ab.sides import prepare_sides
from pytest_gpuperf.measure.protocol import ExitInfo, Reply
from pytest_gpuperf.measure.suite import Workspace
from repositories import commit, git


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/pytest.ini").write_text("[pytest]\n")
    commit(tmp_path / "tree")
    return tmp_path / "tree"


def verify(tree, old, new, build=None):
    """Each side reports having loaded these files, from its own tree unless they are absolute."""
    sides = prepare_sides("HEAD", tree, (), build, Workspace(tree.parent, print))
    for suite, root, files in ((sides.old, sides.old_tree, old), (sides.new, tree, new)):
        libraries = tuple(str(root / file) for file in files)
        ending = ExitInfo(modules={}, prefix=sys.prefix, base_prefix=sys.prefix, import_path=(), libraries=libraries)
        suite.series.replies.append(Reply(ending=ending))
    return sides.verify_imports()


def test_this_process_lists_its_extensions():
    assert any("msgspec/_core" in file for file in loaded_libraries())


def test_each_side_may_build_its_own(tree):
    said, warnings = verify(tree, ["libk.so"], ["libk.so"], "touch libk.so")
    assert (said.count("1 binary file"), warnings) == (2, [])


def test_the_working_trees_library_on_the_other_side_is_refused(tree):
    with pytest.raises(GpuperfError, match=r"HEAD imported libk\.so from .*tree/libk\.so, not from its own tree"):
        verify(tree, [tree / "libk.so"], ["libk.so"])


def test_a_library_that_both_builds_install_in_one_place_is_refused(tree):
    shared = tree.parent / "libk.so"
    with pytest.raises(GpuperfError, match="both sides loaded it"):
        verify(tree, [shared], [shared], f"sleep 0.02; touch {shared}")


def test_a_library_that_the_build_only_links_to_is_not_its_product(tree):
    shared = tree.parent / "libk.so"
    shared.touch()
    assert verify(tree, [shared], [shared], f"sleep 0.02; ln {shared} linked.so")[1] == []


@pytest.mark.parametrize("build", [None, "true"])
def test_an_untracked_extension_on_one_side_is_refused(tree, build):
    (tree / "fast.abi3.so").touch()
    clock.sleep(0.02)
    with pytest.raises(GpuperfError, match=r"the working tree loaded fast\.abi3\.so, and HEAD did not"):
        verify(tree, [], ["fast.abi3.so"], build)


def test_an_extension_that_the_change_adds_is_a_warning(tree):
    (tree / "fast.c").touch()
    _, (warning,) = verify(tree, [], ["fast.so"], "sleep 0.02; test ! -f fast.c || touch fast.so")
    assert "the working tree loaded fast.so" in warning


def test_the_merge_base_is_taken_with_its_own_library_path(tree, monkeypatch):
    base = git(tree, "rev-parse", "HEAD")
    git(tree, "commit", "--allow-empty", "-m", "Later")
    git(tree, "branch", "later")
    git(tree, "checkout", "--detach", base)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tree}/build:/opt/lib")
    sides = prepare_sides("later...", tree, (), None, Workspace(tree.parent, print))
    assert git(sides.old_tree, "rev-parse", "HEAD") == base
    assert (
        sides.old.series.shares[0].launcher.environment["LD_LIBRARY_PATH"]
        == f"{sides.old_tree}/build:{tree}/build:/opt/lib"
    )
