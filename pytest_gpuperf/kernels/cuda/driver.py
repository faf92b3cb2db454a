"""The few driver calls that CuPy lacks or gets wrong."""

import ctypes
import os
import uuid
from functools import cache

_SUCCESS, _INVALID_VALUE = 0, 1
_LIBRARY = "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_OLDEST_FOR_CUDA_13 = (7, 5)  # NVRTC 13 refuses Volta and Pascal, which a driver for CUDA 13 may still run
TOO_OLD_FOR_CUDA_13 = "CUDA 13 cannot compile for a GPU whose compute capability is below 7.5"


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(_LIBRARY)
    loaded.cuInit(0)
    return loaded


def initialized() -> bool:
    """Whether this process has started CUDA. Asking does not start it, so a child that is forked later still can."""
    try:
        loaded = ctypes.CDLL(_LIBRARY, getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return bool(loaded.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _SUCCESS)


def _handle(ordinal: int) -> ctypes.c_int:
    device = ctypes.c_int()
    library().cuDeviceGet(ctypes.byref(device), ordinal)
    return device


def device_uuid(ordinal: int) -> str | None:
    """Under MIG, the instance's. CuPy's own copy of a UUID stops at its first zero byte."""
    raw = ctypes.create_string_buffer(16)
    if library().cuDeviceGetUuid_v2(raw, _handle(ordinal)) != _SUCCESS:
        return None
    return str(uuid.UUID(bytes=raw.raw))


def needs_cuda_12(ordinal: int) -> bool:
    major, minor = ctypes.c_int(), ctypes.c_int()
    library().cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, _handle(ordinal))
    library().cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, _handle(ordinal))
    return major.value > 0 and (major.value, minor.value) < _OLDEST_FOR_CUDA_13


def has_context(ordinal: int) -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    library().cuDevicePrimaryCtxGetState(_handle(ordinal), ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def holds_gpu() -> bool:
    """Whether this process has a context on any GPU. Asking does not start CUDA."""
    if not initialized():
        return False
    count = ctypes.c_int()
    library().cuDeviceGetCount(ctypes.byref(count))
    return any(map(has_context, range(count.value)))


def parameter_sizes(function: int) -> list[int] | None:
    """The size in bytes of each of a kernel's parameters; None on drivers before CUDA 12.4."""
    query = getattr(library(), "cuFuncGetParamInfo", None)
    if query is None:
        return None
    sizes: list[int] = []
    offset, size = ctypes.c_size_t(), ctypes.c_size_t()
    while True:
        status = query(ctypes.c_void_p(function), ctypes.c_size_t(len(sizes)), ctypes.byref(offset), ctypes.byref(size))
        if status != _SUCCESS:  # an index past the last parameter is an invalid value
            return sizes if status == _INVALID_VALUE else None
        sizes.append(size.value)


def reset_persisting_l2() -> None:
    """Cards before Ampere, and MIG instances, have no such lines and refuse; that is no error here."""
    library().cuCtxResetPersistingL2Cache()


def make_every_stream_wait(event: int) -> bool:
    """Make all later work of the current context wait for the event. False if that fails, as before CUDA 12.5."""
    return _on_context("cuCtxWaitEvent", event)


def record_every_stream(event: int) -> bool:
    """Record all that the current context has queued in the event. False if that fails, as before CUDA 12.5."""
    return _on_context("cuCtxRecordEvent", event)


def _on_context(name: str, event: int) -> bool:
    function, context = getattr(library(), name, None), ctypes.c_void_p()
    library().cuCtxGetCurrent(ctypes.byref(context))
    return function is not None and function(context, ctypes.c_void_p(event)) == _SUCCESS
