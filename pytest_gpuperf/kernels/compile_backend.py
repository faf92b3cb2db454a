"""The `compile` backend: a RawKernel's resources from the real NVRTC, with no GPU and no launch."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module, util
from typing import Any, NoReturn

import numpy as np

from pytest_gpuperf.backends import Backend, Call, Timer, TimerOptions
from pytest_gpuperf.kernels import arguments
from pytest_gpuperf.kernels.frameworks.dry_run import gpu
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Device
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.footprint import Footprint, Resources

DEFAULT_ARCHITECTURE = "sm_90"


class CompileBackend(Backend):
    name = "compile"
    launches = False

    def __init__(self, architectures: Sequence[str]) -> None:
        from pytest_gpuperf.kernels.code import nvrtc, reader

        self._nvrtc = nvrtc
        try:
            self.versions = {"nvrtc": nvrtc.nvrtc_version(), "cupy": import_module("cupy").__version__}
        except BackendUnavailableError:
            if not (util.find_spec("triton") or reader.available()):  # neither Triton nor a binary needs NVRTC
                raise
            self.versions = {}
        check = nvrtc.check_architecture if self.versions else gpu.check_architecture
        self.architectures = tuple(dict.fromkeys(map(check, architectures)))
        """Those that the user asked for, which may be none."""

    def device(self) -> Device:
        return Device(model=(*self.architectures, DEFAULT_ARCHITECTURE)[0], versions=self.versions)

    def run(self, call: Call) -> NoReturn:
        raise GpuperfError("the compile backend launches nothing")

    def timer(self, call: Call, options: TimerOptions) -> AbstractContextManager[Timer]:
        self.run(call)

    def resources(self, kernel: Any, launch: Launch, architecture: str, args: tuple[Any, ...] | None) -> Resources:
        """The arguments, if there are any, are checked as on a GPU."""
        found = self._nvrtc.compile_kernel(kernel, launch, architecture)
        if args is not None:
            declared = arguments.declarations(kernel.code, launch.kernel)
            # A NumPy array stands for a device array here, and so for a pointer, unless it is a structure.
            args = tuple(
                None if isinstance(value, np.ndarray) and not _is_structure(value) else value for value in args
            )
            arguments.checked(launch.kernel, args, found.parameter_sizes, declared)
        return found.resources

    def footprint(self, kernel: Any, launch: Launch, architecture: str, resources: Resources) -> Footprint:
        """Apart from `resources`, since only a run that measures has a use for the machine code."""
        code = self._nvrtc.machine_code(kernel, launch.kernel, architecture)
        return Footprint(resources=resources, registers=resources.registers, code=code)


def _is_structure(array: np.ndarray[Any, Any]) -> bool:
    return array.size == 1 and array.dtype.names is not None
