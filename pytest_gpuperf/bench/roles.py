"""What a pytest process is: a plain run, the main process, an xdist worker or a child. `role` chooses once."""

import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pytest

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.child import ChildHooks
from pytest_gpuperf.bench.finish import WORKER_ERROR, RunFinisher
from pytest_gpuperf.bench.gating import GatingProcess
from pytest_gpuperf.bench.measuring import MeasuringProcess, PlainRun
from pytest_gpuperf.bench.shares import shares
from pytest_gpuperf.bench.workers import WorkerDeviceAssigner
from pytest_gpuperf.measure.protocol import for_version_1
from pytest_gpuperf.measure.repeats import MeasureHere
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files

_ROLE = pytest.StashKey[PlainRun]()


def role(config: pytest.Config) -> PlainRun:
    if _ROLE not in config.stash:
        config.stash[_ROLE] = _choose(config)
    return config.stash[_ROLE]


def _choose(config: pytest.Config) -> PlainRun:
    if not flags.measuring(config):
        return PlainRun(config)
    if config.getoption("gpuperf_profile"):
        raise pytest.UsageError("gpuperf: --gpuperf-profile times nothing, so it cannot go with measuring or saving")
    if child := config.pluginmanager.get_plugin(flags.CHILD_PLUGIN):
        return ChildProcess(config, child)
    return XdistWorker(config) if hasattr(config, "workerinput") else MainProcess(config)


class ChildProcess(MeasuringProcess):
    """Measures what its parent asks for. It has no baseline and no gate."""

    def __init__(self, config: pytest.Config, hooks: ChildHooks) -> None:
        super().__init__(config, hooks.folder, Progress(wanted=False), hooks.request.own_processes)
        self._hooks = hooks
        self.inspects = not hooks.request.parent_holds_lock  # such a parent has the footprint already

    def device_lock(self, backend: Backend) -> AbstractContextManager[None]:
        return nullcontext() if self._hooks.request.parent_holds_lock else super().device_lock(backend)

    def choices(self, benchmark_id: str) -> Choices:
        return self._hooks.request.choices.get(benchmark_id, ())

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        return super().judge(item, for_version_1(benchmark) if self._hooks.request.version == 1 else benchmark, None)

    def _prepare(self, session: pytest.Session) -> None:
        self._hooks.select(session, self._collection.items, self.options.project)
        super()._prepare(session)


class MainProcess(GatingProcess):
    """Also gathers every result, its own or its workers', and finishes the run."""

    def __init__(self, config: pytest.Config) -> None:
        scratch = Path(tempfile.mkdtemp(prefix="gpuperf-"))
        config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
        super().__init__(config, scratch, live=True)
        config.pluginmanager.register(RunFinisher(self, scratch))
        config.pluginmanager.register(WorkerDeviceAssigner(config, str(scratch)))


class XdistWorker(GatingProcess):
    def __init__(self, config: pytest.Config) -> None:
        self._input = config.workerinput  # type: ignore[attr-defined]
        super().__init__(config, Path(self._input["gpuperf_scratch"]), False, self._input["gpuperf_siblings"])

    def _share(self, first: pytest.Item) -> list[pytest.Item]:
        items = first.session.items
        numbers = shares([item.nodeid for item in items], self._input["workercount"], self._input["gpuperf_dist"])
        start = items.index(first)
        return [item for item, number in zip(items[start:], numbers[start:], strict=True) if number == numbers[start]]

    def _refuse(self, session: pytest.Session, reason: str) -> None:
        """A worker cannot end the run. It runs nothing, and the main process reports its error once."""
        files.write_atomically(self._scratch / WORKER_ERROR, reason.encode())
        session.items.clear()

    def _write_line(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)  # xdist discards a worker's standard output
