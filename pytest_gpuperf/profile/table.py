"""A table is a frozen record of NumPy columns of one length."""

from collections.abc import Iterator, Sequence
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNKNOWN = -1
"""In an integer column: the file does not say, or there is no such row. A float column has NaN."""

Ints = NDArray[np.int64]
Ids = NDArray[np.int32]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def column(dtype: type, fill: object = UNKNOWN, *, width: int | None = None, refers: str | None = None) -> Any:
    """`refers` names the attribute of the profile whose rows the column's values are."""
    return field(metadata={"dtype": dtype, "fill": fill, "shape": (width,) if width else (), "refers": refers})


def number(fill: int = UNKNOWN) -> Any:
    return column(np.int64, fill)


def figure() -> Any:
    return column(np.float64, np.nan)


def row_of(table: str) -> Any:
    return column(np.int32, refers=table)


def text() -> Any:
    return row_of("strings")


@dataclass_transform(frozen_default=True, field_specifiers=(column, number, figure, row_of, text))
class Table:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @classmethod
    def schema(cls) -> "tuple[Field[Any], ...]":
        return fields(cls)  # type: ignore[arg-type]

    @classmethod
    def of(cls, rows: int = 0, /, **given: ArrayLike) -> Self:
        """A table of so many rows. A single value is repeated, and a column left out takes its default."""
        columns = {}
        for spec in cls.schema():
            values = np.asarray(given.pop(spec.name, spec.metadata["fill"]), spec.metadata["dtype"])
            shape = (rows, *spec.metadata["shape"])
            if values.size == rows == 0:
                values = values.reshape(shape)
            columns[spec.name] = values if values.shape == shape else np.full(shape, values)
        return cls(**columns, **given)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        tables = [table for table in tables if len(table)]
        if len(tables) < 2:
            return tables[0] if tables else cls.of()
        return cls(**{spec.name: np.concatenate([getattr(t, spec.name) for t in tables]) for spec in cls.schema()})

    def columns(self) -> Iterator[tuple[str, NDArray[Any]]]:
        return ((spec.name, getattr(self, spec.name)) for spec in self.schema())

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """The rows that a mask or an index picks. References to other rows keep their values."""
        return type(self)(**{name: values[rows] for name, values in self.columns()})

    def having(self, **columns: NDArray[Any]) -> Self:
        """A copy with those columns replaced."""
        typed = {name: values.astype(getattr(self, name).dtype, copy=False) for name, values in columns.items()}
        return replace(self, **typed)  # type: ignore[type-var]

    def __len__(self) -> int:
        return len(getattr(self, self.schema()[0].name))


def look_up(values: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """`values[rows]`, and UNKNOWN where the row is."""
    return np.take(np.append(values, np.array([UNKNOWN], values.dtype)), rows)


def distinct(values: Ints | Ids) -> list[int]:
    """In order; quick for a column of few values."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return sorted({*values[:1].tolist(), *values[changes].tolist()})
