"""Frameworks are imported by fixtures, so a broken one fails only the tests that use it."""

import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or the first process takes 75% of the card
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # no pool of compile workers for one function


@pytest.fixture
def slow():
    """SLOW=1 stands for a pull request with the regressions of expected.toml."""
    return os.environ.get("SLOW") == "1"


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def randn(torch):
    def make(*shape, dtype=torch.bfloat16, grad=False):
        return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=grad)

    return make


@pytest.fixture
def cupy():
    import cupy

    return cupy
