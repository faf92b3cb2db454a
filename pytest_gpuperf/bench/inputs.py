"""Notices a call that works in place until its input overflows, after which every launch is timed on inf or NaN."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from pytest_gpuperf.backends import Call
from pytest_gpuperf.records.benchmark import Note

_MOST_ELEMENTS = 1 << 16  # of one array. An overflow spreads, and a copy this small takes no time or memory to speak of
_MOST_MEMBERS = 16  # of a list or a dict, which may hold all of a model's weights


def finite(call: Call) -> dict[str, bool]:
    """Tell of each floating-point array that the call is given whether it is finite. A `setup` sees to that itself."""
    found = {}
    for name, value in () if call.setup else _inputs(call):
        with suppress(Exception):  # an array that cannot be read is no reason to lose the measurement
            if (start := _start_on_host(value)) is not None:
                found[name] = bool(np.isfinite(start).all())
    return found


def overflow_notes(call: Call, before: dict[str, bool]) -> Iterator[Note]:
    """Name the arrays that were finite `before` the launches and no longer are."""
    if names := [name for name, still in finite(call).items() if before.get(name) and not still]:
        yield Note(
            "not finite",
            f"the launches left inf or NaN in {', '.join(names)}, and such data can run at another speed. "
            "If the call reads what it overwrites, give it a setup that restores the input before each launch",
        )


def _inputs(call: Call) -> Iterator[tuple[str, Any]]:
    """Yield the arguments, the variables that a lambda closes over, and the members of lists and dicts."""
    given = {f"argument {number}": value for number, value in enumerate(call.args, 1)} | call.kwargs
    if inspect.isfunction(call.function):
        for name, cell in zip(call.function.__code__.co_freevars, call.function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                given.setdefault(name, cell.cell_contents)
    for name, value in given.items():
        yield name, value
        if type(value) in (list, tuple, dict):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            for _, (key, member) in zip(range(_MOST_MEMBERS), members, strict=False):
                yield f"{name}[{key!r}]", member


def _start_on_host(array: Any) -> Any:
    """Return the first elements of a floating-point array of NumPy, CuPy or PyTorch, or None for anything else."""
    library = type(array).__module__.partition(".")[0]
    if library == "torch" and type(array).__name__ in ("Tensor", "Parameter") and array.is_floating_point():
        array = array.detach()
    elif library not in ("numpy", "cupy") or array.dtype.kind not in "fc":
        return None
    while prod(array.shape[1:]) > _MOST_ELEMENTS:
        array = array[0]
    if array.shape:
        array = array[: _MOST_ELEMENTS // prod(array.shape[1:])]
    if library == "torch":
        return array.cpu().double().numpy()
    return array.get() if library == "cupy" else array
