"""Baselines and result files: one format, described in docs/reference/baseline-format.md."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.records.document import FORMAT, VERSION, Document
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.units import size
from pytest_gpuperf.store import files, upgrade
from pytest_gpuperf.store.gpu_entries import after_git_merge, slot
from pytest_gpuperf.store.overwriting import check_replaceable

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
    fields["benchmarks"] = tuple(sorted(document.benchmarks, key=slot))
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


def _line(entry: Struct) -> bytes:
    return msgspec.json.encode(msgspec.to_builtins(entry, str_keys=True, order="deterministic"))


def check_result_path(path: Path) -> None:
    """Before measuring: results can be written here, and would replace nothing that the user needs."""
    with system_errors():
        files.check_writable(path)
        check_replaceable(path)


def read(path: Path) -> Document:
    try:
        check_size(path.stat().st_size, str(path))
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise GpuperfError(f"cannot read {path}: {error.strerror}") from None


def check_size(count: int, where: str) -> None:
    if count > MAX_BYTES:
        raise GpuperfError(f"cannot read {where}: it is larger than the limit of {size(MAX_BYTES)}")


def decode(data: bytes, where: str) -> Document:
    try:
        return _decode(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise GpuperfError(f"cannot read {where}: it is not UTF-8 text. Save it as UTF-8") from None
    except GpuperfError as error:
        raise GpuperfError(f"cannot read {where}: {error}") from None


def _decode(text: str) -> Document:
    restore = "Restore it from version control, or move it away and save again"
    try:
        document = _parse(text)
    except RecursionError:
        raise GpuperfError("it is nested far more deeply than any baseline or result file") from None
    except msgspec.ValidationError as error:
        raise GpuperfError(f"it is damaged ({error}). {restore}") from None
    except msgspec.DecodeError as error:
        if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
            raise GpuperfError(
                f"it has a merge conflict at line {text.count(chr(10), 0, conflict.start()) + 1}. Keeping both sides "
                "is right: delete only the lines that start with <<<<<<<, ======= and >>>>>>>"
            ) from None
        raise GpuperfError(f"{_why_not_json(text, str(error))}. {restore}") from None
    if document.kind == "baseline":
        return replace(document, benchmarks=tuple(after_git_merge(document.benchmarks)))
    for (target, name), count in Counter(benchmark.key for benchmark in document.benchmarks).items():
        if count > 1:
            raise GpuperfError(f"it lists {name} {count} times for {target}. Delete all but one of those lines")
    return document


def _parse(text: str) -> Document:
    try:
        version = _version(text)
    except msgspec.DecodeError as error:
        text = _with_commas_mended(text)
        try:
            version = _version(text)
        except msgspec.DecodeError:
            raise error from None
    return upgrade.decode(text, version)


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


def _why_not_json(text: str, error: str) -> str:
    if not text.strip():
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer, which `git lfs pull` replaces with the file"
    if position := re.search(r"\(byte (\d+)\)", error):
        data, at = text.encode(), int(position[1])
        line = data.count(b"\n", 0, at) + 1
        if re.match(rb"NaN|-?Infinity", data[at : at + 9]):
            return f"line {line} holds a NaN or an infinity where a figure should be"
        return f"it is not valid JSON at line {line}"
    return "it is truncated"
