"""Snapshots and stress reports as JSON."""

import json
import re
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from pytest_gpuperf.monitor.snapshot import Snapshot
from pytest_gpuperf.monitor.stress.records import StressReport


def as_json(value: object) -> str:
    """In ASCII, so that a name cannot steer the terminal that it is printed on."""
    return json.dumps(msgspec.to_builtins(value), indent=2)


def export(snapshot: Snapshot, report: StressReport | None, folder: Path) -> Path:
    """Into a new file that only this user can read, since it holds command lines."""
    contents = as_json(msgspec.to_builtins(snapshot) | ({"stress": report} if report else {}))
    stem = f"gpuperf-monitor-{re.sub('[-:]', '', snapshot.taken_at)}"
    names = (f"{stem}-{number}.json" if number > 1 else f"{stem}.json" for number in count(1))
    while True:
        path = folder / next(names)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
            path.write_text(f"{contents}\n", encoding="ascii")
            return path
