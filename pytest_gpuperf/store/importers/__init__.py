"""Reads a file that a user names: ours or another tool's, gzipped or not, told apart by content."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import ASV, GOOGLE_BENCHMARK, NVBENCH, PYTEST_BENCHMARK
from pytest_gpuperf.records.result import FORMAT, Document, Result
from pytest_gpuperf.store import format
from pytest_gpuperf.store.importers import asv, google_benchmark, nvbench, pytest_benchmark
from pytest_gpuperf.store.inputs import check_kind, explaining_json, reading, unpacked
from pytest_gpuperf.store.json_repair import repaired

_OURS = re.compile(rb'"format"\s*:\s*"%s"' % FORMAT.encode())
_THEIRS = re.compile(rb'"(?:machine_info|devices|context|benchmarks|commit_hash|machine|param_names)"\s*:')
_MOST_DIGITS = 300  # a float holds no more
# Each tool's reader, and the keys at the top of its files.
_READERS = {
    PYTEST_BENCHMARK: (pytest_benchmark.read, {"benchmarks", "machine_info"}),
    NVBENCH: (nvbench.read, {"benchmarks", "devices"}),
    GOOGLE_BENCHMARK: (google_benchmark.read, {"benchmarks", "context"}),
    ASV: (asv.read, {"results", "commit_hash"}),
}


def read(path: Path) -> Document:
    with reading(path):
        data = b"".join(unpacked(path, format.MAX_BYTES))
        check_kind(data)
        if _OURS.search(data) or not _THEIRS.search(data):
            return format.parse(data)
        with explaining_json(data, "its tool"):
            tree = _parse(data.decode("utf-8-sig"))
        tool = _recognise(tree, path)
        try:
            with explaining_json(data, tool):
                return _document(_READERS[tool][0](tree, path))
        except UnicodeEncodeError:
            raise GpuperfError("a name in it is not valid Unicode") from None


def _parse(text: str) -> Any:
    """Use the standard library's parser, since most of these tools write a bare NaN."""
    with suppress(json.JSONDecodeError):
        return json.loads(text, parse_int=_integer)
    return json.loads(repaired(text.encode())[0], parse_int=_integer)


def _integer(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise GpuperfError("it holds a number with hundreds of digits")
    return int(digits)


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
    verdicts = tuple(entry for entry in found if isinstance(entry, Result))
    return Document(
        kind="results",
        benchmarks=tuple(entry for entry in found if isinstance(entry, Benchmark)),
        verdicts=verdicts,
        failed_tests={each.id: why.reason or "" for each in verdicts if (why := each.judgements[0]).kind == "failed"},
    )
