"""Lays any record out as text: single values as lines, sequences of records as tables, notes as sentences."""

import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec import Struct

from pytest_gpuperf.profile.fields import Heading, Role
from pytest_gpuperf.profile.shell.short_names import ShortNames, cut
from pytest_gpuperf.records import units
from pytest_gpuperf.records.units import UNKNOWN
from pytest_gpuperf.report.text import WIDTH, aligned, printable, wrap_lines, wrapped

_GAP = "  "
_NARROWEST = 14  # A name cut shorter says nothing.
_RULE = 1  # The line under the headings, which a verbatim column must not stretch past the page.
_PICKABLE = (Role.KERNEL, Role.OPERATOR)


def _duration(value_ns: float) -> str:
    return units.duration(value_ns / 1e9) if value_ns else "0"


def _moment(value_ns: int) -> str:
    return f"{value_ns / 1e6:.3f} ms"


# The end of a name, what of it stays in the heading, and the format. The first that fits is used.
_UNITS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("start_ns", "start", _moment),
    ("at_ns", "at", _moment),
    ("delta_ns", "delta", lambda value: ("+" if value > 0 else "") + _duration(value)),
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


class Page:
    """One command's output. `quiet` names the fields that say nothing here, such as the only device's number.

    A page that is not `printed` only collects its rows and labels, and leaves its tables out.
    """

    def __init__(self, names: ShortNames, quiet: Collection[str], printed: bool) -> None:
        self._names, self._quiet, self._printed = names, quiet, printed
        self.rows: dict[Role, list[str | None]] = {}
        """The full name behind each row number."""
        self.labels: dict[str, str] = {}
        """The full name behind each short one."""

    def text(self, record: Struct) -> str:
        return "\n\n".join("\n".join(block) for block in self._blocks(record) if block)

    def _fields(self, record: Struct) -> list[Field]:
        return [field for field in fields_of(type(record)) if field.name not in self._quiet]

    def _blocks(self, record: Struct, nested: bool = False) -> list[list[str]]:
        fields = self._fields(record)
        single = [field for field in fields if not field.holds_records and field.name != "notes"]
        shown = [field for field in single if not nested or getattr(record, field.name) is not None]
        blocks = [self._lines(record, shown)]
        parts = [field for field in fields if field.holds_records]
        for field in parts:
            value = getattr(record, field.name)
            title = [f"{field.heading[0].upper()}{field.heading[1:]}:"] if len(parts) > 1 else []
            if isinstance(value, Struct):
                first, *rest = self._blocks(value, nested=True)
                blocks += [title + first, *rest]
            elif value and field.role is Role.SIDE_BY_SIDE:
                blocks.append(self._side_by_side(value))
            elif value and any(inner.holds_records for inner in self._fields(value[0])):
                blocks += map(self._entry, value)
            elif value:
                blocks.append(title + self._table(value, WIDTH, numbered=True))
        if not any(blocks):
            blocks.append(["Nothing to show."])
        return [*blocks, [wrapped(note) for note in getattr(record, "notes", ())]]

    def _lines(self, record: Struct, fields: Sequence[Field]) -> list[str]:
        room, rows = WIDTH - max((len(field.heading + _GAP) for field in fields), default=0), []
        for field in fields:
            value = getattr(record, field.name)
            text = self._texts(field, [value], room)[0] if field.role is Role.KERNEL else field.text(value)
            rows.append((field.heading, "\n".join(wrap_lines(text, room))))
        return self._aligned(rows, "ll", ruled=False)

    def _entry(self, record: Struct) -> list[str]:
        """A record that has a table of its own."""
        values = [(field, getattr(record, field.name)) for field in self._fields(record)]
        facts = (f"{f.heading} {f.text(value)}" for f, value in values if not f.holds_records and value is not None)
        tables = (self._table(value, WIDTH - 4, numbered=False) for f, value in values if f.holds_records and value)
        return [wrapped(", ".join(facts)), *(2 * _GAP + line for table in tables for line in table)]

    def _side_by_side(self, records: Sequence[Struct]) -> list[str]:
        fields = [f for f in self._fields(records[0]) if any(getattr(r, f.name) is not None for r in records)]
        margin = max(len(field.heading) for field in fields)
        room = (WIDTH - margin) // len(records) - len(_GAP)
        rows = [(f.heading, *self._texts(f, [getattr(record, f.name) for record in records], room)) for f in fields]
        return self._aligned(rows, "l" * len(rows[0]), ruled=False)

    def _table(self, records: Sequence[Struct], page_width: int, numbered: bool) -> list[str]:
        columns = {field: [getattr(record, field.name) for record in records] for field in self._fields(records[0])}
        columns = {field: values for field, values in columns.items() if any(v not in (None, ()) for v in values)}
        picked = next((field for field in columns if field.role in _PICKABLE), None)
        if numbered and picked and picked.role:
            listed = self.rows.setdefault(picked.role, [])
            numbers = list(range(len(listed) + 1, len(listed) + len(records) + 1))
            listed += columns[picked]
            columns = {Field("#", "#", None, False, str): numbers} | columns
        texts = {field for field, values in columns.items() if any(isinstance(value, str) for value in values)}
        widths = {
            field: max(len(field.heading), *map(len, self._texts(field, values, None)))
            for field, values in columns.items()
        }
        elastic = [field for field in columns if field in texts and field.role is not Role.VERBATIM]
        for _ in range(sum(widths.values()) + len(_GAP) * (len(widths) - 1) - page_width):
            if (widest := max(elastic, key=widths.__getitem__, default=None)) is None or widths[widest] <= _NARROWEST:
                break
            widths[widest] -= 1
        cells = [self._texts(field, values, widths[field]) for field, values in columns.items()]
        rows = [[field.heading for field in columns], *zip(*cells, strict=True)]
        left = [f in texts or (isinstance(v[0], tuple) and f.name not in ("grid", "block")) for f, v in columns.items()]
        lines = self._aligned(rows, "".join("l" if to_left else "r" for to_left in left), ruled=True)
        return [line[:page_width] if number == _RULE else line for number, line in enumerate(lines)]

    def _aligned(self, rows: Sequence[Sequence[str]], align: str, ruled: bool) -> list[str]:
        return aligned(rows, align, ruled) if self._printed else []

    def _texts(self, field: Field, values: Sequence[Any], width: int | None) -> list[str]:
        """With no width, as wide as they would like to be."""
        if field.role is Role.KERNEL:
            full = {printable(name): name for name in values if name is not None}
            labels = self._names.fit(full, width or WIDTH)
            self.labels |= {label: full[name] for name, label in labels.items()}
            return [UNKNOWN if name is None else labels[printable(name)] for name in values]
        texts = [field.text(value) for value in values]
        if width is None or field.role is Role.VERBATIM:
            return texts
        return ["\n".join(wrap_lines(text, width)) if field.role is Role.PROSE else cut(text, width) for text in texts]
