"""Chooses the reader by a file's content. Each is imported when needed, as starting up is much of a load's time."""

import re

from msgspec import Raw

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers import kineto
from pytest_gpuperf.profile.readers.kineto_stream import Document, Trace
from pytest_gpuperf.profile.readers.source import HEAD_BYTES, SAVED_SIGNATURE, Source
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.inputs import check_kind, decode_json

READS = (
    "The explorer reads PyTorch traces, Nsight Systems SQLite, Nsight Compute CSV, Proton hatchet files, "
    "and pytest-gpuperf's own traces, results and baselines"
)
_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{\]]|$))')
_TELLING_KEY = re.compile(rb'"(ph|frame|children)"\s*:')  # of a trace event, or of a node of Proton's
_REPORTS = {  # their signatures are not published, so their names count too
    b"NVIDIA Tegra Profiler Report": (".nsys-rep", ".qdrep"),
    b"NVR\0": (".ncu-rep",),
}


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
    check_kind(head)
    if _JSON.match(head) and not is_csv:
        return _read_json(source)
    if b"\0" in head and not is_csv:
        raise GpuperfError(f"it is a binary file of an unknown kind. {READS}")
    from pytest_gpuperf.profile.readers import ncu

    if profile := ncu.read(source):
        return profile
    raise GpuperfError(f"it is text, but neither JSON nor a table with Nsight Compute's ID and Kernel Name. {READS}")


def _read_json(source: Source) -> Profile:
    is_list = source.head.lstrip().startswith(b"[")
    first_key = _TELLING_KEY.search(source.head)
    if is_list and not (first_key and first_key[1] == b"ph"):
        if not (items := decode_json(source.data(), list[Raw])):
            raise GpuperfError("it is an empty JSON list, with no events")
        if first_key:
            from pytest_gpuperf.profile.readers import proton

            return proton.read(source, items)
    elif (trace := Trace(source.pieces, is_list)).has_events:
        return kineto.read(source, trace)
    elif decode_json(trace.opening, Document).format == "pytest-gpuperf":
        from pytest_gpuperf.profile.readers import results

        return results.read(source, trace.opening)
    raise GpuperfError(f"it is JSON, but not a profile. {READS}")
