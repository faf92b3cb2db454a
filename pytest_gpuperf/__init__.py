"""Performance regression tests for GPU code.

pytest imports this package at every start, so the public names are loaded only when they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_gpuperf.bench.fixture import GpuBench
    from pytest_gpuperf.bench.measurement import Measurement
    from pytest_gpuperf.records.errors import GpuperfError
    from pytest_gpuperf.records.result import Result

__version__ = "0.2.0"
__all__ = ["GpuBench", "GpuperfError", "Measurement", "Result"]

_HOMES = {
    "GpuBench": "bench.fixture",
    "GpuperfError": "records.errors",
    "Measurement": "bench.measurement",
    "Result": "records.result",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
