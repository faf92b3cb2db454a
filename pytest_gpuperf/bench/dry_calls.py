"""The callables of a test that has no GPU: which are compiled, which are left to the host, and how the test ends."""

import ast
import inspect
import textwrap
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple, NoReturn

import pytest

from pytest_gpuperf.backends import Backend, Call
from pytest_gpuperf.bench import ids
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, TritonLaunch, ValuesNeeded
from pytest_gpuperf.kernels.frameworks.dry_run.run import DryRun, Recording
from pytest_gpuperf.records.benchmark import Note, Workload
from pytest_gpuperf.records.errors import GpuperfError

NO_KERNEL = "the compile backend checks only kernels, CUDA's and Triton's; auto also times other callables, on the host"
_NO_GPU_NOTE = "gpuperf: this was a dry run with no GPU, where tensors are on the CPU and most of torch.cuda is missing"
_MEASURING = ("kernel", "resources", "binary", "assert_faster", "options")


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
    architecture: str
    workload: Workload
    recording: Recording
    stop: ValuesNeeded | None


class DryCalls:
    def __init__(self, item: pytest.Item, architectures: Callable[[], tuple[str, ...]]) -> None:
        self.checked = False
        """Whether any callable's kernels were compiled."""
        self.notes: list[Note] = []
        """On what the test left unchecked."""
        self._item = item
        self._architectures = architectures
        self._run: DryRun | None = None

    def start(self, backend: Backend) -> None:
        """For the rest of the test, which may call its wrapper before it measures it."""
        if self._run is None and (backend.replaces_gpu or not backend.launches):
            self._run = DryRun(lambda: self._architectures()[0], eager=not backend.launches)
            self._item.addfinalizer(self._run.close)

    def launch_or_compile(
        self, call: Call, name: str, backend: Backend, launch: Callable[[], None], expected: Collection[str]
    ) -> list[Compiled]:
        """Empty if the call was launched, or has been noted as one that cannot be checked.

        `expected` has the architectures for which the baseline has a dry run of it. Those are compared even if the
        call now launches no kernel.
        """
        self.start(backend)
        if (run := self._run) is None:
            launch()
            return []
        failure = None
        if backend.launches and not run.skipped_launches and not (expected and run.load()):
            try:
                if self.launch(launch):
                    return []
            except Exception as error:  # such as `assert x.is_cuda`
                if isinstance(error, GpuperfError) or not (run.started and _involves_triton(error)):
                    raise
                run.forget_answers(failure := error)
        elif not run.load():
            pytest.skip(f"{NO_KERNEL}. {run.obstacle}" if run.obstacle else NO_KERNEL)
        found = [self._compile(run, call, each, each in expected) for each in self._architectures()]
        if compiled := [each for each in found if each.recording.launches or each.architecture in expected]:
            self.checked = True
            self._note_imports()
            return compiled
        if stop := next((each.stop for each in found if each.stop), None):
            _skip(str(stop))
        if failure:
            raise failure
        has_values = not any(each.recording.used_unknown_values for each in found)
        if not (backend.launches and has_values and self.launch(launch)):
            self.leave_out(f"{name} launches no Triton kernel")
        return []

    def launch(self, launch: Callable[[], None]) -> bool:
        """False if it came to a Triton kernel that has no GPU to run on."""
        if self._run is None:
            launch()
            return True
        try:
            with self._run.on_host():
                launch()
        except TritonLaunch as signal:
            self._run.forget_answers(signal)
            return False
        return True

    def stop(self, stop: ValuesNeeded) -> NoReturn:
        """Ends a test whose callable was checked in part, and has returned nothing."""
        self.notes.append(Note("unchecked", f"only the kernels before this were checked: {stop}"))
        _skip(str(stop))

    def leave_out(self, reason: str) -> None:
        """The test goes on, since a later callable may have kernels."""
        if not (self._run and self._run.started):
            pytest.skip(NO_KERNEL)
        self.notes.append(Note("unchecked", f"{reason}, so it was not checked"))

    @contextmanager
    def ending(self, measured: Callable[[], bool]) -> Iterator[None]:
        """Around the test's body."""
        try:
            yield
        except ValuesNeeded as stop:
            if not self.checked:
                _skip(NO_KERNEL if self.notes and not measured() else str(stop))
            if lines := ", ".join(map(str, _lines_not_reached(self._item, stop))):
                text = f"what {self._item.path.name} measures on line {lines} was not reached: {stop}"
                self.notes.append(Note("unchecked", text))
            raise CompiledOnly from None
        if self.notes and not measured():
            _skip(NO_KERNEL)

    def _note_imports(self) -> None:
        for place, architecture in list(Gpu.asked_at_import.items())[:1]:
            text = (
                f"{place} asked about the GPU as it was imported, so it takes every architecture for {architecture}. "
                "Give each --gpuperf-arch a run of its own"
            )
            if len(self._architectures()) > 1 and Note("unchecked", text) not in self.notes:
                self.notes.append(Note("unchecked", text))

    def _compile(self, run: DryRun, call: Call, architecture: str, expected: bool) -> Compiled:
        from triton.errors import TritonError

        recording, workload = Recording(), Workload()
        try:
            with run.targeting(architecture):
                call.prepare()
                workload = ids.workload(self._item, call)
                with run.recording(recording):
                    call()
        except ValuesNeeded as stop:
            return Compiled(architecture, workload, recording, stop)
        except TritonError as error:
            cause = f"\n{error.__cause__}" if isinstance(error.__cause__, TritonError) else ""
            raise GpuperfError(f"Triton refuses a kernel for {architecture}: {error}{cause}") from None
        except Exception as error:
            if expected or recording.launches or isinstance(error, GpuperfError) or _involves_triton(error):
                error.add_note(_NO_GPU_NOTE)
                raise
            pytest.skip(f"{NO_KERNEL}. This one reached no Triton kernel, and raised {error!r}")
        return Compiled(architecture, workload, recording, None)


def _skip(reason: str) -> NoReturn:
    raise pytest.skip.Exception(reason, _use_item_location=True) from None


def _involves_triton(error: BaseException) -> bool:
    """Whether it came through a module that uses Triton, and so may be the failure of a wrapper."""
    return any(
        str(value.__name__ if type(value) is ModuleType else type(value).__module__).partition(".")[0] == "triton"
        for frame, _ in traceback.walk_tb(error.__traceback__)
        for value in list(frame.f_globals.values())
    )


def _lines_not_reached(item: pytest.Item, stop: BaseException) -> list[int]:
    """Those of the test's own function that would still have measured something."""
    code = getattr(inspect.unwrap(getattr(item, "function", print)), "__code__", None)
    lines = [line for frame, line in traceback.walk_tb(stop.__traceback__) if frame.f_code is code]
    if code is None or not lines:
        return []
    source, first = inspect.getsourcelines(code)
    tree = ast.increment_lineno(ast.parse("if True:\n" + textwrap.indent("".join(source), " ")), first - 2)
    loops = [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.For | ast.While) and node.lineno <= lines[0] <= (node.end_lineno or 0)
    ]
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and _measures(node.func))
    return sorted({node.lineno for node in calls if node.lineno > min([lines[0], *loops])})


def _measures(function: ast.expr) -> bool:
    if isinstance(function, ast.Attribute) and function.attr in _MEASURING:
        function = function.value
    return isinstance(function, ast.Name) and function.id == "gpu_bench"
