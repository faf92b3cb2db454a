"""What a measuring process lends to the test that it is running."""

import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_gpuperf import __version__, clock
from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.child import Child
from pytest_gpuperf.bench.context import Context
from pytest_gpuperf.device import lock
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.measure.protocol import Status
from pytest_gpuperf.ranks import group, rendezvous
from pytest_gpuperf.ranks.group import lock_every_gpu
from pytest_gpuperf.records.benchmark import Benchmark, Environment
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.store import git

_DETAIL_INTERVAL_S = 0.25


class Timekeeper:
    def __init__(self, context: Context, child: Child) -> None:
        self.request = child.request
        self._context, self._child = context, child
        self._tests: list[str] = []
        self._told_at_s = 0.0

    def begin(self, test: str) -> None:
        self._tests.append(test)
        self.tell("")

    @property
    def times(self) -> bool:
        """Whether the running test is to be timed, and not merely called."""
        return self._tests[-1] not in self.request.untimed

    @property
    def due(self) -> bool:
        """Whether it is time to tell of progress again."""
        return clock.now_s() - self._told_at_s >= _DETAIL_INTERVAL_S

    def tell(self, detail: str, waiting: bool = False) -> None:
        self._told_at_s = clock.now_s()
        self._child.send(Status(self._tests[-1], detail, waiting))

    @contextmanager
    def device_lock(self, backend: Backend) -> Iterator[None]:
        """Keep other measurements off the device."""

        def waiting() -> None:
            self.tell("waiting for another measurement", waiting=True)

        with ExitStack() as stack:
            if card := backend.device().card:
                path, ranks = lock.gpu_lock(card), group.current()
                stack.enter_context(
                    lock_every_gpu(ranks, path, waiting) if ranks.size > 1 else lock.exclusive(path, waiting)
                )
                self.tell("")
            yield

    def environment(self, backend: Backend) -> Environment:
        device, shared, before = backend.device(), self._shared_environment, self._tests[:-1]
        versions = shared.versions | device.versions | frameworks.versions()
        place = self._context.config.stash.get(flags.PLACE, None)
        if place and backend.name == "cuda":
            versions |= rendezvous.versions()
        return replace(
            shared,
            measured_at=datetime.fromtimestamp(clock.epoch_s(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            card=device.card,
            peak_bytes_per_s=device.peak_bytes_per_s,
            versions=versions,
            tests_before=len(before),
            previous_test=before[-1] if before else None,
            ranks=rendezvous.describe(place) if place else None,
        )

    def judged(self, benchmark: Benchmark) -> Callable[[], Result]:
        """What this one run makes of the benchmark, for the test to read. It fails nothing, and is made on demand."""
        decide, ranks = cache(lambda: self._gate.decide(benchmark)), group.current()
        if ranks.size == 1:
            return decide
        # Only rank 0 has the baseline, and a test may read the verdict on one rank alone.
        result = msgspec.convert(ranks.first("a verdict", replace(decide(), benchmark=None)), Result)
        return lambda: result

    def compiled_entries(self, name: str) -> list[Benchmark]:
        """Return what the baseline has for this benchmark from the compile backend, for each architecture."""
        tag = self._context.options.tag
        return [entry for entry in self._entries if entry.id == name and not entry.runs and entry.target.tag == tag]

    @cached_property
    def _entries(self) -> list[Benchmark]:
        file = self.request.baseline
        return msgspec.json.decode(Path(file).read_bytes(), type=list[Benchmark]) if file else []

    @cached_property
    def _gate(self) -> Gate:
        return Gate(self._entries, frozenset())

    @cached_property
    def _shared_environment(self) -> Environment:
        options, config = self._context.options, self._context.config
        commit, dirty = git.commit(options.repository, options.storage.folder)
        given = config.hook.pytest_gpuperf_metadata(config=config)
        return Environment(
            measured_at="",
            commit=commit,
            dirty=dirty,
            versions={"pytest-gpuperf": __version__, "numpy": np.__version__, "python": platform.python_version()},
            metadata={str(name): str(value) for facts in given for name, value in facts.items()},
        )
