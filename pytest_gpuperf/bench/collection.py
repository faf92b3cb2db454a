"""What collection found, from which a benchmark that is gone can be told from one that is merely deselected."""

import os
from collections import Counter
from pathlib import Path

import pytest
from msgspec import Struct

from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.project import Project, find_project


class CollectedTests(Struct, frozen=True, kw_only=True):
    folder: str
    """Holds every benchmark's file."""
    tests: dict[str, None]
    """Every test that was collected, selected or not, in order."""
    whole_files: frozenset[str]
    """Files of which every test was collected."""
    skipped_files: frozenset[str]
    partial: bool
    """The command line chose among the tests."""
    searched: tuple[str, ...]
    """The folders in which pytest looked for tests."""

    def why_not_run(self, project: Project, test: str) -> str | None:
        """Whether a test that did not run is "gone" or "skipped"; None if this run cannot tell, or deselected it."""
        file = test.partition("::")[0]
        if any(file == skipped or file.startswith(f"{skipped}/") for skipped in self.skipped_files):
            return "skipped"
        if test in self.tests:
            return None
        if file in self.whole_files:
            return "gone"
        if project.root is None:
            return None if not self.searched or self._loose_file_exists(file) else "gone"
        path = project.root / file
        return "gone" if not path.exists() and any(map(path.is_relative_to, self.searched)) else None

    def _loose_file_exists(self, file: str) -> bool:
        """A loose file's id has no folder, so it may be anywhere beside what was searched."""
        return any(next(Path(folder).rglob(Path(file).name), None) for folder in (*self.searched, "."))


class CollectionRecorder:
    def __init__(self, config: pytest.Config) -> None:
        self.items: list[pytest.Item] = []
        self._config = config
        self._files: dict[str, Path] = {}
        self._folders: dict[str, Path] = {}
        self._skipped: set[Path] = set()
        self._broken: set[Path] = set()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._files[collector.nodeid] = collector.path
        elif isinstance(collector, pytest.Directory):  # its conftest.py may skip it
            self._folders[collector.nodeid] = collector.path

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        name = report.nodeid.partition("::")[0]
        if not report.passed and (path := self._files.get(name) or self._folders.get(name)):
            (self._skipped if report.skipped else self._broken).add(path)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.items.append(item)

    def folder(self) -> Path:
        folders = {item.path.parent for item in self.items if flags.is_benchmark(item)}
        roots = sorted({str(find_project(folder).root or "loose files") for folder in folders})
        if len(roots) > 1:
            raise GpuperfError(
                f"these benchmarks belong to different projects ({' and '.join(roots)}), "
                "each with its own baselines. Run pytest on one at a time"
            )
        folders = folders or {path.parent for path in self._files.values()} or {self._config.invocation_params.dir}
        return Path(os.path.commonpath(folders))

    def collected(self, project: Project, selected: int) -> CollectedTests:
        start = self._config.invocation_params.dir
        named = [((start / arg.partition("::")[0]).resolve(), "::" in arg) for arg in self._config.args]
        partial = {path for path, selects in named if selects} | {path.resolve() for path in self._broken}
        # --lf and --sw leave tests out during collection itself.
        filtered = any(self._config.getoption(name, False) for name in ("lf", "stepwise"))
        whole = [] if filtered else [path for path in self._files.values() if path.resolve() not in partial]
        keys = [ids.test_key(project, item) for item in self.items]
        benchmarks = {item.nodeid: key for item, key in zip(self.items, keys, strict=True) if flags.is_benchmark(item)}
        for key, count in Counter(benchmarks.values()).most_common(1):
            if count > 1:
                raise GpuperfError(f"{count} tests are {key} once absolute paths are left out; give parametrize ids=")
        return CollectedTests(
            folder=str(self.folder()),
            tests=dict.fromkeys(keys),
            whole_files=frozenset(map(project.relative, whole)),
            skipped_files=frozenset(map(project.relative, self._skipped)),
            partial=filtered or selected < len(self.items) or self._config.args_source.name == "ARGS",
            searched=tuple(str(path) for path, _ in named if path.is_dir()),
        )
