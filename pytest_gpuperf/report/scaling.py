"""Charts of a parametrised test: its time against its size, with its rivals together, and the ratio of their times."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.report import axes
from pytest_gpuperf.report.speedups import Table
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import Row, heading

MOST_LINES = 6  # as many as there are colours for; more go to another chart
# What tells cases apart besides their parameters. None of these can be a parameter's name.
_COLUMN, _MEASUREMENT, _OWN_ID = "(implementation)", "(measurement)", "(id)"
_RIVAL_NAMES = (_COLUMN, _MEASUREMENT, "provider", "implementation", "impl", "backend", _OWN_ID)


class Mark(Struct, frozen=True, rename="camel"):
    """Places are shares of the axes, from 0 to 1."""

    x: float
    y: float
    old_y: float | None
    fails: bool
    tip: str


class Line(Struct, frozen=True):
    name: str
    colour: int
    marks: Sequence[Mark]


class Chart(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str
    subject: str
    """The test, and the values of the parameters that are the same throughout the chart."""
    title: str
    target: str
    x_title: str
    x_ticks: Sequence[axes.Tick]
    y_ticks: Sequence[axes.Tick]
    joined: bool
    """False where the cases lie on no one scale, so that a line between them would mean nothing."""
    level: float | None = None
    """The place of a ratio of 1."""
    lines: Sequence[Line]


@dataclass(frozen=True)
class _Case:
    row: Row
    benchmark: Benchmark
    values: dict[str, str]
    speedup: speedups.Ratio | None
    """As in its table of speed-ups, if its test has `relative_to`."""

    def at(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self.values.get(name, units.UNKNOWN) for name in names)

    def named(self, names: Sequence[str]) -> str:
        pairs = zip(names, self.at(names), strict=True)
        return printable(", ".join(text if name[0] == "(" else f"{name}={text}" for name, text in pairs))


def charts(rows: Sequence[Row], tables: Sequence[Table]) -> tuple[list[Chart], dict[str, list[int]]]:
    """The charts, in the order of the rows, and for each row's key the indices of the charts that show it."""
    tests: dict[tuple[Target, str], list[_Case]] = defaultdict(list)
    ratios = {(table.target, cell.id): cell.speedup for table in tables for row in table.rows for cell in row.cells}
    benchmarks = filter(None, (row.result.benchmark for row in rows))
    places = {each.test: each.relative for each in benchmarks if each.relative and not each.relative.column}
    for row in rows:
        if (benchmark := row.result.benchmark) and row.new_s and (parts := TestId.parse(benchmark.test)).case:
            # Only one of a test's measurements need say which of them is the reference.
            values = _values(replace(benchmark, relative=benchmark.relative or places.get(benchmark.test)))
            tests[benchmark.target, parts.function].append(_Case(row, benchmark, values, ratios.get(benchmark.key)))
    found: list[Chart] = []
    shown_in: dict[str, list[int]] = defaultdict(list)
    for (_, test), cases in tests.items():
        for chart, shown in _charts_of(test, cases):
            for case in shown:
                shown_in[case.row.key].append(len(found))
            found.append(chart)
    return found, shown_in


def _values(benchmark: Benchmark) -> dict[str, str]:
    """A parameter that is no plain value, such as a function, is known only by its words in the test's id."""
    measurement = benchmark.measurement or ""
    if relative := benchmark.relative:
        return relative.row | {
            _COLUMN: speedups.column(benchmark),
            _MEASUREMENT: measurement if relative.column else "",
        }
    values = {name: text.strip("'") for name, text in benchmark.workload.parameters.items()}
    known = {word for text in values.values() for word in (*text.split("-"), text.rpartition(".")[2])}
    words = TestId.parse(benchmark.test).case[1:-1].split("-")
    own = [word for word in words if word not in known and re.sub(r"\d+$", "", word) not in values]
    return values | {_MEASUREMENT: measurement, _OWN_ID: "-".join(own)}


def _charts_of(test: str, cases: Sequence[_Case]) -> Iterator[tuple[Chart, Sequence[_Case]]]:
    names = [name for name in dict.fromkeys(name for case in cases for name in case.values) if _count(cases, name) > 1]
    plain = [name for name in names if name != _OWN_ID]
    names = plain if _count(cases, *plain) == len(cases) else names
    rival = next((name for name in _RIVAL_NAMES if name in names), None)
    if not (axis := _axis(cases, [name for name in names if name != rival], has_rivals=bool(rival))):
        return
    # A parameter that only follows the axis tells no cases apart.
    rest = [name for name in names if name not in (*axis, rival) and _count(cases, *axis, name) > _count(cases, *axis)]
    by_line, by_chart = ([rival], rest) if rival else (rest, [])
    colours = {name: index for index, name in enumerate(sorted({case.named(by_line) for case in cases}))}
    for setting, members in _grouped(cases, by_chart).items():
        title, lines = printable(f"{test}, {setting}" if setting else test), _grouped(members, by_line)
        for start in range(0, len(colours), MOST_LINES):
            some = {name: lines[name] for name in sorted(lines) if start <= colours[name] < start + MOST_LINES}
            if shown := [case for line in some.values() for case in line]:
                x = _Scale(members, axis)
                yield _times(title, x, some, colours), shown
                if rival and (ratios := _ratios(title, x, some, colours, _reference(lines))):
                    yield ratios, shown


def _count(cases: Sequence[_Case], *names: str) -> int:
    return len({case.at(names) for case in cases})


def _grouped(cases: Sequence[_Case], names: Sequence[str]) -> dict[str, list[_Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.named(names)].append(case)
    return groups


def _numbers(texts: Sequence[str]) -> tuple[float, ...]:
    """Of numbers and shapes; empty if any is neither."""
    try:
        found = tuple(float(part) for text in texts for part in text.strip("()").split(","))
    except ValueError:
        return ()
    return found if math.isfinite(math.prod(found)) else ()


def _axis(cases: Sequence[_Case], names: Sequence[str], has_rivals: bool) -> list[str]:
    """The numeric parameter with the most values, and those that are swept along with it rather than across it."""
    numeric = [name for name in names if all(_numbers(case.at([name])) for case in cases)]
    main = max(numeric or (names if has_rivals else ()), key=lambda name: _count(cases, name), default=None)
    if main not in numeric:
        return [main] if main else []
    along = (name for name in numeric if 2 * _count(cases, main, name) <= _count(cases, main) * _count(cases, name))
    return list(dict.fromkeys([*along, main]))


class _Scale:
    """Sizes lie on a scale if each is at least the one before in every dimension. Other cases are set side by side."""

    def __init__(self, cases: Sequence[_Case], names: Sequence[str]) -> None:
        self.names = names
        points = sorted({case.at(names) for case in cases}, key=lambda at: (math.prod(_numbers(at)), _numbers(at), at))
        numbers = list(map(_numbers, points))
        self.joined = all(numbers) and all(
            len(a) == len(b) and math.prod(a) < math.prod(b) and all(map(float.__le__, a, b))
            for a, b in pairwise(numbers)
        )
        self.title = printable(", ".join(name.strip("()") for name in names))
        if self.joined:
            axis = axes.Axis(list(map(math.prod, numbers)))
            self._places = {at: axis.place(math.prod(each)) for at, each in zip(points, numbers, strict=True)}
            if axis.logarithmic:
                self.title += " (log scale)"
        else:
            self._places = {at: round((index + 0.5) / len(points), 4) for index, at in enumerate(points)}
        self.ticks = axes.spaced([(place, printable(", ".join(at))) for at, place in self._places.items()])

    def place(self, case: _Case, line: int, lines: int) -> float:
        """Marks that no line joins stand a little apart, so that none hides another."""
        apart = 0 if self.joined else (line - (lines - 1) / 2) * min(0.5 / len(self._places) / lines, 0.025)
        return round(self._places[case.at(self.names)] + apart, 4)


_Lines = dict[str, list[_Case]]
_Figures = dict[str, list[tuple[_Case, float, float | None, str]]]


def _times(title: str, x: _Scale, lines: _Lines, colours: dict[str, int]) -> Chart:
    def figures(case: _Case) -> tuple[_Case, float, float | None, str]:
        now_s, old_s = case.benchmark.median_s, case.row.old_s if case.row.result.comparison else None
        baseline = f", baseline {units.duration(old_s)}" if old_s else ""
        return case, now_s, old_s, units.duration(now_s) + baseline

    return _chart("time", "Time of", title, x, {name: [*map(figures, lines[name])] for name in lines}, colours)


def _reference(lines: _Lines) -> tuple[str, list[_Case]]:
    """The one that `relative_to` names, or else the rival that is not gated, or else the slowest."""
    if declared := next(filter(None, (case.benchmark.relative for line in lines.values() for case in line)), None):
        return printable(declared.reference), []
    return max(
        lines.items(),
        key=lambda line: (
            not any(case.benchmark.policy.gate for case in line[1]),
            sum(math.log(case.benchmark.median_s) for case in line[1]) / len(line[1]),
        ),
    )


def _ratios(
    title: str, x: _Scale, lines: _Lines, colours: dict[str, int], reference: tuple[str, list[_Case]]
) -> Chart | None:
    references = {case.at(x.names): case.benchmark for case in reference[1]}
    figures: _Figures = defaultdict(list)
    for name, line in lines.items():
        for case in line:
            other = references.get(case.at(x.names))
            if case.speedup:
                figures[name].append((case, case.speedup.value, None, str(case.speedup)))
            elif other and name != reference[0] and not speedups.unlike(case.benchmark, other):
                ratio = other.median_s / case.benchmark.median_s
                figures[name].append((case, ratio, None, f"{speedups.times(ratio)}x"))
    return _chart("speedup", f"Speed-up over {reference[0]} in", title, x, figures, colours) if figures else None


def _chart(kind: str, caption: str, subject: str, x: _Scale, figures: _Figures, colours: dict[str, int]) -> Chart:
    is_ratio = kind == "speedup"
    every = [each for line in figures.values() for each in line]
    values = [value for _, now, old, _ in every for value in (now, old) if value]
    y = axes.Axis([*values, 1.0] if is_ratio else values)
    lines = []
    for index, (name, line) in enumerate(figures.items()):
        marks = [
            Mark(
                x.place(case, index, len(figures)),
                y.place(now),
                y.place(old) if old else None,
                case.row.result.fails,
                f"{', '.join(filter(None, (name, case.named(x.names))))}: {text}",
            )
            for case, now, old, text in line
        ]
        lines.append(Line(name or "time", colours[name] % MOST_LINES, sorted(marks, key=lambda mark: mark.x)))
    return Chart(
        kind=kind,
        subject=subject,
        title=f"{caption} {subject}",
        target=heading(every[0][0].benchmark.target),
        x_title=x.title,
        x_ticks=x.ticks,
        y_ticks=y.ticks("{:.4g}x".format if is_ratio else units.duration),
        joined=x.joined,
        level=y.place(1) if is_ratio else None,
        lines=lines,
    )
