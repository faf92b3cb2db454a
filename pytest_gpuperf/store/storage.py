"""Named baselines, each with its history."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.credentials import without_credentials
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import VERSION, Document
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.store import files, format, git
from pytest_gpuperf.store.filesystems import FsspecStore, LocalStore, Writer
from pytest_gpuperf.store.gpu_entries import (
    ChangeTest,
    Slot,
    always_changed,
    by_benchmark,
    downsampled,
    merged,
    nearest,
    oldest_first,
    replayed,
    slot,
    with_levels,
    with_past_noise,
)

COMMITS_READ = 20  # how many recorded commits back an entry is looked for, when the nearest lacks it
_COMMIT_DIGITS = 12
_UNCOMMITTED = "uncommitted"


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]*", text)) and len(text.encode()) <= 200 and not text.endswith((".json", ".py"))


def check_name(name: str) -> str:
    if not is_name(name):
        raise GpuperfError(
            f"{name!r} is not a baseline name: use up to 200 letters, digits and . _ - +, starting with a letter or "
            "digit, and not a file's name. The storage option chooses the folder"
        )
    return name


def open_storage(given: str | None, base: Path, default: Path, change_test: ChangeTest = always_changed) -> "Storage":
    """From a setting that is absent, a URL, or a path that starts in `base`."""
    scheme, rest = found.groups() if (found := re.fullmatch(r"([a-z][\w+:]+?):(/.*)", given or "")) else ("", "")
    if not scheme:
        return Storage(base / files.expanded(given) if given else default, None, change_test)
    if not rest.startswith("//"):
        shown = without_credentials(f"{scheme}:{rest}")
        raise GpuperfError(f"the storage {shown} lacks a slash: a URL starts with {scheme}://")
    if scheme == "memory":
        raise GpuperfError("a memory:// storage is gone when the process ends; give a folder or another URL")
    if scheme != "file":
        return Storage(default, given, change_test)
    return Storage(base / unquote(re.sub(r"^//(localhost(?=/))?", "", rest)), None, change_test)


@dataclass(frozen=True)
class Baseline:
    document: Document
    description: str
    """Its name for a report, with the commit that a revision led to."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Storage:
    folder: Path
    """With a `url` it holds no baselines, only what stays on this machine."""
    url: str | None = None
    change_test: ChangeTest = field(default=always_changed, compare=False)
    """Decides when a save on one GPU retires the entries of the others."""

    @cached_property
    def _store(self) -> LocalStore | FsspecStore:
        return FsspecStore(self.url) if self.url else LocalStore(self.folder)

    def path(self, name: str) -> Path:
        return self.folder / f"{check_name(name)}.json"

    def where(self, name: str | None = None) -> str:
        """The storage or one of its baselines, for a message."""
        return self._store.where(f"{name}.json" if name else "")

    def names(self) -> list[str]:
        stems = (name.removesuffix(".json") for name in self._store.names() if name.endswith(".json"))
        return sorted(filter(is_name, stems))

    def load(self, name: str) -> Document | None:
        """None only if it is certainly absent: a storage that cannot be read is an error."""
        return self._store.read(f"{check_name(name)}.json")

    def entries(self, name: str) -> tuple[Benchmark, ...]:
        """Return the entries of a baseline, of which an absent one has none."""
        document = self.load(name)
        return document.benchmarks if document else ()

    def require(self, reference: str, repository: Path = Path()) -> Document:
        return self.resolve(reference, repository).document

    def resolve(self, reference: str, repository: Path = Path()) -> Baseline:
        """A baseline by its name, or as NAME@REVISION what was recorded for that revision of the repository."""
        name, at, revision = reference.partition("@")
        if at:
            return self._as_of(check_name(name), revision, repository)
        if document := self.load(name):
            return Baseline(document, name)
        if self._history_keys(name):
            raise GpuperfError(f"{name} in {self.where()} has only a history: name a revision, as in {name}@HEAD")
        others = f" It holds: {', '.join(names)}." if (names := self.names()) else ""
        raise GpuperfError(
            f"there is no baseline called {name} in {self.where()}.{others} Save one with: pytest --gpuperf-save {name}"
        )

    def check_writable(self, name: str) -> None:
        """A file that we cannot read is never overwritten."""
        self.load(name)
        self._store.check_writable(f"{name}.json")

    def update(self, name: str, add: Iterable[Benchmark] = (), remove: Collection[Key | Slot] = ()) -> None:
        """Replace or remove some entries and keep the rest, also those that another process saves meanwhile."""
        fresh = [downsampled(entry) for entry in add if not entry.test_failed]
        with self._store.locked(check_name(name)) as write:
            stored = self.entries(name)
            fresh = with_levels(_with_past_noise(fresh, stored), stored, self.change_test)
            entries = merged(stored, fresh, self.change_test)
            kept = [entry for entry in entries if entry.key not in remove and slot(entry) not in remove]
            self._replace(write, name, stored, kept)

    def append(self, name: str, entries: Iterable[Benchmark], partial: bool) -> None:
        """Add to the history, and leave the baseline as it is. `partial` says that the suite has more than these."""
        fresh = [downsampled(entry) for entry in entries if not entry.test_failed]
        with self._store.locked(check_name(name)) as write:
            _record(write, name, _with_past_noise(fresh, self.latest(name, {entry.key for entry in fresh})), partial)

    def rewrite(self, name: str, edit: Callable[[Benchmark], Benchmark]) -> None:
        """Change entries all through the history, and then in the baseline, where one that stays as it is wins."""
        with self._store.locked(check_name(name)) as write:
            for key in self._history_keys(name):
                document = self._store.read(key)
                if document and (edited := tuple(map(edit, document.benchmarks))) != document.benchmarks:
                    write(key, format.encode(replace(document, version=VERSION, benchmarks=edited)))
            stored = self.entries(name)
            if moved := [edit(entry) for entry in stored if edit(entry) != entry]:
                rest = [entry for entry in stored if edit(entry) == entry]
                self._replace(write, name, moved, merged(moved, rest, self.change_test))

    def _replace(self, write: Writer, name: str, before: Sequence[Benchmark], after: Sequence[Benchmark]) -> None:
        kept = {slot(entry): entry for entry in after}
        outgoing = [entry for entry in before if kept.get(slot(entry)) != entry]
        _record(write, name, outgoing, partial=True)  # first, so that a crash in between loses nothing
        write(f"{name}.json", format.encode(Document(kind="baseline", benchmarks=tuple(after))))

    def recorded_names(self) -> list[str]:
        """Those of `names`, and those that have only a history."""
        return sorted({*self.names(), *filter(is_name, self._store.names("history"))})

    def history(self, name: str, repository: Path = Path()) -> list[Benchmark]:
        """Return every entry that was ever saved or appended, each benchmark's in the order of git."""
        documents = [*map(self._store.read, self._history_keys(check_name(name))), self.load(name)]
        entries = {
            (entry.environment.measured_at, slot(entry), entry.runs[0].summary.median_s if entry.runs else 0.0): entry
            for document in documents
            for entry in (document.benchmarks if document else ())
        }
        return _in_commit_order([entries[key] for key in sorted(entries)], repository)

    def latest(self, name: str, wanted: set[Key]) -> list[Benchmark]:
        """The entries of the baseline, and of as few of the newest history files as hold these benchmarks."""
        entries: list[Benchmark] = []
        for key in sorted(self._history_keys(name), reverse=True)[:COMMITS_READ]:
            entries += document.benchmarks if (document := self._store.read(key)) else ()
            if wanted <= {entry.key for entry in entries}:
                break
        return [*entries, *self.entries(name)]

    def _history_keys(self, name: str) -> list[str]:
        return [f"history/{name}/{file}" for file in self._store.names(f"history/{name}") if file.endswith(".json")]

    def _as_of(self, name: str, revision: str, repository: Path) -> Baseline:
        """What the baseline would hold if only that revision and its ancestors had been saved, in their order."""
        keys: dict[str, list[str]] = defaultdict(list)
        for key in self._history_keys(name):
            keys[key.removesuffix(".json").rpartition("_")[0].rpartition("_")[2]].append(key)
        current = _by_commit(self.entries(name))

        def read(commit: str) -> list[Document]:
            saved = Document(kind="baseline", partial=True, benchmarks=tuple(current.get(commit, ())))
            return [*filter(None, map(self._store.read, keys.get(commit, [])[-COMMITS_READ:])), saved]

        ancestry = [commit[:_COMMIT_DIGITS] for commit in git.ancestry(repository, revision)]
        recorded = [commit for commit in ancestry if commit in keys or commit in current][:COMMITS_READ]
        entries = self._replay([read(commit) for commit in recorded])
        uncommitted = [entry for document in read(_UNCOMMITTED) for entry in document.benchmarks]
        skipped = _skipped(name, uncommitted, entries, ancestry)
        if not entries:
            raise GpuperfError(
                f"{name} in {self.where()} has nothing from a clean checkout of {revision} or of a commit before it. "
                f"Record the main branch with --gpuperf-append {name}; in CI, fetch its history too"
                + "".join(f". {warning}" for warning in skipped)
            )
        used = recorded[0]
        behind = git.distance(repository, used, ancestry[0])
        asked = "the merge base" if "..." in revision else revision
        where = f"commit {used[:10]}" + (f", {counted(behind, 'commit')} behind {asked}" if behind else "")
        if older := len({entry.key for entry in entries} - {entry.key for entry in _by_commit(entries)[used]}):
            where += f"; {counted(older, 'benchmark')} from earlier commits"
        return Baseline(Document(kind="baseline", benchmarks=entries), f"{name}@{revision} ({where})", skipped)

    def _replay(self, commits: Sequence[Sequence[Document]]) -> tuple[Benchmark, ...]:
        """From each commit's files, nearest first. What a run of the whole suite lacks was gone by then."""
        wanted: set[Key] = set()
        complete = set()
        for documents in commits:
            wanted |= {entry.key for each in documents for entry in each.benchmarks if entry.target not in complete}
            complete |= {entry.target for each in documents if not each.partial for entry in each.benchmarks}
        saves = (oldest_first(entry for each in documents for entry in each.benchmarks) for documents in commits[::-1])
        return tuple(replayed((entry for save in saves for entry in save if entry.key in wanted), self.change_test))


def _in_commit_order(entries: Sequence[Benchmark], repository: Path) -> list[Benchmark]:
    """Reorder entries that are in order of time. One whose commit the clone lacks keeps its place among its own."""
    places = git.places(repository, (entry.environment.commit or "" for entry in entries))
    known = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.environment.commit in places:
            known[entry.key].append(index)

    def place(entry: Benchmark) -> tuple[int, bool]:
        return places[entry.environment.commit or ""], entry.environment.dirty

    ordered = list(entries)
    for indices in known.values():
        for index, entry in zip(indices, sorted((entries[index] for index in indices), key=place), strict=True):
            ordered[index] = entry
    return ordered


def _with_past_noise(fresh: Sequence[Benchmark], stored: Sequence[Benchmark]) -> list[Benchmark]:
    earlier = by_benchmark(stored)
    return [with_past_noise(entry, nearest(earlier.get(entry.key, ()), entry)) for entry in fresh]


def _skipped(
    name: str, uncommitted: Sequence[Benchmark], used: Sequence[Benchmark], ancestry: Sequence[str]
) -> tuple[str, ...]:
    """A warning if a save that would have been used was made with uncommitted changes."""
    places = {commit: -index for index, commit in enumerate(ancestry)}

    def recency(entry: Benchmark) -> tuple[float, str]:
        return places.get((entry.environment.commit or "")[:_COMMIT_DIGITS], -inf), entry.environment.measured_at

    taken = {entry.key: recency(entry) for entry in sorted(used, key=recency)}
    # A benchmark that the revision lacks may have been deleted, so it counts only if it is newer than all the rest.
    newest = max(taken.values(), default=(-len(ancestry), ""))
    newer = [entry for entry in uncommitted if recency(entry) > taken.get(entry.key, newest)]
    if not newer:
        return ()
    commit = (max(newer, key=recency).environment.commit or "")[:10]
    count = counted(len({entry.key for entry in newer}), "benchmark")
    return (
        f"{name} has newer entries for {count}, from commit {commit}. They were passed over, since they were saved "
        "with uncommitted changes. Save from a clean checkout; `git status` before the save shows what changes it",
    )


def _by_commit(entries: Iterable[Benchmark]) -> dict[str, list[Benchmark]]:
    """What was measured with uncommitted changes belongs to no commit."""
    groups = defaultdict(list)
    for entry in entries:
        commit = None if entry.environment.dirty else entry.environment.commit
        groups[re.sub(r"\W", "", commit or "")[:_COMMIT_DIGITS] or _UNCOMMITTED].append(entry)
    return groups


def _record(write: Writer, name: str, entries: Sequence[Benchmark], partial: bool) -> None:
    """One file for each commit, named by its content so that writers never collide and a repeat adds nothing."""
    for commit, group in _by_commit(entries).items():
        data = format.encode(Document(kind="baseline", partial=partial, benchmarks=tuple(group)))
        when = re.sub(r"\W", "", max(entry.environment.measured_at for entry in group))[:16]
        write(f"history/{name}/{when}_{commit}_{hashlib.sha256(data).hexdigest()[:8]}.json", data)
