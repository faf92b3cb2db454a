"""What a run selected, from which a benchmark that is gone can be told from one that was skipped or deselected."""

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Absence, AbsenceKind, Document

_Why = tuple[AbsenceKind, str]
_GONE: _Why = "gone", "it no longer exists; --gpuperf-prune removes it while saving"
_NOT_RUN: _Why = "not run", "its test did not run, since pytest stopped early"
_IGNORED: _Why = "skipped", "pytest did not collect its file; see collect_ignore and python_files"


class CollectedTests(Struct, frozen=True, kw_only=True):
    folder: str
    """Holds every benchmark's file."""
    root: str | None
    """The project's. None for loose files."""
    tag: str
    backend: str
    """That of a benchmark which names none."""
    tests: dict[str, bool]
    """Every test that was collected, and whether it was selected."""
    benchmarks: frozenset[str]
    """Those of them that run in the measuring processes."""
    files: dict[str, bool]
    """Every file that was collected, and whether all of its tests were."""
    names: dict[str, frozenset[str]]
    """For each file that was collected in part, and each class of it that pytest looked into: what it defines."""
    skipped_files: frozenset[str]
    """Folders too, here and below."""
    broken_files: frozenset[str]
    partial: bool
    """The command line chose among the tests."""
    searched: tuple[str, ...]
    """The folders in which pytest looked for tests."""
    ignores_files: bool
    """The command line left out files within those."""

    def why_not_run(self, test: str) -> _Why | None:
        """For a test with no outcome. None if this run did not select it."""
        if test in self.tests:
            if not self.tests[test]:
                return None
            return _NOT_RUN if test in self.benchmarks else _GONE
        file = TestId.parse(test).file
        if any(map(Path(file).is_relative_to, self.broken_files)):
            return "failed", "its file could not be collected"
        if any(map(Path(file).is_relative_to, self.skipped_files)):
            return "skipped", "its file was skipped"
        if file in self.files:
            return _GONE if self.files[file] else None
        if self.root is None:
            return None if not self.searched or self._loose_file_exists(file) else _GONE
        if not any(map(Path(self.root, file).is_relative_to, self.searched)):
            return None
        if not Path(self.root, file).exists():
            return _GONE
        return None if self.ignores_files else _IGNORED

    def is_gone(self, test: str) -> bool:
        """Also where its file lay outside what this run searched, or was collected only in part."""
        if test in self.tests:
            return False
        parts = TestId.parse(test)
        scopes = (self.names.get(str(TestId(parts.file, parts.names[:depth]))) for depth in range(len(parts.names)))
        undefined = any(
            names is not None and name not in names for names, name in zip(scopes, parts.names, strict=True)
        )
        deleted = self.root is not None and not Path(self.root, parts.file).exists()
        return undefined or deleted or self.why_not_run(test) == _GONE

    def _loose_file_exists(self, file: str) -> bool:
        """A loose file's id has no folder, so it may be anywhere beside what was searched."""
        return any(next(Path(folder).rglob(Path(file).name), None) for folder in (*self.searched, "."))


class RunSelection:
    """The selection of a run that has just been measured."""

    def __init__(
        self,
        collected: CollectedTests,
        run: Document,
        ran: Collection[str],
        models: Mapping[str, str],
        stored: Collection[Key],
    ) -> None:
        """`ran` has the tests with an outcome, `models` each opened backend's device, `stored` the baseline's keys."""
        self._collected, self._ran, self._stored = collected, frozenset(ran), frozenset(stored)
        self._models = {collected.backend: None, **models}
        self._targets = {benchmark.target for benchmark in run.benchmarks}
        self._absences = {(each.test, each.measurement): each for each in run.absences}

    def why_absent(self, entry: Benchmark) -> Absence | None:
        if not self._selects_device(entry):
            return None
        if absence := self._absences.get((entry.test, entry.measurement)) or self._absences.get((entry.test, None)):
            return absence
        why = _GONE if entry.test in self._ran else self._collected.why_not_run(entry.test)
        return Absence(test=entry.test, kind=why[0], reason=why[1]) if why else None

    def is_gone(self, entry: Benchmark) -> bool:
        absence = self.why_absent(entry)
        return absence.kind == "gone" if absence else self._collected.is_gone(entry.test)

    def _selects_device(self, entry: Benchmark) -> bool:
        """Whether the run would have measured on the entry's device, also if it measured nothing there."""
        target = entry.target
        if target in self._targets:
            return True
        if target.tag != self._collected.tag or any(each.backend == target.backend for each in self._targets):
            return False
        if target.backend in self._models:
            return self._models[target.backend] in (None, target.model)
        # A marker may have chosen the host, in a file that is skipped or gone.
        on_other_backend = any((each, entry.id) in self._stored for each in self._targets)
        return target.on_host and entry.test not in self._collected.tests and not on_other_backend


class FileSelection:
    """The selection of a run that is read from a file. The baseline is called `name`."""

    def __init__(self, run: Document, name: str) -> None:
        self._run, self._name = run, name
        self._targets = {benchmark.target for benchmark in run.benchmarks}
        self._missing = {(each.target, each.id): each.judgements[0] for each in run.verdicts if each.judgements}
        self._former = {(each.target, each.renamed_from) for each in run.verdicts}
        self._absences = {each.test: each for each in run.absences if each.measurement is None}

    def why_absent(self, entry: Benchmark) -> Absence | None:
        if (told := self._missing.get(entry.key)) and told.reason:
            kind = None if told.kind in ("synchronises", "unjudged", "changed") else told.kind
            policy = self._absences[entry.test].policy if entry.test in self._absences else None
            return Absence(test=entry.test, kind=kind, reason=told.reason, policy=policy)
        if self._targets and entry.target not in self._targets:
            return None
        if entry.test in self._absences:
            return self._absences[entry.test]
        if entry.test in self._run.failed_tests:
            return Absence(test=entry.test, kind="failed", reason="its test failed")
        if self._run.partial or not self._targets:
            return None
        return Absence(test=entry.test, kind="gone", reason=f"only {self._name} has it")

    def is_gone(self, entry: Benchmark) -> bool:
        absence = self.why_absent(entry)
        return entry.key in self._former or (absence is not None and absence.kind == "gone")
