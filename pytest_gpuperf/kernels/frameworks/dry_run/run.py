"""The dry run of one test, or of pytest's imports. It imports no framework before the tests have."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module, util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from msgspec.structs import replace

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels.code import names
from pytest_gpuperf.kernels.frameworks import steps, triton, triton_writes
from pytest_gpuperf.kernels.frameworks.dry_run import footprint
from pytest_gpuperf.kernels.frameworks.dry_run.cupy_driver import CUDA, CupyLaunch
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import DeadEnd, Gpu
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Footprint

if TYPE_CHECKING:
    from pytest_gpuperf.kernels.frameworks.dry_run.torch_values import Values

_OLDEST_TRITON = (3, 6)  # the driver's interface changes between releases
_DYNAMO = "torch._dynamo"


class Recording:
    """What one call of a callable has done so far."""

    def __init__(self) -> None:
        self.launches: list[footprint.Compiled] = []
        self.log = steps.Log()
        self.peak_bytes = 0
        self.used_unknown_values = self.uses_dynamo = False

    def enter_dynamo(self, callback: object) -> None:
        """`torch.compiler.disable` enters it too, with no callback."""
        if callback:
            self.uses_dynamo = True
            self.log.use("graph", "torch.compile", None, {})

    def footprint(self, again: "Recording", stop: DeadEnd | None) -> Footprint:
        """The kernels are those of the first call, and the rest is of the second, which finds every cache warm."""
        found = again.log.steps(self.log)
        is_exact = not (stop or again.uses_dynamo)  # `torch.compile` would fuse operators and drop their intermediates
        return replace(
            footprint.footprint(self.launches),
            steps=found,
            kernels=sum(each.count for each in found if each.kind == "launch") if is_exact else None,
            peak_bytes=again.peak_bytes if is_exact else None,
            stopped_at=stop.place if stop else None,
        )


class DryRun(ExitStack):
    """Closing it undoes every patch.

    Unless it is `eager`, PyTorch is left alone between calls until a kernel is reached: the test may be for the host.
    """

    def __init__(self, gpu: Callable[[], Gpu], eager: bool) -> None:
        super().__init__()
        self.skipped_launches = False
        self._gpu = gpu
        self._eager = eager
        self._values: Values | None = None
        self._torch_patches: ExitStack | None = None
        self._recording: Recording | None = None
        self._has_torch = self._has_triton = self._in_call = self._on_host = self._warm = self._tracing = False
        sys.meta_path.insert(0, finder := AfterImport(("torch", "triton", _DYNAMO), self._start))
        self.callback(sys.meta_path.remove, finder)
        CUDA.on_launch = self._skip_cupy_launch
        self.callback(setattr, CUDA, "on_launch", None)
        self._start()

    @property
    def obstacle(self) -> str | None:
        """Why the Triton that is loaded cannot be used."""
        if not hasattr(loaded := sys.modules.get("triton"), "compiler"):
            return None
        assert loaded
        if tuple(map(int, loaded.__version__.split(".")[:2])) < _OLDEST_TRITON:
            return f"Triton {loaded.__version__} is older than {'.'.join(map(str, _OLDEST_TRITON))}"
        return "TRITON_INTERPRET is set, so Triton compiles nothing" if loaded.knobs.runtime.interpret else None

    def load_triton(self) -> bool:
        """Say whether a callable might launch a Triton kernel. It may be the callable itself that imports Triton."""
        if self._has_torch and util.find_spec("triton"):
            import_module("triton")
        return self._has_triton

    def call(self, call: Call, recording: Recording, warm: bool) -> None:
        """Make a call that has been prepared. Autotuners try every configuration, unless the call is `warm`."""
        with ExitStack() as stack:
            self._recording, self._warm = recording, warm
            stack.callback(vars(self).update, _recording=None, _warm=False)
            stack.enter_context(steps.watching_cupy(recording.log))
            stack.enter_context(triton.watching(recording.log))
            pool = None
            if CUDA.installed and "cupy" in sys.modules:
                from pytest_gpuperf.kernels.frameworks.cupy_pool import PoolWatch

                pool = stack.enter_context(PoolWatch())
            if values := self._values:
                from pytest_gpuperf.kernels.frameworks import torch_steps
                from pytest_gpuperf.kernels.frameworks.dry_run.torch_cuda import Stream

                stack.enter_context(torch_steps.watching_waits(recording.log, sys.modules["torch"].cuda, Stream))
                stack.enter_context(values.logging(recording.log))
            if frames := sys.modules.get(f"{_DYNAMO}.eval_frame"):
                stack.enter_context(steps.watching_method(frames, "_callback_from_stance", recording.enter_dynamo))
            call()
            recording.peak_bytes = (values.peak_bytes if values else 0) + (pool.peak if pool else 0)
            recording.used_unknown_values = bool(values and values.used_unknown)

    def trace_graphs(self, call: Call, recordings: Sequence[Recording]) -> None:
        """Add `torch.compile`'s graphs and breaks. It cannot trace the patches, so here the tensors are on the CPU."""
        assert self._values
        torch, mode, result = sys.modules["torch"], type(self._values), call.result
        untraced = patch.object(mode, "__torch_dispatch__", torch.compiler.disable(mode.__torch_dispatch__))
        self._unpatch_torch()
        self._tracing = True
        try:
            torch.compiler.reset()  # or what earlier tests compiled would decide which sizes are dynamic
            with suppress(Exception, DeadEnd), torch.compiler.set_stance(force_backend="eager"), untraced, self._values:
                for recording in recordings:
                    call.prepare()
                    with steps.watching_graphs(recording.log):
                        call()
        finally:
            self._tracing, call.result = False, result
            self._patch_torch()

    @contextmanager
    def on_gpu(self) -> Iterator[None]:
        """Around calls and their setup."""
        self._in_call = True
        self._patch_torch()
        try:
            yield
        finally:
            self._in_call = False
            if not (self._eager or self.skipped_launches):
                self._unpatch_torch()

    @contextmanager
    def on_host(self) -> Iterator[None]:
        """Within it PyTorch is as it was."""
        self._unpatch_torch()
        self._on_host = True
        try:
            yield
        finally:
            self._on_host = False
            if self.skipped_launches:
                self._patch_torch()

    def _start(self) -> None:
        """Take in each framework once it is imported."""
        self._leave_uncompiled()
        if not self._has_torch and hasattr(sys.modules.get("torch"), "compiler"):
            self._has_torch = True
            self._start_torch()
        if not self._has_triton and hasattr(sys.modules.get("triton"), "compiler") and not self.obstacle:
            from pytest_gpuperf.kernels.frameworks.dry_run import triton_driver

            self._has_triton = True
            self.enter_context(triton_driver.compiling(self._gpu(), lambda: not self._warm, self._skip_triton_launch))

    def _start_torch(self) -> None:
        self.callback(self._unpatch_torch)
        if self._eager:
            random = sys.modules["torch"].default_generator
            self.callback(random.set_state, random.get_state())
            random.manual_seed(0)  # random data can decide a size, and Triton compiles other code for another size
            self._patch_torch()

    def _patch_torch(self) -> None:
        if self._torch_patches is None and self._has_torch and not self._tracing:
            from pytest_gpuperf.kernels.frameworks.dry_run import torch_cuda, torch_values

            self._values = self._values or torch_values.Values(lambda: self._eager or self.skipped_launches)
            self._torch_patches = ExitStack()
            self._torch_patches.enter_context(torch_cuda.as_on_gpu(self._gpu(), lambda: self._in_call, self._values))
            self._leave_uncompiled()

    def _leave_uncompiled(self) -> None:
        """`torch.compile` cannot trace the patches, and would compile for the CPU. Its function is called as it is."""
        if self._torch_patches and _DYNAMO in sys.modules:
            self._torch_patches.enter_context(sys.modules["torch"].compiler.set_stance("force_eager"))

    def _unpatch_torch(self) -> None:
        if patches := self._torch_patches:
            self._torch_patches = None
            patches.close()

    def _skip_triton_launch(self, kernel: Any, args: Sequence[Any], compiled: list[footprint.Compiled]) -> None:
        if self._on_host:
            raise GpuperfError(
                "it launches a Triton kernel, which cannot be timed on the host; use the compile backend"
            )
        self.skipped_launches = True
        self._patch_torch()
        if self._values:
            anywhere = triton_writes.makes_pointers(kernel.asm.get("ttir", ""))
            self._values.written(triton_writes.read_and_written(kernel, args)[1], anywhere)
        if self._recording:
            self._recording.launches += compiled

    def _skip_cupy_launch(self, launch: CupyLaunch) -> None:
        if recording := self._recording:
            name = names.readable(launch.function.symbol)
            recording.log.add("launch", name)
            if launch.function.cubin:
                recording.log.use("compilation", name.partition("<")[0], launch.function, {})
                recording.launches.append(footprint.of_cupy(launch))


class ImportRun(DryRun):
    """While pytest imports the tests, some of which are no benchmarks. Tensors are left as they are."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(lambda: gpu, eager=False)

    def _start_torch(self) -> None:
        from pytest_gpuperf.kernels.frameworks.dry_run import torch_cuda

        self.enter_context(torch_cuda.describing(self._gpu(), lambda: False, only_imports=True))

    def _patch_torch(self) -> None:
        pass


def replace_cuda_for_cupy(gpu: Gpu) -> None:
    """Give CuPy the dry run's CUDA for the rest of this process, unless it is absent or already imported."""
    if "cupy" in sys.modules or not util.find_spec("cupy_backends"):
        return
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that cuBLAS and the like find no GPU to give made-up addresses to
    with suppress(ImportError):
        CUDA.install(gpu)
        sys.meta_path.insert(0, AfterImport(("cupy",), lambda: CUDA.adapt(sys.modules["cupy"])))


class AfterImport:
    """An entry for `sys.meta_path`, since fixtures and tests often import what they use."""

    def __init__(self, names: tuple[str, ...], callback: Callable[[], None]) -> None:
        self._names = set(names)
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, AfterImport))
        spec = next(filter(None, others), None) if name in self._names else None
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                if self in sys.meta_path:
                    self._callback()

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
