"""Starts a pytest child and waits for it."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pytest_gpuperf import clock
from pytest_gpuperf.measure.protocol import LOG, OUTCOMES, REQUEST, REQUEST_VARIABLE, Reply, Request, latest_test
from pytest_gpuperf.process import SupervisedProcess
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store import files

DEFAULT_TIMEOUT_S = 600.0
_POLL_S = 0.25
_PLUGIN = "pytest_gpuperf.bench.child"  # named, since a conftest.py would load ours too late to switch options off
# They would make the child an xdist worker, or trace it for coverage.
_NOT_INHERITED = (
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_TESTRUNUID",
    "PYTEST_CURRENT_TEST",
    "COV_CORE_",
    "COVERAGE_PROCESS",
)

Tick = Callable[[int, str | None], None]
"""Told, while a child runs, how many tests it has finished, and the latest that it began."""


@dataclass(frozen=True, kw_only=True)
class Launcher:
    args: tuple[str, ...]
    cwd: Path
    environment: Mapping[str, str]
    python: str = sys.executable
    cwd_on_path: bool = False
    """As under `python -m pytest`."""
    has_cache: bool = True
    timeout_s: float = DEFAULT_TIMEOUT_S
    """How long the child may go without finishing a test."""

    def run(self, request: Request, folder: Path, tick: Tick = lambda done, test: None) -> Reply:
        """`folder` is the child's alone."""
        with files.writing(folder / REQUEST):
            (folder / REQUEST).write_bytes(msgspec.json.encode(request))
            (folder / OUTCOMES).touch()
        environment = {name: value for name, value in self.environment.items() if not name.startswith(_NOT_INHERITED)}
        environment[REQUEST_VARIABLE] = str(folder / REQUEST)
        with (folder / LOG).open("ab") as log:
            try:
                child = SupervisedProcess(self._command(folder), cwd=self.cwd, env=environment, stdout=log, stderr=log)
            except OSError as error:
                raise GpuperfError(f"cannot start {self.python}: {error.strerror}") from None
            with child:
                if not self._wait(child, folder, tick):
                    log.write(f"\nstopped after {units.duration(self.timeout_s)} in one test (child timeout)".encode())
                elif child.returncode < 0:
                    log.write(f"\nkilled by signal {-child.returncode}".encode())
        return Reply.read(folder)

    def _command(self, folder: Path) -> list[str]:
        own = [f"--basetemp={folder / 'tmp'}", "--color=no"]
        own += [f"--override-ini=cache_dir={folder / 'cache'}"] if self.has_cache else []
        split = self.args.index("--") if "--" in self.args else len(self.args)
        python = [self.python] if self.cwd_on_path else [self.python, "-P"]
        return [*python, "-m", "pytest", "-p", _PLUGIN, *self.args[:split], *own, *self.args[split:]]

    def _wait(self, child: SupervisedProcess, folder: Path, tick: Tick) -> bool:
        done, test, deadline = 0, None, clock.now_s() + self.timeout_s
        with (folder / OUTCOMES).open("rb") as written:
            while clock.now_s() < deadline:
                tick(done, test)
                try:
                    child.wait(_POLL_S)
                except subprocess.TimeoutExpired:
                    before, done, test = (done, test), done + written.read().count(b"\n"), latest_test(folder)
                    if (done, test) != before:
                        deadline = clock.now_s() + self.timeout_s
                else:
                    return True
        return False
