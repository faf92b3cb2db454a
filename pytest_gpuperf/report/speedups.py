"""Tables of speed-ups as plain records, one for each test with `relative_to`. Every report draws these."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from msgspec import Struct

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.speedups import Ratio, References
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Absence, Judgement, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.facts import items_rate

MEASUREMENT = "measurement"
_STANDING = {Verdict.REGRESSED: "misses", Verdict.UNCHANGED: "meets", Verdict.INCONCLUSIVE: "may miss"}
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

    def lines(self) -> tuple[str, list[str], str]:
        """Word the speed-up, the figures behind it, and how it stands against a required one. Any may be empty."""
        speedup = str(self.speedup or (units.UNKNOWN if self.reason else ""))
        figures = (units.duration(self.time_s), units.size(self.peak_bytes), items_rate(self.items_per_s))
        required = ""
        if self.required and (found := self.judgement):
            required = f"{_STANDING.get(found.verdict, 'not checked for')} {self.required:g}x"
            if found.fails:
                required += ", fails"
        return speedup, [each for each in figures if each != units.UNKNOWN], required


class Case(Struct, frozen=True):
    labels: tuple[str, ...]
    """One for each of the table's `parameters`."""
    cells: tuple[Cell, ...]
    """One for each of its `columns`."""


class Table(Struct, frozen=True, kw_only=True):
    """Its texts come from the user's tests, and are not escaped."""

    test: str
    """The file and the function."""
    target: Target
    parameters: tuple[str, ...]
    """What tells the rows apart. `MEASUREMENT` is last, if it is among them."""
    columns: tuple[str, ...]
    """The implementations. The reference is first."""
    rows: tuple[Case, ...]
    notes: tuple[str, ...]
    """Sentences for below the table: each reason for an n/a once, and what the intervals rest on."""

    @property
    def has_memory(self) -> bool:
        return any(cell.peak_bytes is not None for row in self.rows for cell in row.cells)

    @property
    def legend(self) -> str:
        figures = "the time and the peak memory" if self.has_memory else "the time"
        return f"Speed-up over {self.columns[0]} with its interval, then {figures}"

    def mean(self, column: int) -> str:
        """Word the geometric mean of a column's speed-ups. It has no interval, since the rows share their processes."""
        known = [found.value for row in self.rows if (found := row.cells[column].speedup)]
        if not known:
            return units.UNKNOWN if column else ""
        text = f"{speedups.times(geometric_mean(known))}x"
        return text if len(known) == len(self.rows) else f"{text} ({len(known)} of {len(self.rows)})"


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
    if any(measurement for _, measurement in rows):
        names += (MEASUREMENT,)
    body = tuple(
        Case(
            tuple(dict(parameters).get(name, measurement if name == MEASUREMENT else "") for name in names),
            tuple(cells.get(name) or _empty_cell(dict(parameters), name, own) for name in columns),
        )
        for (parameters, measurement), cells in rows.items()
    )
    return Table(
        test=test,
        target=target,
        parameters=names,
        columns=columns,
        rows=body,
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


def _notes(cells: Sequence[Cell], pairs: Sequence[tuple[Benchmark, Benchmark]]) -> tuple[str, ...]:
    notes = [f"n/a: {cell.reason}" for cell in cells if cell.reason]
    for new, found in pairs:
        if new.relative and new.held != found.held:
            unheld = new.relative.reference if new.held else speedups.column(new)
            notes.append(f"The time of {unheld} includes the host's time to launch it, and its rival's does not")
    if any(cell.speedup and cell.speedup.processes == 1 for cell in cells):
        notes.append("Intervals from one process assume the noise between processes; --gpuperf-runs=5 measures it")
    return tuple(dict.fromkeys(notes))
