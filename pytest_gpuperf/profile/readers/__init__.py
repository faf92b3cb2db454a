"""Reads profiles. A format is one module here, and one line in `formats`."""

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers.formats import read
from pytest_gpuperf.profile.readers.source import Progress, Source
from pytest_gpuperf.records.errors import GpuperfError

__all__ = ["Progress", "load"]

PathName = str | os.PathLike[str]


def load(paths: PathName | Iterable[PathName], progress: Progress | None = None) -> Profile:
    """The files as layers of one profile. `progress` is told each file's name, and the fraction of it that is read."""
    files = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not files:
        raise GpuperfError("there is no profile to read. Name at least one file")
    profiles = [_load(path, progress or (lambda label, fraction: None)) for path in files]
    if len(profiles) == 1:
        return profiles[0]
    from pytest_gpuperf.profile.joining import join

    return join(profiles)


def _load(path: Path, progress: Progress) -> Profile:
    try:
        source = Source(path, lambda fraction: progress(path.name, fraction))
        profile = read(source)
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text. Save it as UTF-8"
    except RecursionError:
        cause = "its nesting is over the limit, and far deeper than any profile's"
    except OverflowError:
        cause = "it is damaged: one of its figures is larger than any that a profiler writes"
    except MemoryError:
        cause = "it does not fit in this machine's memory. Profile fewer steps"
    except GpuperfError as error:
        cause = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
    else:
        source.advance(1)
        return profile
    raise GpuperfError(f"cannot read {path}: {cause}")
