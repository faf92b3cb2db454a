import json
import sys

import pytest

from pytest_gpuperf.measure.ab.imports import Imports, import_path, moved
from pytest_gpuperf.measure.protocol import ExitInfo


def touch(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def imports(tmp_path):
    """What the side in old/ imported. The working tree is new/, and holds the environment."""

    def make(**files):
        prefix = tmp_path / "new/env"
        modules = {name: str(touch(tmp_path / file)) for name, file in files.items()}
        path = (str(prefix / "site-packages"),)
        ending = ExitInfo(modules=modules, prefix=str(prefix), base_prefix=str(prefix), import_path=path)
        return Imports(ending, tmp_path / "old", tmp_path / "new")

    return make


def strays(imports):
    return [name for name, _ in imports.strays()]


def test_an_environment_within_the_working_tree_is_not_its_code(imports):
    found = imports(os="new/env/lib/os.py", numpy="new/.venv/site-packages/numpy/__init__.py", mine="old/mine.py")
    assert strays(found) == []
    assert found.own() == ["mine"]


def test_a_module_from_the_other_tree_is_a_stray(imports):
    assert strays(imports(mine="new/odd/layout/mine.py")) == ["mine"]


def test_an_installed_copy_of_the_projects_package_is_a_stray(imports, tmp_path):
    touch(tmp_path / "old/src/mine/__init__.py")
    assert strays(imports(mine="new/env/site-packages/mine/__init__.py")) == ["mine"]


@pytest.mark.parametrize(("source", "found"), [("new/packages/core", ["mine"]), ("elsewhere", [])])
def test_an_install_from_within_the_tree_is_a_stray_in_any_layout(imports, tmp_path, monkeypatch, source, found):
    record = tmp_path / "new/env/site-packages/mine-1.dist-info"
    touch(record / "RECORD", "mine/__init__.py,,\n")
    touch(record / "direct_url.json", json.dumps({"url": (tmp_path / source).as_uri(), "dir_info": {}}))
    monkeypatch.syspath_prepend(record.parent)
    assert strays(imports(mine="new/env/site-packages/mine/__init__.py")) == found


def test_the_tree_can_hide_what_an_environment_has_installed(imports, tmp_path):
    for name in ("mine", "tests"):
        touch(tmp_path / f"new/env/site-packages/{name}/__init__.py")
    found = imports(mine="old/mine/__init__.py", tests="old/tests/__init__.py", helper="old/helper.py")
    assert list(found.hidden()) == ["mine"]


def test_paths_into_the_working_tree_move_to_the_side(tmp_path, monkeypatch):
    old, new = tmp_path / "old", tmp_path / "new"
    touch(old / "src/mine/__init__.py")
    monkeypatch.setenv("PYTHONPATH", "tools")
    monkeypatch.setattr(sys, "path", ["", str(new / "editable"), str(new / ".venv/site-packages"), "/usr/lib"])
    assert list(import_path(new, old, new)) == [str(old / name) for name in ("tools", "editable", ".", "src")]
    assert moved(f"{new}/test_a.py::test_a", new, old) == f"{old}/test_a.py::test_a"
    assert moved("-k", new, old) == "-k"
