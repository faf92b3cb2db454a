"""What interrupts a wrapper in a dry run. Neither is an `Exception`, which the wrapper might catch."""

import inspect
import linecache
import sys
from pathlib import PurePath
from types import FrameType

_LIBRARIES = {"torch", "triton", "numpy", "pytest_gpuperf", *sys.stdlib_module_names}


class TritonLaunch(BaseException):
    """A callable that was being run on the host has come to a Triton kernel."""


class ValuesNeeded(BaseException):
    """The code reads a tensor that a kernel would have written."""

    def __init__(self, operation: str | None) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_back and is_library(frame):
            frame = frame.f_back
        assert frame
        file, line = frame.f_code.co_filename, frame.f_lineno
        self.place = f"{PurePath(file).name}:{line}"
        statement = linecache.getline(file, line).strip()
        super().__init__(
            f"{self.place} needs real values{f' for {operation}' if operation else ''}, "
            f"but no Triton kernel is launched without a GPU: `{statement}`"
        )


def is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES
