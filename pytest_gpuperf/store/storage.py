"""Named baselines, each with its history."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store import format, git
from pytest_gpuperf.store.downsample import downsampled
from pytest_gpuperf.store.filesystems import FsspecStore, LocalStore, Writer
from pytest_gpuperf.store.past_noise import with_past_noise

COMMITS_READ = 20  # how many recorded commits back an entry is looked for, when the nearest lacks it
_COMMIT_DIGITS = 12


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]*", text)) and len(text.encode()) <= 200 and not text.endswith((".json", ".py"))


def check_name(name: str) -> str:
    if not is_name(name):
        raise GpuperfError(
            f"{name!r} is not a baseline name: use up to 200 letters, digits and . _ - +, starting with a letter or "
            "digit, and not a file's name. The storage option chooses the folder"
        )
    return name


def check_reference(reference: str) -> str:
    """A name, or NAME@REVISION."""
    check_name(reference.partition("@")[0])
    return reference


def open_storage(given: str | None, base: Path, default: Path) -> "Storage":
    """From a setting that is absent, a URL, or a path that starts in `base`."""
    scheme, rest = found.groups() if (found := re.fullmatch(r"([a-z][\w+:]+?):(/.*)", given or "")) else ("", "")
    if not scheme:
        return Storage(base / Path(given).expanduser() if given else default)
    if not rest.startswith("//"):
        raise GpuperfError(f"the storage {scheme}:{rest} lacks a slash: a URL starts with {scheme}://")
    if scheme == "memory":
        raise GpuperfError("a memory:// storage is gone when the process ends; give a folder or a lasting URL")
    if scheme != "file":
        return Storage(default, given)
    return Storage(base / unquote(re.sub(r"^//(localhost(?=/))?", "", rest)))


@dataclass(frozen=True)
class Storage:
    folder: Path
    """With a `url` it holds no baselines, only what stays on this machine."""
    url: str | None = None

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

    def load(self, name: str) -> format.Document | None:
        """None only if it is certainly absent: a storage that cannot be read is an error."""
        return self._store.read(f"{check_name(name)}.json")

    def require(self, reference: str, repository: Path = Path()) -> format.Document:
        """A baseline by its name, or as NAME@REVISION what was recorded for that revision of the repository."""
        name, at, revision = reference.partition("@")
        if at:
            return self._as_of(check_name(name), revision, repository)
        if document := self.load(name):
            return document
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

    def update(self, name: str, add: Iterable[Benchmark] = (), remove: Collection[tuple[Target, str]] = ()) -> None:
        """Replace or remove some entries and keep the rest, also those that another process saves meanwhile."""
        fresh = {entry.key: downsampled(entry) for entry in add if not entry.test_failed}
        with self._store.locked(check_name(name)) as write:
            stored = self.load(name)
            entries = {entry.key: entry for entry in (stored.benchmarks if stored else ())}
            fresh = {key: with_past_noise(entry, entries.get(key)) for key, entry in fresh.items()}
            outgoing = [entry for key, entry in entries.items() if key in remove or fresh.get(key, entry) != entry]
            _record(write, name, outgoing, partial=True)  # first, so that a crash in between loses nothing
            kept = tuple(entry for key, entry in (entries | fresh).items() if key not in remove)
            write(f"{name}.json", format.encode(format.Document(kind="baseline", benchmarks=kept)))

    def append(self, name: str, entries: Iterable[Benchmark], partial: bool) -> None:
        """Add to the history, and leave the baseline as it is. `partial` says that the suite has more than these."""
        fresh = [downsampled(entry) for entry in entries if not entry.test_failed]
        with self._store.locked(check_name(name)) as write:
            latest = self._latest(name, {entry.key for entry in fresh})
            _record(write, name, [with_past_noise(entry, latest.get(entry.key)) for entry in fresh], partial)

    def history(self, name: str) -> list[Benchmark]:
        """Every entry that was ever saved or appended under the name, the current ones too, oldest first."""
        documents = [*map(self._store.read, self._history_keys(check_name(name))), self.load(name)]
        entries = {
            (entry.environment.measured_at, entry.key, entry.runs[0].summary.median_s if entry.runs else 0.0): entry
            for document in documents
            for entry in (document.benchmarks if document else ())
        }
        return [entries[key] for key in sorted(entries)]

    def _latest(self, name: str, wanted: set[tuple[Target, str]]) -> dict[tuple[Target, str], Benchmark]:
        """The newest entry of each benchmark, from the baseline and as few of the newest history files as hold them."""
        entries: list[Benchmark] = []
        for key in sorted(self._history_keys(name), reverse=True)[:COMMITS_READ]:
            entries += document.benchmarks if (document := self._store.read(key)) else ()
            if wanted <= {entry.key for entry in entries}:
                break
        entries += stored.benchmarks if (stored := self.load(name)) else ()
        return {entry.key: entry for entry in sorted(entries, key=lambda entry: entry.environment.measured_at)}

    def _history_keys(self, name: str) -> list[str]:
        return [f"history/{name}/{file}" for file in self._store.names(f"history/{name}") if file.endswith(".json")]

    def _as_of(self, name: str, revision: str, repository: Path) -> format.Document:
        """For each benchmark, its entry from the revision or from the nearest ancestor that has one."""
        keys: dict[str, list[str]] = defaultdict(list)
        for key in self._history_keys(name):
            keys[key.removesuffix(".json").rpartition("_")[0][-_COMMIT_DIGITS:]].append(key)
        current = _by_commit(stored.benchmarks if (stored := self.load(name)) else ())
        commits = (commit[:_COMMIT_DIGITS] for commit in git.ancestry(repository, revision))
        found: dict[tuple[Target, str], Benchmark] = {}
        complete: set[Target] = set()
        for commit in [commit for commit in commits if commit in keys or commit in current][:COMMITS_READ]:
            documents = list(filter(None, map(self._store.read, keys.get(commit, ()))))
            entries = [*current.get(commit, ()), *(entry for document in documents for entry in document.benchmarks)]
            for entry in sorted(entries, key=lambda entry: entry.environment.measured_at, reverse=True):
                if entry.target not in complete:
                    found.setdefault(entry.key, entry)
            complete |= {
                entry.target for document in documents if not document.partial for entry in document.benchmarks
            }
        if not found:
            raise GpuperfError(
                f"{name} in {self.where()} has nothing from a clean checkout of {revision} or of a commit before it. "
                f"Record the main branch with --gpuperf-append {name}; in CI, fetch its history too"
            )
        return format.Document(kind="baseline", benchmarks=tuple(found.values()))


def _by_commit(entries: Iterable[Benchmark]) -> dict[str, list[Benchmark]]:
    """What was measured with uncommitted changes belongs to no commit."""
    groups = defaultdict(list)
    for entry in entries:
        commit = None if entry.environment.dirty else entry.environment.commit
        groups[re.sub(r"\W", "", commit or "")[:_COMMIT_DIGITS] or "uncommitted"].append(entry)
    return groups


def _record(write: Writer, name: str, entries: Sequence[Benchmark], partial: bool) -> None:
    """One file for each commit, named by its content so that writers never collide and a repeat adds nothing."""
    for commit, group in _by_commit(entries).items():
        data = format.encode(format.Document(kind="baseline", partial=partial, benchmarks=tuple(group)))
        when = re.sub(r"\W", "", max(entry.environment.measured_at for entry in group))[:16]
        write(f"history/{name}/{when}_{commit}_{hashlib.sha256(data).hexdigest()[:8]}.json", data)
