"""Notes what pytest collects, as a `CollectedTests`."""

import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.measure.selection import CollectedTests
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.store.project import find_project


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
        name = TestId.parse(report.nodeid).file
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

    def collected(self, options: Options, selected: list[pytest.Item]) -> CollectedTests:
        project, start = options.project, self._config.invocation_params.dir
        named = [((start / arg.file).resolve(), bool(arg.names)) for arg in map(TestId.parse, self._config.args)]
        partial = {path for path, selects in named if selects} | {path.resolve() for path in self._broken}
        # --lf and --sw leave tests out during collection itself.
        filtered = any(self._config.getoption(name, False) for name in ("lf", "stepwise"))
        keys = {item: ids.test_key(project, item) for item in (*self.items, *selected)}
        benchmarks = {item.nodeid: key for item, key in keys.items() if flags.is_benchmark(item)}
        for key, count in Counter(benchmarks.values()).most_common(1):
            if count > 1:
                raise GpuperfError(
                    f"{count} tests have the same id, {key}, once absolute paths and credentials are left out. "
                    "Tell them apart with ids= in pytest.mark.parametrize"
                )
        return CollectedTests(
            folder=str(self.folder()),
            root=str(project.root) if project.root else None,
            tag=options.tag,
            backend=options.settings.backend,
            tests=dict.fromkeys(keys.values(), False) | {keys[item]: True for item in selected},
            benchmarks=frozenset(benchmarks.values()),
            files={
                project.relative(path): not filtered and path.resolve() not in partial for path in self._files.values()
            },
            names={
                str(TestId(project.relative(collector.path), TestId.parse(collector.nodeid).names)): frozenset(names)
                for collector, names in self._names.items()
                if (filtered or collector.path.resolve() in partial) and collector.path not in self._broken
            },
            skipped_files=frozenset(map(project.relative, self._skipped)),
            broken_files=frozenset(map(project.relative, self._broken)),
            partial=filtered or len(selected) < len(self.items) or self._config.args_source.name == "ARGS",
            searched=tuple(str(path) for path, _ in named if path.is_dir()),
            ignores_files=filtered or any(map(self._config.getoption, ("ignore", "ignore_glob"))),
        )
