"""Repeated whole-suite passes for the command line, joined into benchmarks of several runs."""

import math
import os
import re
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuperf import clock
from pytest_gpuperf.gate.confirm import merge_runs
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import VERSION, Reply, Request
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.records.units import counted

_PROGRESS_INTERVAL_S = 5.0
_NOT_INSTALLED = re.compile(r"No module named '?pytest(_gpuperf)?\b")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Removed on Ctrl-C too, and when a CI system cancels the job."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpuperf-", ignore_cleanup_errors=True) as folder:
            yield Path(folder).resolve()
    finally:
        signal.signal(signal.SIGTERM, before)


@dataclass
class _TestProgress:
    """Names the test that a child is in: the first that it is seen in, and then another every few seconds."""

    shown: str | None = None
    shown_at: float = -math.inf

    def __call__(self, done: int, test: str | None) -> None:
        if test and test != self.shown and clock.now_s() - self.shown_at >= _PROGRESS_INTERVAL_S:
            self.shown, self.shown_at = test, clock.now_s()
            name = test if test.isprintable() else ascii(test)
            print(f"  {counted(done, 'test')} done, now {name}", file=sys.stderr, flush=True)


@dataclass
class SuiteRuns:
    name: str
    cwd: Path
    args: tuple[str, ...]
    scratch: Path
    python: str = sys.executable
    variables: Mapping[str, str] = field(default_factory=dict)
    installed_first: bool = False
    """What the interpreter has installed wins over the starting folder, which `python -m pytest` puts first."""
    replies: list[Reply] = field(default_factory=list)

    def measure(self, planned: int) -> None:
        print(f"{self.name}: process {len(self.replies) + 1} of {planned}", file=sys.stderr, flush=True)
        launcher = Launcher(
            args=("--gpuperf", *self.args),
            cwd=self.cwd,
            environment={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **self.variables},
            python=self.python,
            cwd_on_path=not self.installed_first,
            has_cache="no:cacheprovider" not in " ".join([*self.args, os.environ.get("PYTEST_ADDOPTS", "")]),
        )
        request = Request(
            version=VERSION,
            parent_holds_lock=False,
            list_libraries=not self.replies,
            fallback_import_path=str(self.cwd) if self.installed_first else None,
        )
        reply = launcher.run(request, Path(tempfile.mkdtemp(dir=self.scratch)), _TestProgress())
        if reply.ending is None and _NOT_INSTALLED.search(reply.log):
            raise GpuperfError(f"{self.python} does not have pytest-gpuperf; install it there")
        if reply.ending is None or not reply.benchmarks():
            what = "measured no benchmark" if reply.ending else "did not run to its end"
            raise GpuperfError(f"pytest {what} on {self.name}:\n{reply.log_tail}")
        self.replies.append(reply)

    def benchmarks(self) -> list[Benchmark]:
        """Those that every process measured alike, in a test that did not fail."""
        return [each for each in self._merged() if isinstance(each, Benchmark)]

    def absences(self) -> tuple[Absence, ...]:
        return tuple(each for reply in self.replies for outcome in reply.outcomes.values() for each in outcome.absences)

    def problems(self) -> list[str]:
        failures = {
            f"{outcome.test} failed on {self.name}: {outcome.message.partition(chr(10))[0]}"
            for reply in self.replies
            for outcome in reply.outcomes.values()
            if outcome.status == "failed"
        }
        return sorted(failures) + [each for each in self._merged() if isinstance(each, str)]

    def unmeasured(self, tests: Collection[str]) -> list[str]:
        """Why it has no benchmark of each of these tests that it ran."""
        measured = {benchmark.test for benchmark in self.benchmarks()}
        reasons = {
            outcome.test: f"{outcome.test} {outcome.status} on {self.name}: {outcome.message.partition(chr(10))[0]}"
            for reply in self.replies
            for outcome in reply.outcomes.values()
            if outcome.status in ("failed", "skipped") and outcome.test in tests and outcome.test not in measured
        }
        return sorted(reasons.values())

    def _merged(self) -> Iterator[Benchmark | str]:
        """Each benchmark of a test that did not fail, or what is wrong with it."""
        by_key = defaultdict(list)
        for reply in self.replies:
            for benchmark in reply.benchmarks():
                by_key[benchmark.key].append(benchmark)
        for first, *others in by_key.values():
            if any(benchmark.test_failed for benchmark in (first, *others)):
                continue
            try:
                if len(others) + 1 != len(self.replies):
                    raise GpuperfError(
                        f"it was measured {counted(len(others) + 1, 'time')} in {len(self.replies)} processes"
                    )
                yield merge_runs(first, others, "extra")
            except GpuperfError as flaw:
                yield f"{first.id} on {self.name}: {flaw}"
