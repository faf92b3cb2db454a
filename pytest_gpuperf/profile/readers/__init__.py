"""Reads profiles, choosing the reader by a file's content. Each reader is imported when needed, to start quickly."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Raw

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers import kineto
from pytest_gpuperf.profile.readers.kineto_stream import Document, Trace
from pytest_gpuperf.profile.readers.source import HEAD_BYTES, SAVED_SIGNATURE, Source
from pytest_gpuperf.profile.view import View, view_of
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.store.inputs import check_kind, decode_json, reading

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


def load(*paths: str | os.PathLike[str], progress: Callable[[str, float], None] | None = None) -> View:
    """Reads the files as layers of one profile. `progress` is told each file's name and the fraction that is read."""
    if not paths:
        raise GpuperfError("there is no profile to read. Name at least one file")
    profiles = [_load(Path(path), progress or (lambda label, fraction: None)) for path in paths]
    if len(profiles) == 1:
        return view_of(profiles[0])
    from pytest_gpuperf.profile.joining import join

    return view_of(join(profiles))


def _load(path: Path, progress: Callable[[str, float], None]) -> Profile:
    with reading(path):
        try:
            source = Source(path, lambda fraction: progress(path.name, fraction))
            profile = read(source)
        except OverflowError:
            raise GpuperfError("it is damaged: one of its figures is larger than any that a profiler writes") from None
        except MemoryError:
            raise GpuperfError("it does not fit in this machine's memory. Profile fewer steps") from None
        except GpuperfError as error:
            raise GpuperfError("\n".join(map(printable, str(error).split("\n")))) from None
    source.advance(1)
    return profile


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

    if profile := ncu.read(source, source.data().decode(errors="replace")):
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
