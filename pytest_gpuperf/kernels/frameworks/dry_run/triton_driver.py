"""A driver under which Triton specialises, compiles and autotunes as on a GPU, and launches nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn
from unittest.mock import patch

from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from pytest_gpuperf.kernels.code import occupancy
from pytest_gpuperf.kernels.code.cubin import Cubin
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, ValuesNeeded
from pytest_gpuperf.kernels.frameworks.triton import config_text
from pytest_gpuperf.records.errors import GpuperfError

_WORD_BYTES = 4


@dataclass(frozen=True)
class SkippedLaunch:
    kernel: Any
    grid: Any
    args: tuple[Any, ...]
    config: str | None
    """The autotuner's configuration, if it has several."""


class _Driver:
    """Also its own `utils`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.utils = self

    def get_current_target(self) -> Any:
        major, minor = self._gpu.capability()
        return GPUTarget("cuda", 10 * major + minor, occupancy.WARP_THREADS)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)

    def get_device_properties(self, device: object) -> dict[str, int]:
        return self._gpu.triton_properties()

    def get_device_interface(self) -> NoReturn:
        """Only `triton.testing.do_bench` asks for it."""
        raise ValuesNeeded("a timing")

    def launcher_cls(self, source: object, metadata: object) -> Callable[..., None]:
        return lambda *args: None

    def load_binary(self, name: str, image: bytes, *args: object) -> tuple[None, int, int, int, int]:
        """No module to unload; the function, the registers, the words of local memory, and a block's most threads."""
        code = Cubin(image).outline(name)
        threads = occupancy.warps_by_registers(code.registers or 0) * occupancy.WARP_THREADS
        words = (code.local_bytes or 0) // _WORD_BYTES
        return None, 0, code.registers or 0, words, min(threads, occupancy.MAX_BLOCK_THREADS)


@contextmanager
def compiling(gpu: Gpu, on_use: Callable[[], None], on_launch: Callable[[SkippedLaunch], None]) -> Iterator[None]:
    """Nothing that is compiled or tuned within it stays in Triton's memory, where a real launch would find it."""
    run, tune, bench, launch_metadata = JITFunction.run, Autotuner.run, Autotuner._bench, CompiledKernel.launch_metadata
    caches: dict[tuple[int, str], Any] = {}
    configs: list[str | None] = []  # one for each autotuner at work; None once it has tried them all
    stack, stand_in = ExitStack(), _Driver(gpu)

    def run_function(function: Any, *args: Any, **kwargs: Any) -> Any:
        on_use()
        cache = caches.setdefault((id(function), gpu.architecture), defaultdict(function.create_binder))
        with patch.object(function, "device_caches", cache):
            return run(function, *args, **kwargs)

    def run_tuner(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        on_use()
        stack.enter_context(patch.dict(vars(tuner), cache={}, cache_results=False, do_bench=_try_once))
        if len(tuner.configs) == 1:
            return tune(tuner, *args, **kwargs)
        configs.append(None)
        try:
            return tune(tuner, *args, **kwargs)
        finally:
            configs.pop()

    def try_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        configs[-1] = config_text(config)
        try:
            return bench(tuner, *args, config=config, **kwargs)
        finally:
            configs[-1] = None

    def launch(kernel: Any, grid: Any, stream: object, *args: Any) -> Any:
        on_use()
        if kernel.metadata.target != stand_in.get_current_target():
            raise GpuperfError(
                f"the wrapper keeps {kernel.name} as it was compiled for sm_{kernel.metadata.target.arch}, so it "
                f"cannot be checked for {gpu.architecture} in the same run. Give each --gpuperf-arch a run of its own"
            )
        kernel._init_handles()  # it refuses a kernel that does not fit, which an autotuner passes over
        if None not in configs:
            on_launch(SkippedLaunch(kernel, grid, args, " ".join(filter(None, configs)) or None))
        return launch_metadata(kernel, grid, stream, *args)

    with stack:
        stack.enter_context(patch.object(driver, "_active", stand_in))
        stack.enter_context(patch.object(JITFunction, "run", run_function))
        stack.enter_context(patch.multiple(Autotuner, run=run_tuner, _bench=try_config))
        stack.enter_context(patch.object(CompiledKernel, "launch_metadata", launch))
        yield


def _try_once(launch: Callable[[], None], quantiles: list[float]) -> list[float]:
    """All tie, so the autotuner goes on with the first configuration that fits."""
    launch()
    return [0.0] * len(quantiles)
