"""A driver under which Triton specialises, compiles and autotunes as on a GPU, and launches nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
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
from pytest_gpuperf.kernels.frameworks.dry_run import footprint
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, ValuesNeeded
from pytest_gpuperf.kernels.frameworks.triton import config_text

_WORD_BYTES = 4

# By a compiled kernel's hash, all that its autotuner tried. A wrapper may keep the winner and launch it by itself.
_tried: dict[str, list[footprint.Compiled]] = {}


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
def compiling(
    gpu: Gpu, retune: Callable[[], bool], on_launch: Callable[[Any, Sequence[Any], list[footprint.Compiled]], None]
) -> Iterator[None]:
    """Nothing that is compiled or tuned within it stays in Triton's memory, where a real launch would find it.

    `on_launch` is given a kernel, its arguments and, if it is autotuned and `retune` says so, all its configurations.
    """
    run, tune, bench, launch_metadata = JITFunction.run, Autotuner.run, Autotuner._bench, CompiledKernel.launch_metadata
    caches: dict[int, Any] = {}
    configs: list[str] = []  # one for each autotuner that is trying a configuration
    tried: list[footprint.Compiled] = []
    running: list[Any] = []
    stack = ExitStack()

    def run_function(function: Any, *args: Any, **kwargs: Any) -> Any:
        if id(function) not in caches:
            caches[id(function)] = stack.enter_context(
                patch.object(function, "device_caches", defaultdict(function.create_binder))
            )
        running.append(function)
        try:
            return run(function, *args, **kwargs)
        finally:
            running.pop()

    def attribute(tuner: Any, name: str) -> Any:
        """A subclass is run as Triton's own is. FlagGems' would store the made-up timings in its database."""
        return partial(run_tuner, tuner) if name == "run" else object.__getattribute__(tuner, name)

    def run_tuner(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if id(tuner) not in caches:
            stack.enter_context(patch.dict(vars(tuner), cache={}, cache_results=False, do_bench=_try_once))
        known = caches.setdefault(id(tuner), {})
        tuner.cache = {} if retune() else known
        result = tune(tuner, *args, **kwargs)
        known |= tuner.cache
        return result

    def try_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        configs.append(config_text(config))
        try:
            return bench(tuner, *args, config=config, **kwargs)
        finally:
            configs.pop()

    def launch(kernel: Any, grid: Any, stream: object, *args: Any) -> Any:
        kernel._init_handles()  # it refuses a kernel that does not fit, which an autotuner passes over
        own = footprint.of_triton(kernel, grid, args, " ".join(configs) or None)
        if configs:
            tried.append(own)
        else:
            if tried:
                _tried[kernel.hash] = tried.copy()
            on_launch(kernel, args, _tried.get(kernel.hash, [own]) if tried or not running else [own])
            tried.clear()
        return launch_metadata(kernel, grid, stream, *args)

    with stack:
        stack.enter_context(patch.object(driver, "_active", _Driver(gpu)))
        stack.enter_context(patch.object(JITFunction, "run", run_function))
        stack.enter_context(patch.multiple(Autotuner, __getattribute__=attribute, _bench=try_config))
        stack.enter_context(patch.object(CompiledKernel, "launch_metadata", launch))
        yield


def _try_once(launch: Callable[[], None], quantiles: list[float]) -> list[float]:
    """All tie, so the autotuner goes on with the first configuration that fits."""
    launch()
    return [0.0] * len(quantiles)
