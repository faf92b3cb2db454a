"""Other libraries' ways with streams and arrays. None is imported: each is used only if the test has loaded it."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from pytest_gpuperf.records.errors import GpuperfError

_DEEPEST = 4
_VERSIONED = ("torch", "triton", "jax", "numba", "numba_cuda")


def versions() -> dict[str, str]:
    """Of those that are loaded by now."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _VERSIONED}
    if torch := active_torch():
        with suppress(RuntimeError):  # a cuDNN that PyTorch refuses is no matter to a test that does not use it
            found["cudnn"] = torch.backends.cudnn.version()
    return {name: str(version) for name, version in found.items() if version}


@cache
def warn_of_change(library: str, loss: str) -> None:
    """Warn, once, that a private name which we use is gone. It never raises, since it may run inside an import."""
    warning = RuntimeWarning(f"pytest-gpuperf does not know this version of {library}, so {loss}. Please report this")
    try:
        warnings.warn(warning, stacklevel=1)
    except RuntimeWarning:  # under -W error
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)


def active_torch() -> Any:
    """PyTorch, if it is using CUDA."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


@contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """CuPy and PyTorch each keep their own current stream, and Triton follows PyTorch's.

    Numba has none and uses the default stream, with which ours, being a blocking stream, keeps in order.
    """
    torch = active_torch()
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr, stream.device_id)) if torch else nullcontext():
        yield


def device_address(value: Any) -> int | None:
    """Where another library's array lies on the GPU; None for anything else."""
    if hasattr(value, "is_cuda") and hasattr(value, "data_ptr"):  # its array interface refuses gradients and bfloat16
        if not value.is_cuda:
            raise GpuperfError("is a tensor in host memory; move it with .cuda()")
        return int(value.data_ptr())
    interface = getattr(value, "__cuda_array_interface__", None)
    return None if interface is None else int(interface["data"][0])


def futures(result: Any, depth: int = 0) -> list[Any]:
    """The JAX arrays in a result. JAX launches from a thread of its own, so only they know when the work is done."""
    if hasattr(result, "block_until_ready"):
        return [result]
    if (jax := sys.modules.get("jax")) and depth == 0:
        with suppress(TypeError, ValueError):  # it sorts a dict's keys, and not all keys can be
            return [leaf for leaf in jax.tree_util.tree_leaves(result) if hasattr(leaf, "block_until_ready")]
    if isinstance(result, tuple | list | dict) and depth < _DEEPEST:
        members = result.values() if isinstance(result, dict) else result
        return [future for member in members for future in futures(member, depth + 1)]
    return []


def await_futures(result: Any) -> None:
    for future in futures(result):
        future.block_until_ready()
