"""Reads a file that a user names: ours or another tool's, gzipped or not, told apart by content."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.document import FORMAT, Document
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import ASV, GOOGLE_BENCHMARK, NVBENCH, PYTEST_BENCHMARK
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.store import format
from pytest_gpuperf.store.importers import asv, google_benchmark, nvbench, pytest_benchmark
from pytest_gpuperf.store.json_repair import repaired
from pytest_gpuperf.store.unpacking import unpacked

_OURS = re.compile(rb'"format"\s*:\s*"%s"' % FORMAT.encode())
_THEIRS = re.compile(rb'"(?:machine_info|devices|context|benchmarks|commit_hash|machine|param_names)"\s*:')
_LAST_WORD = re.compile(r"[-+.\w]*\s*")  # what is left of a number or a literal in a file that is cut short
# Each tool's reader, and the keys at the top of its files.
_READERS = {
    PYTEST_BENCHMARK: (pytest_benchmark.read, {"benchmarks", "machine_info"}),
    NVBENCH: (nvbench.read, {"benchmarks", "devices"}),
    GOOGLE_BENCHMARK: (google_benchmark.read, {"benchmarks", "context"}),
    ASV: (asv.read, {"results", "commit_hash"}),
}


def read(path: Path) -> Document:
    try:
        data = b"".join(unpacked(path, format.MAX_BYTES))
        if _THEIRS.search(data) and not _OURS.search(data):
            return _read(data, path)
    except OSError as error:
        raise GpuperfError(f"cannot read {path}: {error.strerror}") from None
    except GpuperfError as error:
        raise GpuperfError(f"cannot read {path}: {error}") from None
    return format.decode(data, str(path))


def _read(data: bytes, path: Path) -> Document:
    tree = _parse(data)
    tool = _recognise(tree, path)
    try:
        return _document(_READERS[tool][0](tree, path))
    except msgspec.ValidationError as error:
        raise GpuperfError(f"it is not laid out as {tool} writes it ({error})") from None
    except UnicodeEncodeError:
        raise GpuperfError("a name in it is not valid Unicode") from None


def _parse(data: bytes) -> Any:
    """With the standard library's parser, since most of these tools write a bare NaN."""
    try:
        text = data.decode("utf-8-sig")
        with suppress(json.JSONDecodeError):
            return json.loads(text)
        return json.loads(repaired(text.encode())[0])
    except UnicodeDecodeError:
        raise GpuperfError("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise GpuperfError("it is nested far more deeply than any result file") from None
    except json.JSONDecodeError as error:
        if _LAST_WORD.fullmatch(error.doc, error.pos) or error.msg.startswith("Unterminated"):
            raise GpuperfError("it is truncated. If the tool crashed or was stopped, run it again") from None
        raise GpuperfError(f"it is not valid JSON at line {error.lineno}") from None
    except ValueError:
        raise GpuperfError("it holds a number with thousands of digits") from None


def _recognise(tree: Any, path: Path) -> str:
    keys = tree.keys() if isinstance(tree, dict) else set()
    if tool := next((tool for tool, (_, wanted) in _READERS.items() if wanted <= keys), None):
        return tool
    if path.name in ("benchmarks.json", "machine.json") and "version" in keys:
        raise GpuperfError("it only describes asv's results. Name a file such as MACHINE/COMMIT-ENVIRONMENT.json")
    tools = ", ".join(_READERS)
    raise GpuperfError(f"it is JSON, but not a pytest-gpuperf baseline or result file, nor one of {tools}")


def _document(entries: Iterable[Benchmark | Result]) -> Document:
    """A `Result` is an entry that has no time. A name may repeat: the later ones are numbered."""
    uses: Counter[tuple[Target, str]] = Counter()
    found: list[Benchmark | Result] = []
    for entry in entries:
        entry = cleaned(entry, (entry,) if isinstance(entry, Benchmark) else ())
        name, target = entry.id, entry.target
        while uses[target, entry.id]:
            uses[target, name] += 1
            entry = replace(entry, id=f"{name} #{uses[target, name]}")
        uses[target, entry.id] += 1
        found.append(entry)
    return Document(
        kind="results",
        benchmarks=tuple(entry for entry in found if isinstance(entry, Benchmark)),
        verdicts=tuple(entry for entry in found if isinstance(entry, Result)),
        failed_tests={entry.id: why for entry in found if isinstance(entry, Result) and (why := _failure(entry))},
    )


def _failure(entry: Result) -> str | None:
    reason = entry.judgements[0].reason or ""
    return reason if reason.startswith("failed") else None
