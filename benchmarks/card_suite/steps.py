"""Runs commands one after another, each within its own time limit and all within one deadline."""

import gzip
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuperf.store import files

PASSED, FAILED, SKIPPED, OUT_OF_TIME = "passed", "failed", "skipped", "out of time"
GRACE_S = 7  # after an interrupt: for the measuring process to end, and then for pytest to write what it has
# Kills its own process group when its input closes. That also happens if we are killed, which no handler could see.
_GUARD = ("sh", "-c", "read _; kill -s KILL 0")


def exited_with_zero(status: int) -> list[str]:
    return [f"it exited with {status}"] if status else []


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    command: tuple[str, ...]
    cwd: Path
    limit_s: float
    environment: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[int], list[str]] = exited_with_zero
    """From the exit status to what is wrong."""
    needs: Path | None = None
    """What an earlier step should have made."""
    samples: Path | None = None
    """A result file that it writes, which is then compressed."""
    optional: bool = False
    """It is left out, with no complaint, unless its whole limit is left."""


@dataclass(frozen=True)
class ExitInfo:
    name: str
    status: str
    elapsed_s: float = 0.0
    problems: tuple[str, ...] = ()


def run(steps: Iterable[Step], folder: Path, environment: Mapping[str, str], deadline_s: float) -> Iterator[ExitInfo]:
    """`deadline_s` is on the monotonic clock. A step's output goes to NAME.log in `folder` as it is printed."""
    for step in steps:
        left_s = deadline_s - time.monotonic()
        if step.optional and left_s < step.limit_s:
            continue
        if left_s <= 0:
            yield ExitInfo(step.name, SKIPPED, problems=("no time was left",))
        elif step.needs and not step.needs.exists():
            yield ExitInfo(step.name, SKIPPED, problems=(f"no earlier step made {step.needs.name}",))
        else:
            yield _run(step, folder / f"{step.name}.log", environment, min(step.limit_s, left_s))


def _run(step: Step, log: Path, environment: Mapping[str, str], limit_s: float) -> ExitInfo:
    started_s = time.monotonic()
    with _started(step, log, environment) as process:
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            status = None
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_S)
    problems = [f"it was stopped after {limit_s:.0f} s"] if status is None else step.check(status)
    if step.samples and step.samples.exists():
        files.write_atomically(Path(f"{step.samples}.gz"), gzip.compress(step.samples.read_bytes(), compresslevel=6))
        step.samples.unlink()
    verdict = OUT_OF_TIME if status is None else FAILED if problems else PASSED
    return ExitInfo(step.name, verdict, time.monotonic() - started_s, tuple(problems))


@contextmanager
def _started(step: Step, log: Path, environment: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """On leaving, the process is dead, and so are those that it started."""
    with log.open("wb") as output, subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard:
        process = subprocess.Popen(
            step.command,
            cwd=step.cwd,
            env={**environment, **step.environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=guard.pid,
        )
        try:
            yield process
        finally:
            guard.communicate()
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck in the driver does not die
                process.wait(GRACE_S)
