"""Baselines and result files: one format, described in docs/reference/baseline-format.md."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Code
from pytest_gpuperf.records.result import FORMAT, VERSION, Document, Result, StoredKernel
from pytest_gpuperf.store import upgrade
from pytest_gpuperf.store.gpu_entries import after_git_merge, slot
from pytest_gpuperf.store.inputs import check_kind, check_size, explaining_json, reading

MAX_BYTES = 1 << 30  # 200,000 baseline entries, or 150 million launches


class _Header(Struct):
    format: object = None
    version: object = None


def results_document(results: Iterable[Result], partial: bool = False) -> Document:
    ordered = sorted(results, key=lambda result: (result.target, result.id))
    return Document(
        kind="results",
        partial=partial,
        benchmarks=tuple(result.benchmark for result in ordered if result.benchmark),
        verdicts=tuple(replace(result, benchmark=None) for result in ordered),
    )


def encode(document: Document) -> bytes:
    """One entry to a line, in a fixed order, so that a diff or a merge touches only the benchmarks that changed.

    Git takes edits of adjacent lines for a conflict, hence the blank lines. A comma leads its line, so that adding an
    entry edits no other, unless it becomes the first.
    """
    fields = msgspec.structs.asdict(document)
    entries = sorted(document.benchmarks, key=slot)
    fields["benchmarks"] = tuple(_with_kernels(entry, {}) for entry in entries)
    fields["kernels"] = tuple(
        StoredKernel(name, entry.id, entry.target, code)
        for entry in entries
        if entry.footprint.binary
        for name, code in sorted(entry.footprint.code.items())
    )
    lines = []
    for name, value in fields.items():
        if not value and name != "benchmarks" and (name, document.kind) != ("failed_tests", "results"):
            continue
        if isinstance(value, tuple):
            text = b"[\n" + b"\n\n,".join(_line(entry) for entry in value) + b"\n]"
        else:
            text = msgspec.json.encode(value)
        lines.append(b'"%s": %s' % (name.encode(), text))
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


def _with_kernels(entry: Benchmark, code: dict[str, Code]) -> Benchmark:
    return replace(entry, footprint=replace(entry.footprint, code=code)) if entry.footprint.binary else entry


def _line(entry: Struct) -> bytes:
    return msgspec.json.encode(msgspec.to_builtins(entry, str_keys=True, order="deterministic"))


def read(path: Path) -> Document:
    with reading(path):
        check_size(path.stat().st_size, MAX_BYTES)
        return parse(path.read_bytes())


def decode(data: bytes, where: str) -> Document:
    with reading(where):
        return parse(data)


def parse(data: bytes) -> Document:
    """Return the document that a file holds. Errors give only the cause, for `reading` to name the file."""
    check_size(len(data), MAX_BYTES)
    check_kind(data)
    text = data.decode("utf-8-sig")
    if conflict := re.search(r"\n<{7} ", f"\n{text}"):
        raise GpuperfError(
            f"it has a merge conflict at line {text.count(chr(10), 0, conflict.start()) + 1}. Keeping both sides "
            "is right: delete only the lines that start with <<<<<<<, ======= and >>>>>>>"
        )
    with explaining_json(data.removeprefix(codecs.BOM_UTF8), FORMAT):
        try:
            version = _version(text)
        except msgspec.DecodeError as error:
            text = _with_commas_mended(text)
            try:
                version = _version(text)
            except msgspec.DecodeError:
                raise error from None
        document = upgrade.decode(text, version)
    kernels: dict[Key, dict[str, Code]] = defaultdict(dict)
    for kernel in document.kernels:
        kernels[kernel.target, kernel.benchmark][kernel.name] = kernel.code
    entries = tuple(_with_kernels(entry, kernels[entry.key]) for entry in document.benchmarks)
    document = replace(document, benchmarks=entries, kernels=())
    if document.kind == "baseline":
        return replace(document, benchmarks=tuple(after_git_merge(document.benchmarks)))
    for (target, name), count in Counter(benchmark.key for benchmark in document.benchmarks).items():
        if count > 1:
            raise GpuperfError(f"it lists {name} {count} times for {target}. Delete all but one of those lines")
    return document


def _with_commas_mended(text: str) -> str:
    """A merge that keeps the lines of both sides can leave a comma too many or too few between two of them."""
    lines = [bare for line in text.split("\n") if (bare := line.strip(", \r"))]
    commas = (
        "" if line.endswith(("[", "{")) or following in ("]", "}") else "," for line, following in pairwise(lines)
    )
    return "".join(line + comma for line, comma in zip(lines, chain(commas, [""]), strict=False))


def _version(text: str) -> int:
    header = msgspec.json.decode(text, type=_Header | list[msgspec.Raw] | str | float | bool | None)
    if (
        not isinstance(header, _Header)
        or header.format != FORMAT
        or not isinstance(header.version, int)
        or header.version < 1
    ):
        raise GpuperfError("it is JSON, but not a pytest-gpuperf baseline or result file")
    if header.version > VERSION:
        raise GpuperfError(
            f"a newer pytest-gpuperf wrote it in format {header.version}, and this one reads up to {VERSION}. "
            "Upgrade pytest-gpuperf"
        )
    return header.version


def schema() -> dict[str, Any]:
    """Return the format as a JSON Schema, which `make schema` writes to docs/baseline.schema.json."""
    found = msgspec.json.schema(Document)
    document = found["$defs"]["Document"]
    document["properties"] |= {"format": {"const": FORMAT}, "version": {"enum": list(range(1, VERSION + 1))}}
    document["required"] = ["format", "version", *document["required"]]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}
