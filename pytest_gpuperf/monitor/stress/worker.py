"""One process of the stress test. It starts on a byte from standard input."""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import msgspec

from pytest_gpuperf.device import lock, status_files
from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.monitor.stress.records import Rate, State, WorkerSpec
from pytest_gpuperf.records.errors import GpuperfError

if TYPE_CHECKING:
    from pytest_gpuperf.monitor.stress.loads import LoadStream

RATE_WINDOW_S = 0.05  # many rates in a short test, and few enough in a long one
GRACE_S = 2.0  # past its duration it ends itself, in case its parent is suspended
PASS_BYTES = 256 << 30  # some seconds on the fastest link, so that a transfer's progress can be followed
_HASHED_BYTES = 1 << 20


def main(spec: WorkerSpec) -> NoReturn:
    with _reporting_failure(), ExitStack() as stack:
        jobs = _gpu_jobs(spec, spec.uuid, stack) if spec.uuid else [_hash]
        _send(State("ready"))
        os.read(0, 1)
        for job in jobs:
            threading.Thread(target=_reporting_failure()(job), args=(time.monotonic(),), daemon=True).start()
        time.sleep(spec.duration_s + GRACE_S)
        os._exit(0)


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _send(State("failed", str(error) if isinstance(error, GpuperfError) else f"{type(error).__name__}: {error}"))
        os._exit(1)


def _send(message: State | Rate) -> None:
    try:
        os.write(1, msgspec.json.encode(message) + b"\n")
    except OSError:
        os._exit(0)


class _Meter:
    def __init__(self, load: str, started_at_s: float) -> None:
        self._load, self._started_at_s = load, started_at_s
        self._amount, self._busy_s, self._sent_at_s = 0, 0.0, started_at_s

    def add(self, amount: int, busy_s: float) -> None:
        self._amount += amount
        self._busy_s += busy_s
        if (now_s := time.monotonic()) - self._sent_at_s >= RATE_WINDOW_S and self._busy_s > 0:
            _send(Rate(self._load, now_s - self._started_at_s, self._amount / self._busy_s))
            self._amount, self._busy_s, self._sent_at_s = 0, 0.0, now_s


def _hash(started_at_s: float) -> None:
    """Timed by the wall clock, so that time lost to a neighbour or a quota counts."""
    meter, block, last_s = _Meter("cpu", started_at_s), bytes(_HASHED_BYTES), time.perf_counter()
    while True:
        hashlib.sha512(block)
        before_s, last_s = last_s, time.perf_counter()
        meter.add(_HASHED_BYTES, last_s - before_s)


def _gpu_jobs(spec: WorkerSpec, uuid: str, stack: ExitStack) -> list[Callable[[float], None]]:
    try:
        from pytest_gpuperf.monitor.stress import loads
    except ImportError as error:
        raise GpuperfError(f"loading a GPU needs the cuda12 or cuda13 extra of pytest-gpuperf ({error})") from None
    if (ordinal := loads.find_ordinal(uuid)) is None:
        _send(State("hidden"))
        os._exit(0)

    def refuse() -> NoReturn:
        raise GpuperfError("a benchmark or another stress test is using it")

    with suppress(OSError):
        for entry in status_files.read():
            if isinstance(entry, status_files.Claim) and entry.card in spec.neighbours:
                raise GpuperfError(f"a benchmark is using it (process {entry.pid})")
    stack.enter_context(lock.exclusive(lock.gpu_lock(gpu_id(uuid)), refuse))
    return [partial(_drive, stream, spec.device) for stream in loads.load_streams(ordinal, spec.loads)]


def _drive(stream: "LoadStream", device: str, started_at_s: float) -> None:
    meters = [_Meter(step.load, started_at_s) for step in stream.steps]

    def turn() -> None:
        for meter, step, busy_s in zip(meters, stream.steps, stream.turn(), strict=True):
            meter.add(step.amount, busy_s)

    first = stream.steps[0]
    while True:
        if first.direction is None:
            turn()
            continue
        with status_files.transfer(f"stress, {device}", first.direction, PASS_BYTES) as moved:
            for _ in range(PASS_BYTES // first.amount):
                turn()
                moved(first.amount)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=WorkerSpec))
