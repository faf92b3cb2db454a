"""A reference may need more memory than there is. That is a finding about it, and fails no test."""

import re
import traceback
from typing import NoReturn

import pytest

from pytest_gpuperf.records.errors import GpuperfError

REASON = "it ran out of memory"
SKIP_REASON = "the reference ran out of memory"
# How CUDA, its libraries, PyTorch and JAX say so. Python, NumPy and CuPy raise a MemoryError.
_MESSAGE = re.compile(r"out.?of.?memory|ErrorMemoryAllocation|ALLOC_FAILED|can't allocate memory", re.IGNORECASE)


def recover(error: Exception) -> bool:
    """Whether it is a lack of memory. If so, its frames give up their arrays, which the next measurement may need."""
    if isinstance(error, GpuperfError | AssertionError):
        return False
    if found := isinstance(error, MemoryError) or bool(_MESSAGE.search(f"{type(error).__name__} {error}")):
        traceback.clear_frames(error.__traceback__)
    return found


def _skip(*args: object, **kwargs: object) -> NoReturn:
    raise pytest.skip.Exception(f"{SKIP_REASON}, and the rest of this test needs its result", _use_item_location=True)


class NoReferenceResult:
    """Returned in place of the result of such a reference. Using it skips the rest of the test."""

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __float__ = __array__ = __abs__ = _skip
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _skip
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _skip


def skip_if_placeholder(error: Exception) -> None:
    """For an error that ends a test. A library that checks types refuses a `NoReferenceResult` by its name."""
    if isinstance(error, TypeError) and NoReferenceResult.__name__ in str(error):
        _skip()
