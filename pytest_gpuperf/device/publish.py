"""What a run puts on the notice board: its measurements and its transfers."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import get_args

from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.device import board
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Device
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.snapshot import Direction, Kernel, Transfer

_RECENT_LAUNCHES = 101  # the estimate's cost must not grow with the samples
_LONGEST_NAME = 1000


@contextmanager
def measurement(
    name: str, device: Device, launch: Launch | None, cap_s: float
) -> Iterator[Callable[[str, Sequence[float]], None]]:
    """Yields a function to call between batches, with the phase and its durations so far in nanoseconds."""
    if device.card:
        board.claim(device.card)
    entry = Kernel(
        name=_text(name), device=device.model, card=device.card, pid=os.getpid(), started_at_s=clock.epoch_s()
    )
    if launch:
        entry = replace(entry, kernel=_text(launch.kernel), grid=launch.grid, block=launch.block)
    first_batch_s = None

    def update(phase: str, durations_ns: Sequence[float]) -> None:
        nonlocal first_batch_s
        if notice.due and durations_ns:
            first_batch_s = first_batch_s or clock.epoch_s()  # compiling does not count against the cap
            progress = _share(clock.epoch_s() - first_batch_s, cap_s)
            estimate_s = float(median(durations_ns[-_RECENT_LAUNCHES:])) * 1e-9
            launches = len(durations_ns)
            notice.post(replace(entry, phase=phase, launches=launches, progress=progress, estimate_s=estimate_s))

    with board.posted(entry) as notice:
        yield update


@contextmanager
def transfer(label: str, direction: Direction, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a transfer in `gpuperf monitor` while the block runs. Yields a function that takes each part's bytes.

    It writes to a file, so it belongs around a measurement or in a fixture, and not inside a timed callable.
    """
    if direction not in get_args(Direction):
        raise GpuperfError(f"{direction!r} is not a direction; give one of {', '.join(get_args(Direction))}")
    total = None if total_bytes is None else int(total_bytes)
    entry = Transfer(
        label=_text(label), direction=direction, total_bytes=total, pid=os.getpid(), started_at_s=clock.epoch_s()
    )
    done_bytes = 0

    def moved(count_bytes: int) -> None:
        nonlocal done_bytes
        done_bytes += int(count_bytes)
        if notice.due:
            notice.post(replace(entry, done_bytes=done_bytes, progress=_share(done_bytes, total) if total else None))

    with board.posted(entry) as notice:
        yield moved


def _share(part: float, whole: float) -> float:
    return max(0.0, min(1.0, part / whole)) if whole else 1.0


def _text(name: str) -> str:
    """JSON cannot hold the surrogates that stand for a file name's undecodable bytes."""
    return str(name)[:_LONGEST_NAME].encode(errors="backslashreplace").decode()
