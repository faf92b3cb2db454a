"""Takes a benchmark from its first run to its final verdict, within its test."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_gpuperf import __version__, clock
from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.device import lock
from pytest_gpuperf.gate import comparability
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.measure.protocol import CardBusyError, Reply
from pytest_gpuperf.measure.repeats import Passes
from pytest_gpuperf.records.benchmark import Benchmark, Environment, Origin, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import git

PAUSE_S = 1.5  # lets a card cool a little, and outlasts the window over which NVML averages utilisation
MOST_PAUSES = 8  # in a whole run, so that a lasting disturbance does not cost a pause for every test


class Referee:
    def __init__(
        self,
        config: pytest.Config,
        options: Options,
        gate: Gate,
        passes: Passes | None,
        progress: Progress,
        locks: Path | None,
        choices: Mapping[str, Choices],
    ) -> None:
        """A child has no `passes`: it measures, and leaves the rest to its parent.

        `locks` is this run's folder for devices that are not cards; None in a child that borrows its parent's lock.
        `choices` holds, by benchmark, what the parent wants its autotuners to pick.
        """
        self.choices = choices
        self._locks = locks
        self.passes = passes
        self.progress = progress
        self._config = config
        self._options = options
        self._gate = gate
        self._pauses_left = MOST_PAUSES

    @property
    def judging(self) -> bool:
        return self.passes is not None

    @property
    def inspecting(self) -> bool:
        """A child that borrows the card only adds runs to a benchmark whose footprint its parent has."""
        return self._locks is not None

    @property
    def tracing(self) -> bool:
        return self.judging and self._options.trace is not None

    def target(self, backend: Backend) -> Target:
        return Target(backend.name, backend.device().model, self._options.tag)

    def environment(self, backend: Backend) -> Environment:
        device = backend.device()
        return replace(
            self._shared_environment,
            measured_at=datetime.fromtimestamp(clock.epoch_s(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            card=device.card,
            peak_bytes_per_s=device.peak_bytes_per_s,
            versions=self._shared_environment.versions | device.versions | frameworks.versions(),
        )

    @contextmanager
    def card(self, backend: Backend) -> Iterator[None]:
        """Keep other measurements off the device."""
        if self._locks is None:
            yield
            return
        card = backend.device().card
        path = lock.gpu_lock(card) if card else self._locks / f"{backend.name}.lock"
        try:
            with lock.exclusive(path, lambda: self.progress.tell("gpuperf: waiting for another measurement", False)):
                yield
        finally:
            self.progress.clear()

    def decide(
        self, item: pytest.Item, benchmark: Benchmark, in_place: Callable[[Choices], Run], failures: list[str]
    ) -> Result:
        """Add the other processes' runs, confirm what looks like a regression, and note why the test must fail."""
        if self.passes is None:
            return self.rule(item, benchmark, failures)
        test, file = benchmark.test, item.path
        try:
            for number in range(2, self._options.runs + 1):
                benchmark = _extended(benchmark, "extra", self.passes.extra(number, test, file), partial(in_place, ()))
            result, done = self._gate.judge(benchmark), 0
            while self._gate.wants_confirmation(result, done):
                done += 1
                if not (wanted := self._gate.choices_to_confirm(result)):  # no pause undoes an autotuner's choice
                    self._pause_if_disturbed(result)
                busy = benchmark.runs[-1].origin == "in place"
                reply = (
                    None
                    if busy
                    else self.passes.confirmation(done, test, file, {benchmark.id: wanted} if wanted else {})
                )
                benchmark = _extended(benchmark, "confirmation", reply, partial(in_place, wanted))
                result = self._gate.judge(benchmark)
        except _ChildError as error:
            failures.append(f"{benchmark.id} could not be measured in another process: {error}")
        return self.rule(item, benchmark, failures)

    def rule(self, item: pytest.Item, benchmark: Benchmark, failures: list[str]) -> Result:
        """The verdict on the evidence as it stands."""
        result = self._gate.judge(benchmark)
        if not self.judging:
            return result
        if (verdict := item.ihook.pytest_gpuperf_verdict(item=item, result=result)) not in (None, result.verdict):
            if verdict not in set(Verdict):
                raise GpuperfError(f"pytest_gpuperf_verdict returned {verdict!r}; verdicts are {', '.join(Verdict)}")
            result = self._gate.overrule(result, Verdict(verdict))
        if result.fails:
            name = self._options.baseline
            failures.append(failure_message(result, self._gate.entries.get(benchmark.key), name))
        return result

    def _pause_if_disturbed(self, result: Result) -> None:
        assert result.benchmark
        if (cause := result.set_aside.get(len(result.benchmark.runs) - 1)) and self._pauses_left:
            self._pauses_left -= 1
            self.progress.show(f"gpuperf: pausing for {cause}")
            clock.sleep(PAUSE_S)

    @cached_property
    def _shared_environment(self) -> Environment:
        commit, dirty = git.commit(self._options.repository, self._options.storage.folder)
        given = self._config.hook.pytest_gpuperf_metadata(config=self._config)
        versions = {"pytest-gpuperf": __version__, "numpy": np.__version__}
        return Environment(
            measured_at="",
            commit=commit,
            dirty=dirty,
            versions=versions | {"python": platform.python_version()},
            metadata={str(name): str(value) for facts in given for name, value in facts.items()},
        )


class _ChildError(GpuperfError):
    """Another process gave no run that can stand beside this one's."""


def _extended(benchmark: Benchmark, origin: Origin, reply: Reply | None, in_place: Callable[[], Run]) -> Benchmark:
    """With one more run: the child's, or one made here if there is no child or it could not have the card."""
    try:
        other = reply.benchmark(benchmark.test, benchmark.id) if reply else None
    except CardBusyError:
        other = None
    except GpuperfError as error:
        raise _ChildError(str(error)) from None
    if other is None:
        other, origin = replace(benchmark, runs=(in_place(),)), "in place"
    found = comparability.changes({"device": benchmark.target}, {"device": other.target})
    if found := found + comparability.differences(benchmark, other):
        raise _ChildError(f"it differs from one process to the next: {'; '.join(found)}")
    return replace(benchmark, runs=(*benchmark.runs, replace(other.runs[0], origin=origin)))
