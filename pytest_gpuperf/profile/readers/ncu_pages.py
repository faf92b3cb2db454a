"""The details page and the raw page of Nsight Compute's CSV, as launches with cells of text."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from sys import intern
from typing import NamedTuple

from pytest_gpuperf.profile.readers import nvtx_names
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
                    ranges = [each for at in self._ranges for each in nvtx_names.in_ncu_cell(row[at])]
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
