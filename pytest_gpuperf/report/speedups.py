"""Tables of speed-ups as plain records, one for each test with `relative_to`. Every report draws these."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from msgspec import Struct

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.speedups import Ratio, References
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Absence, Judgement, Result

MEASUREMENT = "measurement"
_Place = tuple[tuple[tuple[str, str], ...], str]
"""A row: its parameters, and its measurement's name where that is not what the columns are."""


class Cell(Struct, frozen=True, kw_only=True):
    id: str | None = None
    """Of the benchmark. It and the figures are None where nothing was measured."""
    time_s: float | None = None
    peak_bytes: int | None = None
    items_per_s: float | None = None
    speedup: Ratio | None = None
    """None in the reference's own column, and where `reason` says why."""
    reason: str | None = None
    """Why the time or the speed-up is n/a, as a sentence that names the column which it is about."""
    required: float | None = None
    judgement: Judgement | None = None
    """On the required speed-up."""


class Row(Struct, frozen=True):
    labels: tuple[str, ...]
    """One for each of the table's `parameters`."""
    cells: tuple[Cell, ...]
    """One for each of its `columns`."""


class Mean(Struct, frozen=True):
    """The geometric mean of a column's speed-ups. It has no interval, since the rows share their processes."""

    speedup: float
    rows: int
    """How many have a speed-up."""


class Table(Struct, frozen=True, kw_only=True):
    """Its texts come from the user's tests, and are not escaped."""

    test: str
    """The file and the function."""
    target: Target
    parameters: tuple[str, ...]
    """What tells the rows apart. `MEASUREMENT` is last, if it is among them."""
    columns: tuple[str, ...]
    """The implementations. The reference is first."""
    rows: tuple[Row, ...]
    means: tuple[Mean | None, ...]
    """One for each column."""
    notes: tuple[str, ...]
    """Sentences for below the table: each reason for an n/a once, and what the intervals rest on."""


def tables(report: Report) -> list[Table]:
    references = References(filter(None, (result.benchmark for result in report.results)), report.absences)
    tests: dict[tuple[Target, str, str], list[tuple[Benchmark, Result]]] = defaultdict(list)
    for result in report.results:
        if (new := result.benchmark) and new.relative and new.runs:
            tests[new.target, TestId.parse(new.test).function, new.relative.reference].append((new, result))
    return [_table(*key, tests[key], references, report.absences) for key in sorted(tests)]


def _table(
    target: Target,
    test: str,
    reference: str,
    members: Sequence[tuple[Benchmark, Result]],
    references: References,
    absences: Sequence[Absence],
) -> Table:
    rows: dict[_Place, dict[str, Cell]] = defaultdict(dict)
    pairs = []
    for new, result in sorted(members, key=lambda member: member[0].relative.order if member[0].relative else ()):
        assert new.relative
        cells = rows[tuple(new.relative.row.items()), (new.measurement or "") if new.relative.column else ""]
        found = references.of(new)
        if isinstance(found, Absence):
            cells.setdefault(reference, Cell(reason=f"{reference} has no time: {found.reason}"))
        else:
            cells[reference] = _cell(found)
            pairs.append((new, found))
        if not speedups.is_reference(new):
            cells[speedups.column(new)] = _rival_cell(new, result, found, reference)
    own = [each for each in absences if TestId.parse(each.test).function == test]
    places = [each.relative for each in own if each.relative and each.relative.reference == reference]
    unmeasured = [", ".join(place.column.values()) for place in places if place.column]
    columns = tuple(dict.fromkeys([reference, *(name for cells in rows.values() for name in cells), *unmeasured]))
    names = tuple(dict.fromkeys(name for parameters, _ in rows for name, _ in parameters))
    named = any(measurement for _, measurement in rows)
    body = tuple(
        Row(
            (*(dict(parameters).get(name, "") for name in names), *[measurement] * named),
            tuple(cells.get(name) or _empty_cell(dict(parameters), name, own) for name in columns),
        )
        for (parameters, measurement), cells in rows.items()
    )
    return Table(
        test=test,
        target=target,
        parameters=(*names, *[MEASUREMENT] * named),
        columns=columns,
        rows=body,
        means=tuple(_mean(row.cells[index] for row in body) for index in range(len(columns))),
        notes=_notes([cell for row in body for cell in row.cells], pairs),
    )


def _cell(benchmark: Benchmark, **more: object) -> Cell:
    figures = {"time_s": benchmark.median_s, "peak_bytes": benchmark.footprint.peak_bytes}
    return Cell(id=benchmark.id, items_per_s=benchmark.items_per_s, **figures, **more)  # type: ignore[arg-type]


def _rival_cell(new: Benchmark, result: Result, found: Benchmark | Absence, reference: str) -> Cell:
    required = {"required": new.policy.min_speedup, "judgement": speedups.judgement_of(result)}
    if isinstance(found, Absence):
        return _cell(new, reason=f"{reference} has no time: {found.reason}", **required)
    if flaw := speedups.unlike(new, found):
        return _cell(new, reason=f"{speedups.column(new)} has no speed-up: {flaw}", **required)
    return _cell(new, speedup=speedups.ratio(new, found), **required)


def _empty_cell(parameters: dict[str, str], column: str, absences: Sequence[Absence]) -> Cell:
    for absence in absences:
        place = absence.relative
        heading = place and (", ".join(place.column.values()) or absence.measurement or column)
        if place and place.row == parameters and heading == column:
            return Cell(reason=f"{column} has no time: {absence.reason}")
    return Cell(reason=f"{column} has no time: it was not measured in this run")


def _mean(cells: Iterable[Cell]) -> Mean | None:
    known = [cell.speedup.value for cell in cells if cell.speedup]
    return Mean(geometric_mean(known), len(known)) if known else None


def _notes(cells: Sequence[Cell], pairs: Sequence[tuple[Benchmark, Benchmark]]) -> tuple[str, ...]:
    notes = [f"n/a: {cell.reason}" for cell in cells if cell.reason]
    for new, found in pairs:
        if new.relative and new.held != found.held:
            unheld = new.relative.reference if new.held else speedups.column(new)
            notes.append(f"The time of {unheld} includes the host's time to launch it, and its rival's does not")
    if any(cell.speedup and cell.speedup.processes == 1 for cell in cells):
        notes.append("Intervals from one process assume the noise between processes; --gpuperf-runs=5 measures it")
    return tuple(dict.fromkeys(notes))
