"""A record's fields as text. The end of a field's name gives its unit, and the rest its heading."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_gpuperf.profile.fields import Heading, Role
from pytest_gpuperf.records import units
from pytest_gpuperf.report.text import printable


def _duration(value_ns: float) -> str:
    return units.duration(value_ns / 1e9) if value_ns else "0"


def _moment(value_ns: int) -> str:
    return f"{value_ns / 1e6:.3f} ms"


# The end of a name, what of it stays in the heading, and the format. The first that fits is used.
_UNITS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("start_ns", "start", _moment),
    ("at_ns", "at", _moment),
    ("delta_ns", "delta", lambda value: "+" * (value > 0) + _duration(value)),
    ("_ns", "", _duration),
    ("peak_bytes_per_s", "peak bandwidth", lambda value: units.rate(value, "B")),
    ("_bytes_per_s", "", lambda value: units.rate(value, "B")),
    ("peak_flops_per_s", "peak compute", lambda value: units.rate(value, "FLOP")),
    ("_flops_per_s", "", lambda value: units.rate(value, "FLOP")),
    ("flops_per_byte", "FLOP/B", "{:.3g}".format),
    ("dram_pct", "DRAM of peak", "{:.1f}%".format),
    ("_pct", "", "{:.1f}%".format),
    ("memcpy_bytes", "memcpy size", units.size),
    ("never_freed_bytes", "their size", units.size),
    ("_bytes", "", units.size),
    ("share", "share", units.percent),
    ("share_of_launches", "share of launches", units.percent),
    ("spread", "spread", units.percent),
    ("per_launch_change", "per launch", units.change),
    ("change", "change", units.change),
    ("grid", "grid", units.shape),
    ("block", "block", units.shape),
)
_CAPITALS = {"gpu", "cpu", "dram", "l1", "l2"}


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
    return ", ".join(map(_plain, value)) if isinstance(value, tuple) else printable(str(value))


@dataclass(frozen=True)
class Field:
    name: str
    heading: str
    role: Role | None
    holds_records: bool
    _format: Callable[[Any], str]

    def text(self, value: object) -> str:
        return units.UNKNOWN if value is None else self._format(value)


def role_of(hint: object) -> Role | None:
    return hint if isinstance(hint, Role) else next(filter(None, map(role_of, typing.get_args(hint))), None)


def _holds_records(hint: object) -> bool:
    return hasattr(hint, "__struct_fields__") or any(map(_holds_records, typing.get_args(hint)))


@cache
def fields_of(record_type: type) -> tuple[Field, ...]:
    """Those that are shown."""
    found = []
    for name, hint in typing.get_type_hints(record_type, include_extras=True).items():
        if not name.startswith("_") and role_of(hint) is not Role.JSON_ONLY:
            ending, kept, formatter = next((unit for unit in _UNITS if name.endswith(unit[0])), ("", "", _plain))
            words = (name.removesuffix(ending) + kept).split("_")
            heading = " ".join(word.upper() if word in _CAPITALS else word for word in words)
            heading = next((each for each in typing.get_args(hint) if isinstance(each, Heading)), heading)
            found.append(Field(name, heading, role_of(hint), _holds_records(hint), formatter))
    return tuple(found)
