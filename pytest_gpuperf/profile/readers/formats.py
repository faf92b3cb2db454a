"""Chooses the reader by a file's content. Each is imported when needed, as starting up is much of a load's time."""

import codecs
import re
from typing import Any

from msgspec import Raw

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers import jsontext, kineto
from pytest_gpuperf.profile.readers.source import HEAD_BYTES, SAVED_SIGNATURE, Source
from pytest_gpuperf.records.errors import GpuperfError

READS = (
    "The explorer reads PyTorch traces, Nsight Systems SQLite, Nsight Compute CSV, Proton hatchet files, "
    "and pytest-gpuperf's own traces, results and baselines"
)
_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{\]]|$))')
_REPORTS = {  # their signatures are not published, so their names count too
    b"NVIDIA Tegra Profiler Report": (".nsys-rep", ".qdrep"),
    b"NVR\0": (".ncu-rep",),
}
_OTHER_KINDS = {
    b"version https://git-lfs": "it is a Git LFS pointer, which `git lfs pull` replaces with the file",
    codecs.BOM_UTF16_LE: "it is UTF-16 text. Save it as UTF-8",
    codecs.BOM_UTF16_BE: "it is UTF-16 text. Save it as UTF-8",
    b"PK\x03\x04": "it is a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "it is packed with zstd. Unpack it first",
    b"\xfd7zXZ": "it is packed with xz. Unpack it first",
    b"BZh": "it is packed with bzip2. Unpack it first",
    b"\x1f\x8b": "it is gzipped twice. Unpack it first",
}


class _Document(kineto.Header, kw_only=True, rename="camel"):
    trace_events: list[Raw] | None = None
    format: Any = None


def read(source: Source) -> Profile:
    head = source.head
    if not head.strip() and len(head) < HEAD_BYTES // 2:
        raise GpuperfError("it is empty")
    if head.startswith(b"SQLite format 3\0"):
        from pytest_gpuperf.profile.readers import nsys

        return nsys.read(source)
    if head.startswith(SAVED_SIGNATURE):
        from pytest_gpuperf.profile import saved

        return saved.decode(source.data())
    is_csv = b'"ID","Process ID",' in head
    for start, suffixes in _REPORTS.items():
        if head.startswith(start) or (source.path.suffix in suffixes and not (_JSON.match(head) or is_csv)):
            from pytest_gpuperf.profile.readers import binary_reports

            return binary_reports.read_ncu(source) if ".ncu-rep" in suffixes else binary_reports.read_nsys(source)
    for start, cause in _OTHER_KINDS.items():
        if head.startswith(start):
            raise GpuperfError(cause)
    if _JSON.match(head) and not is_csv:
        return _read_json(source)
    if b"\0" in head and not is_csv:
        raise GpuperfError(f"it is a binary file of an unknown kind. {READS}")
    from pytest_gpuperf.profile.readers import ncu

    if profile := ncu.read(source):
        return profile
    raise GpuperfError(f"it is text, but neither JSON nor a table with Nsight Compute's ID and Kernel Name. {READS}")


def _read_json(source: Source) -> Profile:
    data = source.data()
    if source.head.lstrip().startswith(b"["):
        items: list[Raw] = jsontext.decode(data, list[Raw])
        first = jsontext.decode(bytes(items[0]), Any) if items else None
        if isinstance(first, dict) and "frame" in first:
            from pytest_gpuperf.profile.readers import proton

            return proton.read(source, items)
        if isinstance(first, dict) and "ph" in first:
            del data
            return kineto.read(source, kineto.Header(), items)
        if not items:
            raise GpuperfError("it is an empty JSON list, with no events")
    else:
        document: _Document = jsontext.decode(data, _Document)
        if document.trace_events is not None:
            del data
            return kineto.read(source, document, document.trace_events)
        if document.format == "pytest-gpuperf":
            from pytest_gpuperf.profile.readers import results

            return results.read(source, data)
    raise GpuperfError(f"it is JSON, but not a profile. {READS}")
