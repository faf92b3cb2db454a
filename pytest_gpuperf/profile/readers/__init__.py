"""Reads profiles. A format is one module here, and one line in `formats`."""

import os
from collections.abc import Callable
from pathlib import Path

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers.formats import read
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.profile.view import View, view_of
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.store.inputs import reading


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
