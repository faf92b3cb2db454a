"""The details page and the raw page of Nsight Compute's CSV: launches, their cells, and the figures in those."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from sys import intern
from typing import NamedTuple

from pytest_gpuperf.profile.readers import labels
from pytest_gpuperf.records.errors import GpuperfError

AGAIN = "Export it again with `ncu --csv`"
_NAME_COLUMNS = ("kernel name", "demangled name", "function name")
_HEADER = re.compile(
    r'(?:^|[,;\t|])[ "]*(?:Kernel|Demangled|Function) Name[ "]*([,;\t|])', re.IGNORECASE | re.MULTILINE
)
_IDENTITY = ("process id", "context", "stream", "block size", "grid size", "device", "device name", "cc")
_DETAILS = ("section name", "metric name", "metric unit", "metric value")
_RULES = ("rule name", "rule description", "estimated speedup")
_RANGE_KINDS = ("start/stop", "push/pop")
_UNIT_IN_TITLE = re.compile(r"(.*?)(?: \[(.*)\])?", re.DOTALL)
_INSTANCES = re.compile(r" [({].*", re.DOTALL)


_GROUPING = " \u00a0\u202f'\u2019"
_TRUSTED_DIGITS = 6  # what a spreadsheet keeps when it writes a large figure with an exponent
_PREFIXES = {"n": -9, "u": -6, "\u00b5": -6, "\u03bc": -6, "m": -3, "": 0, "K": 3, "k": 3, "M": 6, "G": 9, "T": 12}
_BASES = {"s": "s", "second": "s", "byte": "byte", "B": "byte", "hz": "hz", "Hz": "hz"}
_UNIT = re.compile(f"({'|'.join(_PREFIXES)})({'|'.join(_BASES)})s?")


class Cell(NamedTuple):
    section: str
    metric: str
    unit: str
    text: str
    line: int


@dataclass
class ProfiledLaunch:
    name: str
    identity: dict[str, str]
    ranges: list[str]
    """The NVTX ranges around it, outermost first."""
    cells: list[Cell] = field(default_factory=list)
    rules: list[tuple[str, ...]] = field(default_factory=list)


def read_launches(text: str) -> tuple[list[ProfiledLaunch], str] | None:
    """With the delimiter. None if there is no header; what comes before it is the program's own output."""
    for found in _HEADER.finditer(text):
        start, end = text.rfind("\n", 0, found.start() + 1) + 1, text.find("\n", found.end())
        if end < 0:
            raise GpuperfError(f"it is truncated in or after its header. {AGAIN}")
        rows = _rows(text[start:], found[1], text.count("\n", 0, start))
        header = next(rows, (0, []))[1]
        titles = [title.lower() for title in header]
        if "id" in titles and any(name in titles for name in _NAME_COLUMNS):
            return _Page(header).launches(rows, whole=text.endswith("\n")), found[1]
        if titles[:1] == ["kernel name"] and '"Address","Source"' in text[end : end + 100]:
            raise GpuperfError("it is the source page. Export it again with --page details or --page raw")
        if "invocations" in titles:
            raise GpuperfError("it is a summary, with no single launches. Export it again without --print-summary")
        if "Process ID" in "".join(header) and len(list(filter(None, header))) == 1:
            raise GpuperfError(f"a spreadsheet has put each of its rows into a single cell. {AGAIN}")
        break
    return None


def _rows(text: str, delimiter: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    lines = ("\n" if line.startswith("==") else line for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield lines_before + reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        cause = "truncated" if "end of data" in str(error) else f"not valid CSV ({error})"
        raise GpuperfError(f"it is {cause} at line {lines_before + reader.line_num}. {AGAIN}") from None


class _Page:
    def __init__(self, header: list[str]) -> None:
        self._header = header
        self._at = {title.lower(): at for at, title in reversed(list(enumerate(header)))}
        self._id, self._name = self._at["id"], next(self._at[name] for name in _NAME_COLUMNS if name in self._at)
        self._ranges = [at for kind in _RANGE_KINDS for title, at in self._at.items() if kind in title]
        self._is_details = "metric name" in self._at
        titles = {at: _UNIT_IN_TITLE.fullmatch(title) for at, title in enumerate(header) if "__" in title}
        self._metrics = {at: title[1].lower() for at, title in titles.items() if title}
        self._units = {at: title[2] or "" for at, title in titles.items() if title}
        if self._is_details and (lacking := [title for title in _DETAILS[2:] if title not in self._at]):
            raise GpuperfError(f"it has no column {lacking[0].title()}. {AGAIN}")
        needed = [self._at[title] for title in _DETAILS[1:]] if self._is_details else self._metrics
        if not needed:
            raise GpuperfError(f"none of its columns is a metric of Nsight Compute's. {AGAIN}")
        self._content = [self._at.get("rule name", -1), *needed] if self._is_details else needed
        self._width = max(self._id, self._name, *needed) + 1

    def launches(self, rows: Iterator[tuple[int, list[str]]], whole: bool) -> list[ProfiledLaunch]:
        """Rows with no content are the program's own output, or the small tables that some sections print."""
        launches: dict[tuple[str, ...], ProfiledLaunch] = {}
        line, width, number = 0, 0, ""
        for line, row in rows:
            width, is_header = len(row), row == self._header
            if any(row[len(self._header) :]):
                raise GpuperfError(f"line {line} has more cells than the header: a separator is not quoted. {AGAIN}")
            row += [""] * (len(self._header) + 1 - width)
            number, name = row[self._id], row[self._name]
            if not number and not name:
                self._units |= {at: row[at] for at in self._metrics if row[at]}
            elif not is_header and any(row[at] for at in self._content):
                if not (name and number[:1].isdigit()):
                    raise GpuperfError(f"line {line} lacks the ID or the kernel name of its launch. {AGAIN}")
                key = (number, name, row[self._at.get("process id", -1)])
                if key not in launches:
                    identity = {title: row[self._at.get(title, -1)] for title in _IDENTITY}
                    ranges = [each for at in self._ranges for each in labels.ranges_in_ncu_cell(row[at])]
                    launches[key] = ProfiledLaunch(name, identity, ranges)
                self._add(launches[key], row, line)
        if not whole and number[:1].isdigit() and width < min(self._width + 1, len(self._header)):
            raise GpuperfError(f"it is truncated at line {line}. {AGAIN}")
        return list(launches.values())

    def _add(self, launch: ProfiledLaunch, row: list[str], line: int) -> None:
        if not self._is_details:
            launch.cells += [
                Cell("", name, self._units[at], _figure(row[at]), line) for at, name in self._metrics.items()
            ]
            return
        section, metric, unit, value = [intern(row[self._at.get(title, -1)]) for title in _DETAILS]
        if metric:
            launch.cells.append(Cell(section, metric, unit, _figure(value), line))
        elif (rule := tuple(row[self._at.get(title, -1)] for title in _RULES))[0]:
            launch.rules.append(rule)


def _figure(cell: str) -> str:
    """Without the values or the count of its instances, which follow it in brackets."""
    return _INSTANCES.sub("", cell) if cell[:1].isdigit() and cell[-1] in ")}" else cell


def _spelling(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d{{1,30}}|[1-9]\d{{0,2}}(?:[{group}{_GROUPING}]\d{{3}}){{1,9}}"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d{{1,30}})?|[{point}]\d{{1,30}})(?:[eE][-+]?\d\d?)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def read_figures(lines: Mapping[str, int], delimiter: str) -> dict[str, Decimal]:
    """The value of each cell that is a figure, given the line where each first appears.

    The whole file decides whether `1,234` has a decimal comma: it is refused if it says both, or neither.
    """
    fits = {mark: {cell for cell in lines if spelling.fullmatch(cell)} for mark, spelling in _SPELLINGS.items()}
    point, comma = (min(fits[a] - fits[b], key=lambda cell: (lines[cell], cell), default=None) for a, b in (".,", ",."))
    if point and comma:
        raise GpuperfError(
            f"it mixes number formats: {point!r} at line {lines[point]} and {comma!r} at line {lines[comma]}. "
            "A spreadsheet has rewritten some figures; export it again with `ncu --csv`"
        )
    doubtful = next((cell for cell in lines if cell in fits["."] and re.search("[.,]", cell)), None)
    if doubtful and not (point or comma) and delimiter != ",":
        raise GpuperfError(
            f"{doubtful!r} at line {lines[doubtful]} may have a decimal mark or a thousands separator, and nothing "
            "in the file says which. Export it again with `ncu --csv`"
        )
    mark, group = ",." if comma else ".,"
    plain = str.maketrans(mark, ".", group + _GROUPING)
    values = {cell: Decimal(cell.translate(plain)) for cell in fits[mark]}
    return {cell: value for cell, value in values.items() if not _shortened(value)}


def _shortened(value: Decimal) -> bool:
    """Such as `2.11E+07`, whose other digits are lost."""
    _, digits, exponent = value.as_tuple()
    return int(exponent) > 0 and len(digits) < _TRUSTED_DIGITS


@cache
def base_unit(unit: str) -> tuple[str, Decimal]:
    """`Gbyte/second` is ("byte/s", 10**9). What a figure is for each of, such as a block, is left out."""
    names, exponent = [], 0
    for sign, part in zip((1, -1), unit.split("/", 1), strict=False):
        found = _UNIT.fullmatch(part)
        names.append(_BASES[found[2]] if found else part)
        exponent += sign * _PREFIXES[found[1]] if found else 0
    name = "/".join(names).removesuffix("/block").removesuffix("/thread")
    return "hz" if name == "cycle/s" else name, Decimal(1).scaleb(exponent)
