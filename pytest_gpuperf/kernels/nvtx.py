"""NVTX ranges and names. Without the NVTX packages, or without a profiler, they do nothing."""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import Any

from pytest_gpuperf import clock
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity

DOMAIN = "gpuperf"
_COLOR = 0x76B900  # an integer, since nvtx needs matplotlib for most colour names
_keepers: list[list[Activity]] = []


def nvtx_range(message: str, payload: int | float | None = None, domain: str = DOMAIN) -> AbstractContextManager[None]:
    """A range, as a context manager or a decorator. NVTX keeps every distinct message: count in the payload."""
    return _range(_domain(domain), _text(message), payload)


def name_device(device: Any, name: str) -> None:
    """Name a device, given as its ordinal or as a `cupy.cuda.Device`."""
    _name("nvtxNameCudaDeviceA", ctypes.c_int(_handle(device, "device", ("id", "index"))), name)


def name_stream(stream: Any, name: str) -> None:
    """Name a CuPy or PyTorch stream, or a raw handle."""
    _name("nvtxNameCudaStreamA", ctypes.c_void_p(_handle(stream, "stream", ("ptr", "cuda_stream"))), name)


def name_event(event: Any, name: str) -> None:
    """Name a CuPy or PyTorch event, or a raw handle."""
    _name("nvtxNameCudaEventA", ctypes.c_void_p(_handle(event, "event", ("ptr", "cuda_event"))), name)


def listening() -> bool:
    """Whether a profiler wants our ranges: for loops that cannot afford one that nobody sees."""
    return _domain(DOMAIN) is not None


@contextmanager
def keeping_ranges() -> Iterator[list[Activity]]:
    """Collects the ranges that end meanwhile, for our own trace."""
    kept: list[Activity] = []
    _keepers.append(kept)
    try:
        yield kept
    finally:
        _keepers.pop()


@contextmanager
def _range(domain: Any, message: str, payload: int | float | None) -> Iterator[None]:
    if domain:
        domain.push_range(domain.get_event_attributes(message, _COLOR, None, payload))
    start_ns = clock.epoch_ns()
    try:
        yield
    finally:
        if _keepers:
            _keepers[-1].append(Activity(kind="range", name=message, start_ns=start_ns, end_ns=clock.epoch_ns()))
        if domain:
            domain.pop_range()


@cache
def _domain(name: str) -> Any:
    try:
        import nvtx
    except ImportError:
        return None
    domain = nvtx.get_domain(name)
    return domain if isinstance(domain, nvtx.Domain) else None


@cache
def _naming_library() -> ctypes.CDLL | None:
    """The `nvtx` module cannot name things; the library in NVIDIA's NVTX wheel can."""
    for distribution in ("nvidia-nvtx", "nvidia-nvtx-cu12"):
        with suppress(metadata.PackageNotFoundError, OSError):
            for file in metadata.files(distribution) or ():
                if file.name.startswith(("libnvtx3interop.so", "libnvToolsExt.so")):
                    return ctypes.CDLL(str(file.locate()))
    return None


def _name(function: str, handle: object, name: str) -> None:
    if library := _naming_library():
        getattr(library, function)(handle, _text(name).encode())


def _text(name: str) -> str:
    """A C string can hold neither a zero nor half a surrogate pair."""
    return name.replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _handle(thing: Any, kind: str, attributes: tuple[str, ...]) -> int:
    for candidate in (thing, *(getattr(thing, attribute, None) for attribute in attributes)):
        if isinstance(candidate, int):
            return candidate
    raise GpuperfError(f"cannot name {thing!r}: expected a CuPy or PyTorch {kind}, or its handle as an integer")
