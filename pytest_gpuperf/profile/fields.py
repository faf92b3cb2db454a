"""The types of the analyses' parameters and fields.

They tell the shell how to read an argument and how to show a value; a number's unit comes from its field's name.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Annotated, Any, SupportsFloat, SupportsInt, TypeVar

from msgspec import Struct, structs

from pytest_gpuperf.profile.table import UNKNOWN

ROWS = 10  # Enough to find what matters, and few enough to read.


class Role(Enum):
    KERNEL = auto()
    """A kernel's name: shortened when shown, and picked by pattern or row number."""
    OPERATOR = auto()
    REGION = auto()
    SAVED = auto()
    COMMAND = auto()
    PROSE = auto()
    """Wrapped, where other text is cut."""
    VERBATIM = auto()
    """Neither wrapped nor cut."""
    JSON_ONLY = auto()
    SIDE_BY_SIDE = auto()
    """A table with a column for each record."""


class Heading(str):
    """Shown in place of a field's name, where that name alone would suggest another command's quantity."""


WorkSpan = Annotated[int, Heading("work span")]
"""From the start of the first kernel, copy, memset or graph to the end of the last."""
Kernel = Annotated[str, Role.KERNEL]
Operator = Annotated[str, Role.OPERATOR]
Prose = Annotated[str, Role.PROSE]
Shape = tuple[int, ...]
Notes = tuple[str, ...]
JSON_ONLY = Role.JSON_ONLY
Record = TypeVar("Record", bound=Struct)


def known(value: SupportsInt) -> int | None:
    return None if int(value) == UNKNOWN else int(value)


def finite(value: SupportsFloat) -> float | None:
    return float(value) if math.isfinite(value) else None


def ratio(part: SupportsFloat | None, whole: SupportsFloat | None) -> float | None:
    return None if part is None or whole is None or not float(whole) else finite(float(part) / float(whole))


def plain(value: Any) -> Any:
    """A column's value as a Python value: a grid or a block is a tuple, and what is unknown is None."""
    if value.ndim:
        return None if value[0] == UNKNOWN else tuple(value.tolist())
    return finite(value) if value.dtype.kind == "f" else None if value == UNKNOWN else value.item()


def record(kind: type[Record], *sources: Mapping[str, Any] | Struct | None, **given: Any) -> Record:
    """Each field that is not given comes from the last source that has one of its name, and is None if none has."""
    found: dict[str, Any] = {}
    for source in filter(None, sources):
        found |= structs.asdict(source) if isinstance(source, Struct) else source
    return kind(**{name: found.get(name) for name in kind.__struct_fields__} | given)


def time_and_launches(time_ns: SupportsInt, launches: SupportsInt, whole_ns: int | None = None) -> dict[str, Any]:
    """The fields that many records give for a group of launches."""
    total_ns, count = int(time_ns), int(launches)
    return {
        "time_ns": total_ns,
        "launches": count,
        "mean_ns": ratio(total_ns, count),
        "share": ratio(total_ns, whole_ns),
    }


def notes_if(*candidates: tuple[object, str]) -> Notes:
    """The sentences whose condition holds."""
    return tuple(sentence for condition, sentence in candidates if condition)
