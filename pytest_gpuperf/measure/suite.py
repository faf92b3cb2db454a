"""A suite as the `gpuperf` command measures it: its first process selects the benchmarks."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf import __version__
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import Request
from pytest_gpuperf.measure.selection import CollectedTests
from pytest_gpuperf.measure.series import Series, Share
from pytest_gpuperf.process import Interrupts
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError

_PRINT_VERSION = "import pytest, pytest_gpuperf; print(pytest_gpuperf.__version__)"


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    tell: Callable[[str, bool], None]


@contextmanager
def workspace(tell: Callable[[str, bool], None]) -> Iterator[Workspace]:
    """Its folder is removed on Ctrl-C too, and when a CI system cancels the job."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as folder:
            yield Workspace(Path(folder).resolve(), tell)
    finally:
        signal.signal(signal.SIGTERM, before)


class Suite:
    def __init__(
        self,
        name: str,
        cwd: Path,
        args: tuple[str, ...],
        space: Workspace,
        variables: Mapping[str, str] | None = None,
        python: str | None = None,
    ) -> None:
        """What another `python` has installed wins over the starting folder, which `python -m pytest` puts first."""
        self.name = name
        own = ["--gpuperf"]
        if "no:cacheprovider" not in " ".join([*args, os.environ.get("PYTEST_ADDOPTS", "")]):
            own.append(f"--override-ini=cache_dir={tempfile.mkdtemp(dir=space.scratch)}")
        self._launcher = Launcher(
            args=(*own, *args),
            cwd=cwd,
            environment={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **(variables or {})},
            interrupts=Interrupts(),
            python=(python, "-P") if python else (sys.executable,),
        )
        request = Request(list_libraries=True, fallback_import_path=str(cwd) if python else None)
        self.series = Series([Share(self._launcher)], request, space.scratch, space.tell)

    @property
    def collected(self) -> CollectedTests:
        ready = self.series.replies[0].ready
        assert ready
        return ready.collected

    def measure(self, number: int, planned: int) -> None:
        """Make one more run. After Ctrl-C the series keeps what it has, and this raises `KeyboardInterrupt`."""
        series, label = self.series, f"{self.name}, run {number}"
        if number > 1:  # the first shows whether anything is timed, and so needs another
            label += f" of {planned}"
        with self._launcher.interrupts:
            if number == 1:
                self._check_version()
                series.first_run(label)
            else:
                series.another_run(label)
        if series.interrupted:
            raise KeyboardInterrupt
        if series.replies[0].ready is None or not series.outcomes:
            raise GpuperfError(f"pytest measured no benchmark on {self.name}:\n{series.replies[0].log_tail}")

    def benchmarks(self) -> list[Benchmark]:
        """Those whose tests did not fail in any process."""
        return [benchmark for benchmark in self.series.document().benchmarks if not benchmark.test_failed]

    def problems(self) -> list[str]:
        run = self.series.document()
        return [*(f"{test} failed on {self.name}: {why}" for test, why in run.failed_tests.items()), *run.errors]

    def _check_version(self) -> None:
        launcher = self._launcher
        command = [*launcher.python, "-c", _PRINT_VERSION]
        done = subprocess.run(command, cwd=launcher.cwd, env=launcher.environment, capture_output=True, text=True)
        version = "none" if done.returncode else done.stdout.strip().rpartition("\n")[2]
        if version != __version__ and not launcher.interrupts.count:
            raise GpuperfError(
                f"this is pytest-gpuperf {__version__}, and {self.name} has {version}. "
                "Install the same version in both environments"
            )
