"""Where each side of `gpuperf ab` gets its code: the import path that it is given, and what it really imported."""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from pytest_gpuperf.measure.protocol import ExitInfo

_SOURCE_FOLDERS = (".", "src", "python", "lib")  # where projects keep their top-level packages
_INSTALLED = {"site-packages", "dist-packages"}
_MACHINERY = ("pytest_gpuperf", "sitecustomize", "__main__")


@dataclass(frozen=True)
class Imports:
    """The modules and shared libraries of one side's process."""

    ending: ExitInfo
    tree: Path
    other_tree: Path

    def own(self) -> list[str]:
        return [name for name, file in self._modules() if self._home(file) == self.tree]

    def libraries(self) -> list[Path]:
        return [Path(file) for file in self.ending.libraries]

    def own_libraries(self) -> list[Path]:
        return [file for file in self.libraries() if self._home(file) == self.tree]

    def strays(self) -> Iterator[tuple[str, Path]]:
        """The project's code that came from the other tree, or from an installed copy that both sides share."""
        installed = {*_installed_from(self.tree), *_installed_from(self.other_tree)}
        for name, file in (*self._modules(), *((file.name, file) for file in self.libraries())):
            home = self._home(file)
            if home != self.tree and (home or file in installed or _has(source_folders(self.tree), name)):
                yield name, file

    def hidden(self) -> Iterator[str]:
        """Modules that came from the tree although the environment has a copy of its own."""
        folders = [path for path in map(Path, self.ending.import_path) if path.name in _INSTALLED]
        # Careless wheels install their tests, which says nothing of the project's.
        return (name for name in self.own() if name not in ("conftest", "tests", "test") and _has(folders, name))

    def _modules(self) -> Iterator[tuple[str, Path]]:
        for name, file in sorted(self.ending.modules.items()):
            if Path(file).is_absolute() and name.partition(".")[0] not in _MACHINERY:
                yield name, Path(file).resolve()

    def _home(self, file: Path) -> Path | None:
        """The tree that a file belongs to. One tree may lie within the other, and either may hold an environment."""
        trees = [tree for tree in (self.tree, self.other_tree) if file.is_relative_to(tree)]
        tree = max(trees, key=lambda tree: len(tree.parts), default=None)
        prefixes = (self.ending.prefix, self.ending.base_prefix)
        return tree if tree and _is_source(file, tree, prefixes) else None


def import_path(tree: Path, root: Path, cwd: Path) -> Iterator[str]:
    """Puts the folders of the side at `root` ahead of an editable install, which points at the working `tree`."""
    given = [str(cwd / entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    editable = [entry for entry in sys.path[1:] if _is_source(Path(entry).resolve(), tree)]
    for entry in dict.fromkeys([*given, *editable]):
        yield moved(entry, tree, root)
    yield from map(str, source_folders(root))


def library_path(tree: Path, root: Path) -> dict[str, str]:
    """Puts the folders of the side at `root` ahead of those in the working `tree` that the loader is told to search."""
    given = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    folders = dict.fromkeys(folder for entry in given for folder in (moved(entry, tree, root), entry))
    return {"LD_LIBRARY_PATH": os.pathsep.join(folders)} if any(given) else {}


def moved(path: str, tree: Path, root: Path) -> str:
    """An absolute path into the sources of `tree`, as the same place under `root`; anything else as it is."""
    if os.path.isabs(path) and _is_source(real := Path(os.path.realpath(path)), tree):  # noqa: PTH117
        return str(root / real.relative_to(tree))
    return path


def source_folders(tree: Path) -> list[Path]:
    folders = (tree / name for name in _SOURCE_FOLDERS)
    return [folder for folder in folders if folder.is_dir() and not (folder / "__init__.py").exists()]


def _is_source(path: Path, tree: Path, prefixes: tuple[str, str] = (sys.prefix, sys.base_prefix)) -> bool:
    if not path.is_relative_to(tree) or _INSTALLED & set(path.relative_to(tree).parts):
        return False
    environments = (Path(prefix).resolve() for prefix in prefixes)
    return not any(tree in folder.parents and path.is_relative_to(folder) for folder in environments)


def _has(folders: list[Path], name: str) -> bool:
    files = () if "." in name else (f"{name}/__init__.py", f"{name}.py")
    return any((folder / file).is_file() for folder in folders for file in files)


def _installed_from(tree: Path) -> Iterator[Path]:
    """The files that `pip install FOLDER` copied from within the tree, whatever its layout."""
    for distribution in metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        copied = "dir_info" in origin and not origin["dir_info"].get("editable")
        if copied and Path(url2pathname(urlparse(origin["url"]).path)).resolve().is_relative_to(tree):
            yield from (Path(str(file.locate())).resolve() for file in distribution.files or ())


_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def loaded_libraries() -> tuple[str, ...]:
    import psutil  # only for `gpuperf ab` and `refresh`, where every child imports this module

    return tuple(mapping.path for mapping in psutil.Process().memory_maps() if _LIBRARY.search(mapping.path))
