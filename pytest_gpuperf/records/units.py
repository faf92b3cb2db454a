"""Percentages, durations and rates, read from users and written for them."""

import re
from collections.abc import Sequence

from pytest_gpuperf.records.errors import GpuperfError

_NUMBER = r"\+?(\d+\.?\d*|\.\d+)"
_SECONDS_PER_UNIT = {"min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
UNKNOWN = "n/a"


def parse_percent(value: object) -> float:
    """``"2.5%"`` as 0.025. A bare number is refused: 5 could be 5% or five times."""
    text = str(value).strip()
    if match := re.fullmatch(rf"{_NUMBER}\s*%", text):
        if float(match[1]) == 0:
            raise GpuperfError(f"{value!r} would count any noise as a change; give a percentage above zero")
        return float(match[1]) / 100
    if re.fullmatch(_NUMBER, text) and float(text) > 0:
        raise GpuperfError(f"{value!r} is ambiguous: write '{float(text):g}%' or '{100 * float(text):g}%'")
    raise GpuperfError(f"{value!r} is not a positive percentage, such as '2.5%'")


def parse_duration(value: object) -> float:
    """``"50us"`` as seconds. The unit is required."""
    match = re.fullmatch(rf"(?:under\s+|<\s*)?{_NUMBER}\s*(\S+)", str(value).strip())
    if not match or match[2] not in _SECONDS_PER_UNIT or float(match[1]) == 0:
        raise GpuperfError(f"{value!r} is not a positive duration with a unit (ns, us, ms, s, min), such as '50us'")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def parse_size(value: object) -> int:
    """A whole number of bytes, or text such as ``"64MiB"``."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kKMGT])(i?))?B", str(value).strip())
    if match:
        power = " KMGT".index(match[2].upper()) if match[2] else 0
        return round(float(match[1]) * float((1024 if match[3] else 1000) ** power))
    if isinstance(value, bool) or not str(value).isdecimal():
        raise GpuperfError(f"{value!r} is not a whole number of bytes or a size with a unit, such as '64MiB'")
    return int(str(value))


def duration(seconds: float | None) -> str:
    return _scaled(seconds, (("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)))


def rate(per_s: float | None, unit: str) -> str:
    return _scaled(per_s, ((f"T{unit}/s", 1e12), (f"G{unit}/s", 1e9), (f"M{unit}/s", 1e6), (f"{unit}/s", 1)))


def size(count: int | None) -> str:
    return _scaled(count, (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1)))


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{100 * fraction:.1f}%"


def share(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{100 * fraction:.0f}%"


def shape(sizes: tuple[int, ...]) -> str:
    """A grid or a block, without the trailing ones."""
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1")


def change(fraction: float | None) -> str:
    if fraction is None:
        return UNKNOWN
    if fraction >= 9.995:
        return f"{1 + fraction:.3g}x".replace("e+0", "e")
    return f"{100 * fraction:+.0f}%" if abs(fraction) >= 1 else f"{round(100 * fraction, 1) + 0.0:+.1f}%"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")


def listed(names: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    """Join the first few names, and count the rest: "a, b, c and 3 more"."""
    shown = separator.join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def _scaled(value: float | None, units: tuple[tuple[str, float], ...]) -> str:
    if value is None:
        return UNKNOWN
    unit, scale = next((pair for pair in units if abs(value) >= pair[1]), units[-1])
    return f"{value / scale:.0f} {unit}" if abs(value / scale) >= 1000 else f"{value / scale:.4g} {unit}"


def encodable(text: str) -> str:
    """The text with escapes for what UTF-8 cannot hold, such as the bytes of a file name in another encoding."""
    return text.encode(errors="backslashreplace").decode()
