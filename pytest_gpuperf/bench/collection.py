"""What collection found, from which a benchmark that is gone can be told from one that is merely deselected."""

import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from msgspec import Struct

from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.records.benchmark import split_case
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.project import Project, find_project

GONE = "it no longer exists; --gpuperf-prune removes it while saving"
NOT_RUN = "its test did not run, since pytest stopped early or the test's process crashed"


class CollectedTests(Struct, frozen=True, kw_only=True):
    folder: str
    """Holds every benchmark's file."""
    tests: dict[str, bool]
    """Every test that was collected, in order, and whether it was selected."""
    benchmarks: frozenset[str]
    """Those of them that use the fixture."""
    files: dict[str, bool]
    """Every file that was collected, and whether all of its tests were."""
    names: dict[str, frozenset[str]]
    """For each file that was collected in part, and each class of it that pytest looked into: what it defines."""
    unusable_files: dict[str, str]
    """Files and folders that were skipped or had an error, each with which."""
    partial: bool
    """The command line chose among the tests."""
    searched: tuple[str, ...]
    """The folders in which pytest looked for tests."""
    ignores_files: bool
    """The command line left out files within those."""
    models: dict[str, str | None]
    """The backends of this run, each with its device's model. None if no selected test has opened it."""

    def why_not_run(self, project: Project, test: str) -> str | None:
        """For a test with no outcome. None if this run did not select it."""
        file = test.partition("::")[0]
        for path, reason in self.unusable_files.items():
            if test not in self.tests and (file == path or file.startswith(f"{path}/")):
                return reason
        if test in self.tests:
            return (NOT_RUN if test in self.benchmarks else GONE) if self.tests[test] else None
        if file in self.files:
            return GONE if self.files[file] else None
        if project.root is None:
            return None if not self.searched or self._loose_file_exists(file) else GONE
        if not any(map((project.root / file).is_relative_to, self.searched)):
            return None
        if not (project.root / file).exists():
            return GONE
        return None if self.ignores_files else "pytest did not collect its file; see collect_ignore and python_files"

    def is_gone(self, project: Project, test: str) -> bool:
        """Also where its file lay outside what this run searched, or was collected only in part."""
        if test in self.tests:
            return False
        path = split_case(test)[0].split("::")
        scopes = (self.names.get("::".join(path[:depth])) for depth in range(1, len(path)))
        undefined = any(names is not None and name not in names for names, name in zip(scopes, path[1:], strict=True))
        deleted = project.root is not None and not (project.root / path[0]).exists()
        return undefined or deleted or self.why_not_run(project, test) == GONE

    def _loose_file_exists(self, file: str) -> bool:
        """A loose file's id has no folder, so it may be anywhere beside what was searched."""
        return any(next(Path(folder).rglob(Path(file).name), None) for folder in (*self.searched, "."))


class CollectionRecorder:
    def __init__(self, config: pytest.Config) -> None:
        self.items: list[pytest.Item] = []
        self._config = config
        self._files: dict[str, Path] = {}
        self._folders: dict[str, Path] = {}
        self._names: dict[pytest.Collector, set[str]] = defaultdict(set)
        self._skipped: set[Path] = set()
        self._broken: set[Path] = set()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._files[collector.nodeid] = collector.path
        elif isinstance(collector, pytest.Directory):  # its conftest.py may skip it
            self._folders[collector.nodeid] = collector.path

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str) -> None:
        self._names[collector].add(name)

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

    def collected(self, project: Project, selected: list[pytest.Item], models: dict[str, str | None]) -> CollectedTests:
        start = self._config.invocation_params.dir
        named = [((start / arg.partition("::")[0]).resolve(), "::" in arg) for arg in self._config.args]
        partial = {path for path, selects in named if selects} | {path.resolve() for path in self._broken}
        # --lf and --sw leave tests out during collection itself.
        filtered = any(self._config.getoption(name, False) for name in ("lf", "stepwise"))
        keys = {item: ids.test_key(project, item) for item in (*self.items, *selected)}
        benchmarks = {item.nodeid: key for item, key in keys.items() if flags.is_benchmark(item)}
        for key, count in Counter(benchmarks.values()).most_common(1):
            if count > 1:
                raise GpuperfError(
                    f"{count} tests have the same id, {key}, once absolute paths are left out of it. "
                    "Tell them apart with ids= in pytest.mark.parametrize"
                )
        return CollectedTests(
            folder=str(self.folder()),
            tests=dict.fromkeys(keys.values(), False) | {keys[item]: True for item in selected},
            benchmarks=frozenset(benchmarks.values()),
            files={
                project.relative(path): not filtered and path.resolve() not in partial for path in self._files.values()
            },
            names={
                "::".join([project.relative(collector.path), *collector.nodeid.split("::")[1:]]): frozenset(names)
                for collector, names in self._names.items()
                if (filtered or collector.path.resolve() in partial) and collector.path not in self._broken
            },
            unusable_files={project.relative(path): "its file was skipped" for path in self._skipped}
            | {project.relative(path): "its file could not be collected" for path in self._broken},
            partial=filtered or len(selected) < len(self.items) or self._config.args_source.name == "ARGS",
            searched=tuple(str(path) for path, _ in named if path.is_dir()),
            ignores_files=filtered or any(map(self._config.getoption, ("ignore", "ignore_glob"))),
            models=models,
        )
