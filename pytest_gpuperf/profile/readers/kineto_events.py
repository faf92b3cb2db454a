"""The events of a PyTorch trace, and their fields as columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import ROUND_HALF_EVEN, Decimal
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from pytest_gpuperf.profile.impossible_times import MAX_NS, UNREADABLE
from pytest_gpuperf.profile.table import UNKNOWN, Floats, Ids, Ints

_EXACT_FLOAT_US = 2**43  # below this, a float is within half a nanosecond of any time
_NULL = Raw(b"null")
_NEAR_A_TIE = 0.499  # of a nanosecond: which way such a time rounds depends on digits that a float has lost


class Args(Struct, gc=False):
    """Versions and vendors disagree on the type of most fields, so those are checked when they become columns."""

    correlation: Any = UNKNOWN
    external_id: Any = field(default=UNKNOWN, name="External id")
    old_external_id: Any = field(default=UNKNOWN, name="external id")
    device: Any = None
    stream: Any = None
    grid: Raw = _NULL
    block: Raw = _NULL
    registers: Any = field(default=UNKNOWN, name="registers per thread")
    shared_bytes: Any = field(default=UNKNOWN, name="shared memory")
    occupancy_pct: Any = field(default=None, name="est. achieved occupancy %")
    bytes: Any = UNKNOWN
    shapes: Raw = field(default=_NULL, name="Input Dims")
    old_shapes: Raw = field(default=_NULL, name="Input dims")
    stack: Any = field(default=None, name="Call stack")
    change: Any = field(default=0, name="Bytes")
    address: Any = field(default=UNKNOWN, name="Addr")
    device_id: Any = field(default=0, name="Device Id")
    device_type: Any = field(default=UNKNOWN, name="Device Type")
    allocated: Any = field(default=UNKNOWN, name="Total Allocated")
    reserved: Any = field(default=UNKNOWN, name="Total Reserved")


NO_ARGS = Args()


class Event(Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = 0
    tid: int | float | str | None = 0
    ts: Any = None
    dur: Any = None
    args: Args | None = None


class InexactError(Exception):
    """A float has lost some of a time's nanoseconds, so the events must be decoded again with decimals."""


def nanoseconds(microseconds: Sequence[Any]) -> Ints:
    """Exactly, rounded half to even. A value that is no time at all becomes UNREADABLE."""
    kinds = set(map(type, microseconds))
    if kinds <= {int, float}:
        with suppress(OverflowError):
            return _from_floats(np.fromiter(microseconds, np.float64, len(microseconds)), float in kinds)
    if float in kinds:
        raise InexactError
    return np.fromiter(map(_exact_ns, microseconds), np.int64, len(microseconds))


def _from_floats(microseconds: Floats, fractional: bool) -> Ints:
    if np.abs(microseconds).max() >= (_EXACT_FLOAT_US if fractional else MAX_NS // 1000):
        raise OverflowError
    whole = np.floor(microseconds)
    fraction_ns = (microseconds - whole) * 1000
    if np.abs(fraction_ns - np.rint(fraction_ns)).max() > _NEAR_A_TIE:
        raise InexactError
    exact: Ints = whole.astype(np.int64) * 1000 + np.rint(fraction_ns).astype(np.int64)
    return exact


def _exact_ns(microseconds: object) -> int:
    try:
        value = Decimal(str(microseconds)).scaleb(3)
        return int(value.to_integral_value(ROUND_HALF_EVEN)) if abs(value) < MAX_NS else UNREADABLE
    except ArithmeticError:
        return UNREADABLE


def integers(values: Sequence[Any]) -> Ints:
    try:
        return np.fromiter(values, np.int64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(integer, values), np.int64, len(values))


def integer(value: object) -> int:
    """Also of `"0x7f"` and `"stream 7"`. An address above 2**63 loses its top bit."""
    if isinstance(value, str) and (digits := re.search(r"\b(?:(0x[0-9a-f]{1,16})|(\d{1,20}))\s*$", value)):
        value = int(digits[1], 16) if digits[1] else int(digits[2])
    if isinstance(value, int | float | Decimal) and 0 <= value < 2**64:
        return int(value) % 2**63
    return UNKNOWN


def small_integers(values: Sequence[Any]) -> Ints:
    numbers = integers(values)
    return np.where((numbers >= 0) & (numbers < 2**31), numbers, UNKNOWN)


def figures(values: Sequence[Any]) -> Floats:
    try:
        found = np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        found = np.array([value if type(value) in (int, float) and 0 <= value < 1e300 else np.nan for value in values])
    return np.where(np.isfinite(found) & (found >= 0), found, np.nan)


def texts(raws: Sequence[Raw]) -> list[bytes]:
    """Several times as fast as `bytes` on each. JSON never holds a NUL."""
    return b"\0".join(raws).split(b"\0")


def dimensions(raws: Sequence[Raw]) -> Ids:
    """Three sizes for each, of which there are few distinct."""
    rows: dict[bytes, int] = defaultdict(lambda: len(rows))
    picks = integers([rows[text] for text in texts(raws)])
    return np.array([_three_sizes(text) for text in rows], np.int32)[picks]


@lru_cache(maxsize=4096)
def _three_sizes(text: bytes) -> tuple[int, ...]:
    sizes = msgspec.json.decode(text)
    if not isinstance(sizes, list) or not 1 <= len(sizes) <= 3:
        return (UNKNOWN,) * 3
    return (*small_integers(sizes).tolist(), 1, 1)[:3]
