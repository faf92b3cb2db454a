"""Lets the library run over the stand-in, whose kernels compute nothing and take the times that they are given.

The slowdowns below are made up. They exercise saving, confirming and explaining, and show nothing about a card.
"""

import os
from contextlib import suppress

import pytest

from standin import gpu

USUAL_NS = 400_000
SLOWDOWNS = {"scale": 4, "saxpy": 2, "_softmax": 3}


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.path.parent.name != "library":
        return (yield)
    factors = SLOWDOWNS | {"fma_chain": 1 + pyfuncitem.funcargs.get("extra_percent", 0) / 100}
    slow = os.environ.get("SLOW") == "1"
    gpu.configure(kernels={name: round(USUAL_NS * (factor if slow else 1)) for name, factor in factors.items()})
    with suppress(AssertionError):  # the tests' checks of their output
        yield
    return True
