"""The dry run of one test, or of pytest's imports. It imports neither PyTorch nor Triton before the tests have."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module, util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pytest_gpuperf.kernels.frameworks.dry_run import footprint
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, TritonLaunch, is_library

if TYPE_CHECKING:
    from pytest_gpuperf.kernels.frameworks.dry_run.torch_cuda import UnknownValues
    from pytest_gpuperf.kernels.frameworks.dry_run.triton_driver import SkippedLaunch


_OLDEST_TRITON = (3, 6)  # the driver's interface changes between releases
_DYNAMO = "torch._dynamo"


@dataclass
class Recording:
    launches: list[footprint.Compiled] = field(default_factory=list)
    used_unknown_values: bool = False


class DryRun(ExitStack):
    """Closing it undoes every patch.

    Unless it is `eager`, PyTorch is left alone until a kernel is reached, since the test may be one for the host.
    """

    def __init__(self, architecture: Callable[[], str], eager: bool) -> None:
        super().__init__()
        self.skipped_launches = False
        self._architecture = architecture
        self._eager = eager
        self._gpu: Gpu | None = None
        self._values: UnknownValues | None = None
        self._torch_patches: ExitStack | None = None
        self._recording: Recording | None = None
        self._in_call = self._on_host = False
        sys.meta_path.insert(0, finder := AfterImport(("torch", "triton", _DYNAMO), self._start))
        self.callback(sys.meta_path.remove, finder)
        self._start()

    @property
    def started(self) -> bool:
        return self._gpu is not None

    @property
    def obstacle(self) -> str | None:
        """Why the Triton that is loaded cannot be used."""
        if not hasattr(triton := sys.modules.get("triton"), "compiler"):
            return None
        assert triton
        if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
            return f"Triton {triton.__version__} is older than {'.'.join(map(str, _OLDEST_TRITON))}"
        return "TRITON_INTERPRET is set, so Triton compiles nothing" if triton.knobs.runtime.interpret else None

    def load(self) -> bool:
        """Whether a callable might launch a Triton kernel. It may be the callable itself that imports Triton."""
        if "torch" in sys.modules and util.find_spec("triton"):
            import_module("triton")
        return self.started

    @contextmanager
    def targeting(self, architecture: str) -> Iterator[None]:
        """Around a call and its setup."""
        assert self._gpu
        was_patched, self._in_call = self._torch_patches is not None, True
        self._patch_torch()
        self._gpu.become(architecture)
        try:
            yield
        finally:
            self._in_call = False
            if not was_patched and not self.skipped_launches:
                self._unpatch_torch()

    @contextmanager
    def recording(self, recording: Recording) -> Iterator[None]:
        assert self._values
        self._recording, uses = recording, self._values.uses
        try:
            yield
        finally:
            self._recording, recording.used_unknown_values = None, self._values.uses > uses

    @contextmanager
    def on_host(self) -> Iterator[None]:
        """Within it PyTorch is as it was, and a Triton kernel raises `TritonLaunch`."""
        self._unpatch_torch()
        self._on_host = True
        try:
            yield
        finally:
            self._on_host = False
            if self.skipped_launches:
                self._patch_torch()

    def forget_answers(self, interruption: BaseException) -> None:
        """On its way to a kernel, a wrapper that ran on the host may have cached that there is no GPU."""
        for frame, _ in traceback.walk_tb(interruption.__traceback__):
            for value in [] if is_library(frame) else list(frame.f_globals.values()):
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()

    def _start(self) -> None:
        self._leave_uncompiled()
        if self.started or not all(hasattr(sys.modules.get(name), "compiler") for name in ("torch", "triton")):
            return
        if self.obstacle:
            return
        from pytest_gpuperf.kernels.frameworks.dry_run import triton_driver

        self._gpu = gpu = Gpu(self._architecture())
        self.callback(gpu.become, gpu.architecture)
        self.enter_context(triton_driver.compiling(gpu, self._reach_triton, self._skip_launch))
        self.callback(self._unpatch_torch)
        self._begin(gpu)

    def _begin(self, gpu: Gpu) -> None:
        if self._eager:
            random = sys.modules["torch"].default_generator
            self.callback(random.set_state, random.get_state())
            random.manual_seed(0)  # random data can decide a size, and Triton compiles other code for another size
            self._patch_torch()

    def _patch_torch(self) -> None:
        from pytest_gpuperf.kernels.frameworks.dry_run import torch_cuda

        if self._torch_patches is None and self._gpu:
            self._values = self._values or torch_cuda.UnknownValues(torch_cuda.OnCpu)
            self._torch_patches = ExitStack()
            self._torch_patches.enter_context(torch_cuda.as_on_gpu(self._gpu, lambda: self._in_call))
            self._torch_patches.enter_context(self._values.following())
            self._leave_uncompiled()

    def _leave_uncompiled(self) -> None:
        """`torch.compile` cannot trace the patches, and would compile for the CPU. Its function is called as it is."""
        if self._torch_patches and _DYNAMO in sys.modules:
            self._torch_patches.enter_context(sys.modules["torch"].compiler.set_stance("force_eager"))

    def _unpatch_torch(self) -> None:
        if patches := self._torch_patches:
            self._torch_patches = None
            patches.close()

    def _reach_triton(self) -> None:
        if self._on_host:
            raise TritonLaunch

    def _skip_launch(self, launch: "SkippedLaunch") -> None:
        self.skipped_launches = True
        self._patch_torch()
        assert self._values
        tensors, ttir = list(footprint.tensors(launch.args)), launch.kernel.asm.get("ttir", "")
        if len(written := footprint.written_parameters(ttir)) == len(tensors):
            tensors = [tensor for tensor, is_written in zip(tensors, written, strict=True) if is_written]
        self._values.written(tensors, footprint.makes_pointers(ttir))
        if self._recording:
            self._recording.launches.append(footprint.compiled(launch))


class ImportRun(DryRun):
    """While pytest imports the tests, some of which are no benchmarks. Tensors are left as they are."""

    def __init__(self, architecture: Callable[[], str]) -> None:
        super().__init__(architecture, eager=False)

    def _begin(self, gpu: Gpu) -> None:
        from pytest_gpuperf.kernels.frameworks.dry_run import torch_cuda

        self.enter_context(torch_cuda.describing(gpu, lambda: False, only_imports=True))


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
