"""Loads the kernels of support.cu."""

from functools import cache
from importlib import resources
from typing import Any

import cupy


@cache
def _module() -> Any:
    return cupy.RawModule(code=resources.files(__package__).joinpath("support.cu").read_text(encoding="utf-8"))


def support_kernel(name: str) -> Any:
    """The kernel, compiled for the current device."""
    return _module().get_function(f"gpuperf_{name}").kernel
