"""Which module is being imported, since a module of kernels often asks about the GPU once, at its top."""

import inspect
from pathlib import PurePath
from types import ModuleType

from pytest_gpuperf.kernels.frameworks.dry_run.stops import is_library

_TEST_RUNNERS = {"pytest", "unittest"}


def kernel_module() -> str | None:
    """The file and line that are being imported, if that module uses Triton.

    A module of tests does not count: it asks whether there is a GPU in order to skip the tests that really need one.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None or is_library(frame):
        return None
    modules = (value for value in list(frame.f_globals.values()) if type(value) is ModuleType)
    packages = {module.__name__.partition(".")[0] for module in modules}
    if "triton" not in packages or packages & _TEST_RUNNERS:
        return None
    return f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"
