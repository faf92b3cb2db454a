"""Repeated whole-suite passes for the command line, joined into benchmarks of several runs."""

import os
import re
import signal
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.gate import comparability
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.protocol import Reply, Request
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted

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
class Series:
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
        request = Request(borrows_card=False, last_resort=str(self.cwd) if self.installed_first else None)
        reply = launcher.run(request, Path(tempfile.mkdtemp(dir=self.scratch)))
        if reply.ending is None and _NOT_INSTALLED.search(reply.log):
            raise GpuperfError(f"{self.python} does not have pytest-gpuperf; install it there")
        if reply.ending is None or not reply.benchmarks():
            what = "measured no benchmark" if reply.ending else "did not run to its end"
            raise GpuperfError(f"pytest {what} on {self.name}:\n{reply.last_words}")
        self.replies.append(reply)

    def benchmarks(self) -> list[Benchmark]:
        """Those that every pass measured alike, in a test that did not fail."""
        return [
            replace(found[0], runs=(*found[0].runs, *(replace(run, origin="extra") for run in _runs(found[1:]))))
            for found in self._by_key().values()
            if not self._flaw(found)
        ]

    def problems(self) -> list[str]:
        failures = {
            f"{outcome.test} failed on {self.name}: {outcome.message.partition(chr(10))[0]}"
            for reply in self.replies
            for outcome in reply.outcomes.values()
            if outcome.status == "failed"
        }
        flawed = (found for found in self._by_key().values() if not any(each.test_failed for each in found))
        return sorted(failures) + [
            f"{found[0].id} {flaw} on {self.name}" for found in flawed if (flaw := self._flaw(found))
        ]

    def _by_key(self) -> dict[tuple[Target, str], list[Benchmark]]:
        found = defaultdict(list)
        for reply in self.replies:
            for benchmark in reply.benchmarks():
                found[benchmark.key].append(benchmark)
        return found

    def _flaw(self, found: list[Benchmark]) -> str | None:
        if any(benchmark.test_failed for benchmark in found):
            return "failed"
        if len(found) != len(self.replies):
            return f"was measured {counted(len(found), 'time')} in {len(self.replies)} processes"
        differences = [text for other in found[1:] for text in comparability.differences(found[0], other)]
        return f"differs from one process to the next ({differences[0]})" if differences else None


def _runs(benchmarks: list[Benchmark]) -> list[Run]:
    """A kernel that was only compiled has none."""
    return [run for benchmark in benchmarks for run in benchmark.runs]
