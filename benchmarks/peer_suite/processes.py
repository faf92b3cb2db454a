"""Starts the fresh processes, and gives the card to one at a time."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from peer_suite import readings
from peer_suite.plan import JOB_VARIABLE, Job, on_standin
from peer_suite.readings import GateRun, Machine, Reading
from peer_suite.worker import NOT_INSTALLED

ROOT = Path(__file__).resolve().parents[2]
# Those that need only CuPy. Importing torch would add seconds to each of some seventy processes.
EXAMPLES = ("test_callables.py", "test_matmul.py", "test_reduction.py", "test_saxpy.py", "test_transpose.py")
_NOT_INHERITED = ("PYTEST_", "GITHUB_", "COV_CORE_", "COVERAGE_")


def make_project(folder: Path, examples: tuple[str, ...]) -> None:
    """A project of its own, so that neither this repository's settings nor its baselines play a part."""
    tests, gate = Path(__file__).with_name("project"), folder / "gate"
    gate.mkdir(parents=True)
    (folder / "pytest.ini").write_text("[pytest]\naddopts = -p no:cacheprovider\n", encoding="utf-8")
    for name in ("test_gpuperf.py", "test_pytest_benchmark.py"):
        shutil.copy(tests / name, folder)
    for path in (tests / "test_more_work.py", *(ROOT / "examples" / name for name in examples)):
        shutil.copy(path, gate)
    if on_standin():
        shutil.copy(tests / "standin_conftest.py", gate / "conftest.py")


@dataclass(frozen=True)
class ExitInfo:
    records: list[Reading | GateRun | Machine]
    log: str
    problem: str | None
    lasting: bool = False
    """Another try would end the same way, or cost as much time."""


class Worker:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._log = Path(job.folder, "log")
        self._log.parent.mkdir()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        environment.pop("CI", None)
        paths = (str(ROOT / "benchmarks"), str(ROOT), environment.get("PYTHONPATH"))
        environment |= {
            JOB_VARIABLE: msgspec.json.encode(job).decode(),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONFAULTHANDLER": "1",
            "OPENBLAS_NUM_THREADS": "1",  # its threads spin for a while after the import, and after each product
        }
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", "peer_suite.worker"],
                cwd=job.project,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def run(self, timeout_s: float) -> ExitInfo:
        try:
            self._process.communicate(b"go\n", timeout=timeout_s)
            status = self._process.returncode
        except subprocess.TimeoutExpired:
            status = None
        finally:
            self.end()
        records, log = readings.read(self.job.folder), self._log.read_text(encoding="utf-8", errors="replace")
        log_tail = log.strip().rpartition("\n")[2][:200]
        if status is None:
            return ExitInfo(records, log, f"was stopped after {timeout_s:.0f} s", lasting=True)
        if status == NOT_INSTALLED:
            return ExitInfo(records, log, f"cannot be imported ({log_tail})", lasting=True)
        if status or not records:
            return ExitInfo(records, log, f"ended with status {status} ({log_tail})")
        return ExitInfo(records, log, None)

    def end(self) -> None:
        """With the children that the plugin started, which would otherwise keep the card."""
        if self._process.poll() is None:
            with suppress(psutil.Error):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
