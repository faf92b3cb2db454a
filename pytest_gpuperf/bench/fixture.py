"""The `gpu_bench` fixture."""

import operator
import os
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from numbers import Real
from types import MappingProxyType, ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from pytest_gpuperf.backends import Call
from pytest_gpuperf.bench.extra_info import ExtraInfo
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.bench.recorder import BenchmarkRecorder
from pytest_gpuperf.options import Settings, parsed, whole
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Resources
from pytest_gpuperf.records.statistics import Speedup

_P = ParamSpec("_P")
_R = TypeVar("_R")


class GpuBench:
    """Under `--gpuperf` it measures what it is given; otherwise it runs it once."""

    def __init__(self, recorder: BenchmarkRecorder, settings: Settings) -> None:
        self._recorder = recorder
        self._settings = settings

    def __call__(self, function: Callable[_P, _R], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """Time `function(*args, **kwargs)` and return its last result, ready to assert on."""
        call = self._call(function, args, kwargs)
        self._recorder.measure(call, self._settings)
        result: _R = call.result
        return result

    def kernel(
        self,
        kernel: Any,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any] = (),
        *,
        shared_mem: int = 0,
        function: str | None = None,
        **settings: Any,
    ) -> Measurement:
        """Time a `cupy.RawKernel`, or the `function` of a `cupy.RawModule`. Further keywords are as for `options`."""
        chosen = self._settings.updated(settings, "gpu_bench.kernel")
        if not isinstance(args, tuple | list):
            raise GpuperfError(f"a kernel's arguments go in a tuple, such as (x,); got a {type(args).__name__}")
        return self._recorder.kernel(kernel, _launch(kernel, function, grid, block, shared_mem), tuple(args), chosen)

    def resources(
        self,
        kernel: Any,
        block: int | Sequence[int],
        *,
        shared_mem: int = 0,
        function: str | None = None,
        **settings: Any,
    ) -> Mapping[str, Resources]:
        """Compile a kernel without launching it, and save or gate its resources. Returns them by architecture."""
        chosen = self._settings.updated(settings, "gpu_bench.resources")
        return self._recorder.check(kernel, _launch(kernel, function, 1, block, shared_mem), None, chosen)

    def binary(self, source: str | os.PathLike[str] | bytes, **settings: Any) -> None:
        """Save or gate every kernel of a library, an object, a wheel, a folder or a cubin's bytes. It needs no GPU."""
        if not isinstance(source, str | os.PathLike | bytes) or source == "":
            raise GpuperfError(f"gpu_bench.binary takes a path or the bytes of a file, got {source!r:.60}")
        self._recorder.binary(source, self._settings.updated(settings, "gpu_bench.binary"))

    def assert_faster(
        self,
        candidate: Callable[..., object],
        reference: Callable[..., object],
        args: Sequence[Any] = (),
        *,
        times: float = 1.0,
    ) -> Speedup | None:
        """Measure two callables, and have the test fail unless its runs show `candidate` to be `times` as fast.

        Returns the speed-up in this process. In a run that does not measure, each is called once and that is None.
        """
        if not isinstance(times, Real) or not 0 < float(times) < np.inf:
            raise GpuperfError(f"times must be a number above zero, got {times!r}")
        calls = self._call(candidate, args, {}), self._call(reference, args, {})
        return self._recorder.assert_faster(*calls, float(times), self._settings)

    def options(self, **settings: Any) -> "GpuBench":
        """The fixture with these settings on top of the marker's. docs/reference/options.md lists them."""
        return GpuBench(self._recorder, self._settings.updated(settings, "gpu_bench.options"))

    @property
    def xp(self) -> ModuleType:
        """`cupy` on the cuda backend, `numpy` on the others."""
        self._recorder.dry_calls.lent_xp = True
        return self._recorder.backend(self._settings).xp

    @property
    def torch_device(self) -> str:
        """Where PyTorch's tensors belong: "cuda" on the cuda backend, "cpu" on the others."""
        return self._recorder.backend(self._settings).torch_device

    def to_host(self, array: Any) -> np.ndarray[Any, Any]:
        return self._recorder.backend(self._settings).to_host(array)

    @property
    def extra_info(self) -> MutableMapping[str, Any]:
        """Facts to store with each of this test's measurements. They are reported, and never compared."""
        return self._recorder.extra_info

    @extra_info.setter
    def extra_info(self, facts: Mapping[str, Any]) -> None:
        self._recorder.extra_info = ExtraInfo(facts)

    @property
    def timed(self) -> bool:
        """Whether this run measures."""
        return self._recorder.timed

    @property
    def results(self) -> Mapping[str, Measurement]:
        """This test's measurements by name. One without a name is under "default"."""
        return MappingProxyType(self._recorder.measurements)

    @property
    def result(self) -> Measurement:
        """The latest measurement."""
        if not self._recorder.measurements:
            raise GpuperfError("gpu_bench.result is read before anything was measured")
        return next(reversed(self._recorder.measurements.values()))

    def _call(self, function: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        if not callable(function):
            raise GpuperfError(f"gpu_bench needs a callable, got a {type(function).__name__}: write gpu_bench(fn, x)")
        return Call(function, tuple(args), kwargs, self._settings.setup)


def _launch(kernel: Any, function: str | None, grid: object, block: object, shared_mem: object) -> Launch:
    return Launch(
        kernel=_kernel_name(kernel, function),
        grid=_dimensions("grid", grid),
        block=_dimensions("block", block),
        shared_mem=parsed(whole(0), shared_mem, "shared_mem"),
    )


def _kernel_name(kernel: Any, function: str | None) -> str:
    kinds = {kind.__name__ for kind in type(kernel).__mro__}
    if "RawModule" in kinds:
        if not function:
            raise GpuperfError('say which kernel of the RawModule to launch, with function="name"')
        return function
    if "RawKernel" not in kinds:
        raise GpuperfError(
            f"gpu_bench.kernel takes a cupy.RawKernel or RawModule, got a {type(kernel).__name__}. "
            "For any other callable, write gpu_bench(fn, ...)"
        )
    if function not in (None, kernel.name):
        raise GpuperfError(f"function={function!r} is for a RawModule; this RawKernel is {kernel.name}")
    return str(kernel.name)


def _dimensions(name: str, value: Any) -> tuple[int, ...]:
    """CuPy would turn a zero into 1 and drop a fourth dimension, both in silence."""
    try:
        sizes = tuple(map(operator.index, value if isinstance(value, Sequence) else (value,)))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise GpuperfError(f"{name} must be one to three whole numbers of 1 or more, got {value!r}")
    return sizes
