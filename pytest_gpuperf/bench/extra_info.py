"""`gpu_bench.extra_info`: a dictionary that takes only what a result file can hold."""

import math
from collections import UserDict
from typing import Any

import numpy as np

from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.errors import GpuperfError

_DEEPEST = 8


class ExtraInfo(UserDict[str, Any]):
    def __setitem__(self, key: str, value: Any) -> None:
        self.data |= _storable({key: value}, "extra_info")

    def __ior__(self, other: Any) -> "ExtraInfo":  # type: ignore[override,misc]
        self.update(other)
        return self

    def stored(self) -> dict[str, Any]:
        """A copy without credentials, checked again, since a list in it may have grown."""
        return cleaned(dict(_storable(self.data, "extra_info")))


def _storable(value: object, where: str, depth: int = 0) -> Any:
    match value:
        case np.bool_() | np.integer() | np.floating():
            return _storable(value.item(), where)
        case None | bool():
            return value
        case int() if abs(value) < 2**63:
            return int(value)
        case float() if math.isfinite(value):
            return float(value)
        case str() if value.encode(errors="replace").decode() == value:
            return value.encode().decode()
        case list() | tuple() if depth < _DEEPEST:
            return [_storable(each, f"{where}[{index}]", depth + 1) for index, each in enumerate(value)]
        case dict() if depth < _DEEPEST:
            if wrong := [key for key in value if not isinstance(key, str)]:
                raise GpuperfError(f"the keys of {where} must be text, got {wrong[0]!r}")
            return {
                _storable(key, where): _storable(each, f"{where}[{key!r}]", depth + 1) for key, each in value.items()
            }
    what = ascii(value)[:40] if isinstance(value, float | str | list | tuple | dict) else f"a {type(value).__name__}"
    raise GpuperfError(
        f"{where} cannot be stored: it is {what}. Give text, a finite number of up to 64 bits, True, False, None, "
        "or a list or a dict of those; str(value) will do for anything else"
    )
