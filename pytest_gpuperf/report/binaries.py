"""The kernels of a binary, and the changes between two, as lines of text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records import units
from pytest_gpuperf.records.footprint import BinaryKernel, Status
from pytest_gpuperf.report.text import wrap_lines

MOST_HARMFUL, MOST_OTHERS = 50, 10  # entries printed under each heading, unless all are asked for
_ROW = "{:<8} {:>4} {:>10} {:>10}  {:<12}  {}"


def listing(rows: Sequence[BinaryKernel]) -> Iterator[str]:
    """A name is never cut or wrapped, so that it can be searched for."""
    yield _ROW.format("arch", "regs", "local", "code", "digest", "kernel")
    for row in rows:
        registers = units.UNKNOWN if row.registers is None else row.registers
        sizes = map(units.size, (row.local_bytes, row.instruction_bytes))
        yield _ROW.format(row.architecture, registers, *sizes, row.digest, _name(row))
    counts = Counter(row.architecture for row in rows)
    listed = ", ".join(f"{counts[name]} for {name}" for name in sorted(counts, key=Architecture.parse))
    yield f"{units.counted(len(rows), 'kernel')}: {listed}"


def changes(rows: Sequence[BinaryKernel], whole: bool) -> Iterator[str]:
    """The harmful changes come last, next to the totals."""
    harmless = [row for row in rows if not row.harmful]
    for architecture, status in _whole_architectures(rows).items():
        yield f"All code for {architecture} is {status}."
        harmless = [row for row in harmless if row.architecture != architecture]
    for heading, status in (("Gone", "gone"), ("New", "new"), ("Changed, in no way that is known to hurt", "changed")):
        yield from _section(heading, [row for row in harmless if row.status == status], None if whole else MOST_OTHERS)
    harmful = [row for row in rows if row.harmful]
    yield from _section("Harmful", harmful, None if whole else MOST_HARMFUL)
    counts = Counter(row.status for row in rows)
    for fact, count in Counter(each.fact for row in rows for each in row.findings if each.kind == "compiler").items():
        yield f"For {units.counted(count, 'kernel')}, {fact}."
    if unread := Counter(row.architecture for row in rows for each in row.findings if each.kind == "unread"):
        yield (
            f"nvdisasm cannot read the code for {', '.join(sorted(unread, key=Architecture.parse))}, "
            f"so {units.counted(unread.total(), 'changed kernel')} could be judged only by local memory."
        )
    totals = ", ".join(f"{counts[status]} {status}" for status in get_args(Status))
    yield f"{totals}; {len(harmful) or 'none'} harmful"


def _whole_architectures(rows: Sequence[BinaryKernel]) -> dict[str, Status]:
    """Those that only one of the files has."""
    statuses = defaultdict(set)
    for row in rows:
        statuses[row.architecture].add(row.status)
    alone: tuple[Status, ...] = ("gone", "new")
    return {
        name: status
        for name in sorted(statuses, key=Architecture.parse)
        for status in alone
        if statuses[name] == {status}
    }


def _section(heading: str, rows: Sequence[BinaryKernel], most: int | None) -> Iterator[str]:
    """Each kernel is one entry, in which architectures that have the same to be said of them stand together."""
    entries: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        said = [each for each in row.findings if (each.harmful if row.harmful else each.kind != "compiler")]
        entries[_name(row)][tuple(map(str, said))].append(row.architecture)
    if not entries:
        return
    yield f"{heading}:"
    for name in sorted(entries)[:most]:
        yield f"  {name}"
        for sentences, architectures in entries[name].items():
            where = ", ".join(sorted(architectures, key=Architecture.parse))
            for text in [f"{where}: {sentence}" for sentence in sentences] or [where]:
                yield from wrap_lines(text, indent="    ", later_indent="      ")
    if most is not None and len(entries) > most:
        yield f"  and {len(entries) - most} more; --all prints them"
    yield ""


def _name(row: BinaryKernel) -> str:
    return f"{row.demangled} [device function]" if row.device_function else row.demangled
