"""Waiting for every GPU that this process uses."""

from collections.abc import Sequence

from cupy.cuda import runtime

from pytest_gpuperf.kernels.cuda import driver


def other_devices() -> list[int]:
    """Those with a context, apart from the current one. Selecting any other would make a context on it."""
    current = runtime.getDevice()
    return [
        ordinal for ordinal in range(runtime.getDeviceCount()) if ordinal != current and driver.has_context(ordinal)
    ]


def synchronize(others: Sequence[int]) -> None:
    runtime.deviceSynchronize()
    if others:
        current = runtime.getDevice()
        try:
            for ordinal in others:
                runtime.setDevice(ordinal)
                runtime.deviceSynchronize()
        finally:
            runtime.setDevice(current)
