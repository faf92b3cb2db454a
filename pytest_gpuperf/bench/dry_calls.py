"""The callables of a test that has no GPU: which are compiled, which are left to the host, and how the test ends."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pytest

from pytest_gpuperf.backends import Backend, Call
from pytest_gpuperf.bench import ids
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.kernels.frameworks import steps
from pytest_gpuperf.kernels.frameworks.dry_run.cupy_driver import CUDA
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import DeadEnd, Gpu, ValuesNeeded
from pytest_gpuperf.kernels.frameworks.dry_run.run import DryRun, Recording
from pytest_gpuperf.records.benchmark import Note, Workload
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Footprint

NO_WORK = "the compile backend checks only CuPy's, PyTorch's and Triton's work; auto times other callables on the host"
_NO_GPU_NOTE = "gpuperf: this was a dry run with no GPU, where tensors are on the CPU and most of torch.cuda is missing"
_NUMPY_ONLY = "`gpu_bench.xp` is NumPy here, and its arrays become CuPy's only as the call's own arguments"
_NEED_A_GPU = ("cupy_backends.", "cupy.cuda.cufft.", "torch.cuda.", "numba.cuda.", "cuda.")


class CompiledOnly(BaseException):
    """Ends a test whose kernel was checked and not launched: what follows would assert on output that is not there."""

    def __str__(self) -> str:
        return "the kernel was compiled and not launched; measure in the test itself, not in a fixture"


class CompiledMeasurement(Measurement):
    def __init__(self) -> None:
        super().__init__(None)

    def _figures(self) -> NoReturn:
        raise ValuesNeeded("a timing")


class Compiled(NamedTuple):
    workload: Workload
    footprint: Footprint
    stop: DeadEnd | None


class DryCalls:
    def __init__(self, item: pytest.Item, architecture: Callable[[], str], measuring: bool) -> None:
        """Only a process that is `measuring` shows its GPU to every module, and so can blame the user's code."""
        self.architecture = architecture
        self.checked = False
        """Whether any callable's work was recorded."""
        self.lent_xp = False
        """Whether the test has taken `gpu_bench.xp`, so that its NumPy arrays stand for CuPy's."""
        self.notes: list[Note] = []
        """On what the test left unchecked."""
        self._item = item
        self._measuring = measuring
        self._run: DryRun | None = None

    def start(self, backend: Backend) -> None:
        """For the rest of the test, which may call its wrapper before it measures it."""
        if self._run is None and (backend.replaces_gpu or not backend.launches):
            self._run = DryRun(lambda: Gpu(self.architecture()), eager=not backend.launches)
            self._item.addfinalizer(self._run.close)

    def compile(self, call: Call, backend: Backend, launch: Callable[[], None], expected: bool) -> Compiled | None:
        """Make a dry run of the call, or `launch` it where the backend can. `expected` says that the baseline has one.

        With no GPU, `auto` times what the host can run, and keeps a dry run only if that reaches a Triton kernel.
        """
        self.start(backend)
        run, first, again = self._run, Recording(), Recording()
        has_triton = run is not None and run.load_triton()
        if run is None or (backend.launches and (not has_triton or (not expected and self._suits_host(run, call)))):
            self.launch(launch)
            return None
        if run.obstacle:
            _skip(run.obstacle)
        if self.lent_xp and CUDA.installed and "cupy" in sys.modules:
            call.convert = lambda args: tuple(map(_on_gpu, args))
            call.kwargs = {name: _on_gpu(value) for name, value in call.kwargs.items()}
        workload, stop = Workload(), None
        with run.on_gpu():
            for recording in (first, again):
                try:
                    call.prepare()
                    workload = ids.workload(self._item, call) if recording is first else workload
                    run.call(call, recording, warm=recording is again)
                except DeadEnd as end:
                    stop = end
                except Exception as error:
                    if first.launches or expected or not backend.launches:  # or else the host will tell
                        stop = self._dead_end(error, reached_kernel=bool(first.launches))
                if backend.launches and not (first.launches or expected):
                    break
            if again.uses_dynamo and not stop:
                run.trace_graphs(call, (first, again))
        footprint = first.footprint(again, stop)
        if first.launches or expected or ((footprint.steps or again.log.has_views) and not backend.launches):
            self.checked = True
            return Compiled(workload, footprint, stop)
        if stop:
            _skip(str(stop))
        if backend.launches and not first.used_unknown_values:
            self.launch(launch)
        return None

    def _suits_host(self, run: DryRun, call: Call) -> bool:
        """Try the call on the host, unless an earlier launch was skipped and so may have left its inputs unknown."""
        if run.skipped_launches:
            return False
        try:
            with run.on_host():
                call.prepare()
                call()
        except Exception:  # such as `assert x.is_cuda`. If the dry run reaches no kernel either, it is raised again
            return False
        return True

    def reaches_kernel(self, call: Call, backend: Backend) -> bool:
        """Say whether a backend that launches would make a dry run of the call."""
        return self.compile(call, backend, lambda: None, expected=False) is not None

    def launch(self, launch: Callable[[], None]) -> None:
        if self._run is None:
            launch()
            return
        with self._run.on_host():
            launch()

    def stop(self, stop: DeadEnd) -> NoReturn:
        """End a test whose callable was checked in part, and has returned nothing."""
        self.notes.append(Note("unchecked", f"only its work before this was checked: {stop}"))
        _skip(str(stop))

    @contextmanager
    def ending(self, measured: Callable[[], bool]) -> Iterator[None]:
        """Around the test's body."""
        try:
            yield
        except DeadEnd as stop:
            if not self.checked:
                _skip(NO_WORK if self.notes and not measured() else str(stop))
            raise CompiledOnly from None
        if self.notes and not measured():
            _skip(NO_WORK)

    def _dead_end(self, error: Exception, reached_kernel: bool) -> DeadEnd:
        """Return where the call needs a GPU, if that is what the error means. Any other is raised."""
        if (errors := sys.modules.get("triton.errors")) and isinstance(error, errors.TritonError):
            cause = f"\n{error.__cause__}" if isinstance(error.__cause__, errors.TritonError) else ""
            raise GpuperfError(f"Triton refuses a kernel for {self.architecture()}: {error}{cause}") from None
        frames = list(traceback.walk_tb(error.__traceback__))
        at = next((each for each in reversed(frames) if not steps.is_library(each[0])), None)
        module, summary = f"{frames[-1][0].f_globals.get('__name__')}.", f"{type(error).__name__}: {error}"
        if module.startswith(_NEED_A_GPU) or (isinstance(error, ImportError) and module.startswith("cupy")):
            return DeadEnd(f"needs a GPU ({summary.splitlines()[0]})", at)
        if isinstance(error, TypeError) and self.lent_xp and module.startswith("cupy."):
            return DeadEnd(f"may mix NumPy with CuPy ({summary}). {_NUMPY_ONLY}", at)
        if not (self._measuring or reached_kernel or isinstance(error, GpuperfError)):
            return DeadEnd(f"raised {summary}. Under --gpuperf, more of the code finds a GPU", at)
        error.add_note(_NO_GPU_NOTE)
        raise error


def _on_gpu(value: Any) -> Any:
    return sys.modules["cupy"].asarray(value) if isinstance(value, np.ndarray) else value


def _skip(reason: str) -> NoReturn:
    raise pytest.skip.Exception(reason, _use_item_location=True) from None
