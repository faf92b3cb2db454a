"""The summary of a run or a comparison: a table for each target, then the reasons and warnings."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.kernels.code import tools
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.report import facts, view
from pytest_gpuperf.report.speedup_text import speedup_table
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.text import known_columns, short_names, table, wrap_lines, wrapped

FLOOR_SHARE = 0.2  # past this share of a figure, the events' floor hides much of a change in the kernel
_WIDEST_FLAG = 12


def summary(report: Report, verbose: bool = False) -> str:
    parts, relative = [], tables(report)
    ordered = sorted(view.rows(report), key=lambda row: (row.result.target, _group(row)))
    for target, found in groupby(ordered, key=lambda row: row.result.target):
        rows = list(found)
        results = [row.result for row in rows]
        names = short_names(result.id for result in results)
        parts.append(f"{wrapped(view.heading(target))}\n{_methods(results)}{_verdicts(rows, names, verbose)}")
        parts.append(throughput([result.benchmark for result in results if result.benchmark], names))
        parts += [speedup_table(each) for each in relative if each.target == target]
        remarks = [
            wrapped(f"{label} ({units.listed([names[each] for each in ids])}): {text}")
            for (label, text), ids in view.remarks(results, verbose).items()
        ]
        parts.append("\n".join(remarks))
    parts += [_timer_advice(report.results), _extra_advice(report.results)]
    return "\n\n".join(part for part in parts if part)


def closing_lines(report: Report, aside: str = "") -> list[str]:
    """Return what follows the tables: the count of each verdict, and the warnings."""
    lines = []
    if report.baseline:
        counts = "; ".join(filter(None, (view.tally(report.results) or "nothing", view.unchecked(report))))
        lines.append(f"Against {report.baseline}: {counts}{aside}")
    if counts := view.speedup_tally(report.results):
        lines.append(f"Required speed-ups: {counts}")
    lines += [f"Warning: {warning}" for warning in report.warnings]
    return list(map(wrapped, lines))


def throughput(benchmarks: Sequence[Benchmark], names: Mapping[str, str]) -> str:
    """Lay out the rates and the host's time. A benchmark with neither has no row."""
    rates = {names[benchmark.id]: facts.rates(benchmark) for benchmark in benchmarks}
    rows = [(name, *found.values()) for name, found in rates.items() if set(found.values()) != {units.UNKNOWN}]
    return known_columns(("benchmark", *rates[rows[0][0]]), rows) if rows else ""


def timing_cells(benchmarks: Sequence[Benchmark | None]) -> dict[str, list[str]]:
    """Return the columns of time, memory and spread by header, without the memory if none is known."""
    columns = {
        "time": [units.duration(each.median_s if each else None) for each in benchmarks],
        "memory": [units.size(each.footprint.peak_bytes if each else None) for each in benchmarks],
        "spread": [units.percent(each.spread if each else None) for each in benchmarks],
    }
    if set(columns["memory"]) == {units.UNKNOWN}:
        del columns["memory"]
    return columns


def _methods(results: Sequence[Result]) -> str:
    """Name the timers that were used, with the floor and step of those that know theirs."""
    found: dict[str, str] = {}
    for benchmark in filter(None, (result.benchmark for result in results)):
        for run in () if benchmark.target.on_host else benchmark.runs[:1]:
            floor, step = (units.duration(None if ns is None else ns * 1e-9) for ns in (run.floor_ns, run.step_ns))
            limits = "" if run.floor_ns is None else f" (floor {floor}, step {step})"
            found.setdefault(benchmark.method.timer, f"{benchmark.method.timer}{limits}")
    return f"timer: {', '.join(found.values())}\n" if found else ""


def _timer_advice(results: Sequence[Result]) -> str:
    """Advise a finer timer, once for the whole run, since that is not about any one verdict."""
    measured = [result.benchmark for result in results if result.benchmark and result.benchmark.runs]
    short = [each.id for each in measured if (each.runs[0].floor_ns or 0) * 1e-9 > FLOOR_SHARE * each.median_s > 0]
    if not short:
        return ""
    names = units.listed(list(short_names(short).values()))
    return wrapped(
        f"Over a fifth of the time of {names} is what a pair of CUDA events adds. "
        'timer="cupti" (or --gpuperf-timer=cupti) reads closer to the true time of such short kernels.'
    )


def _extra_advice(results: Sequence[Result]) -> str:
    """Advise the code extra, once for a run in which there was machine code to read and nothing to read it with."""
    footprints = [result.benchmark.footprint for result in results if result.benchmark]
    if not any((each.resources or each.work) and not each.code for each in footprints) or tools.find("nvdisasm"):
        return ""
    return wrapped(
        "The code extra would also compare machine code, and name changes such as new fp64 arithmetic, narrower "
        f"loads or lost tensor cores: {tools.INSTALL}"
    )


def _group(row: view.Row) -> str:
    return (row.result.benchmark and row.result.benchmark.group) or ""


def _verdicts(rows: Sequence[view.Row], names: Mapping[str, str], verbose: bool) -> str:
    """Lay out the main table of one target. What fails is in capitals."""
    benchmarks = [row.result.benchmark for row in rows]
    figures: Sequence[Sequence[str]]
    if rows[0].result.target.timed:
        columns = timing_cells(benchmarks)
        columns["change"] = [view.change_with_interval(row.result.comparison) for row in rows]
        headers, figures = tuple(columns), list(zip(*columns.values(), strict=True))
    else:
        headers = facts.RESOURCES
        figures = [[cell.replace(" (", "\n(") for cell in facts.resource_cells(each)] for each in benchmarks]
    lines: list[Sequence[str]] = []
    group = ""
    for row, cells in zip(rows, figures, strict=True):
        if _group(row) != group:
            group = _group(row)
            lines.append((f"[{group}]", *[""] * (len(headers) + 2)))
        label = view.label(row.result)
        verdict = label.upper().replace(" ", "\n") if row.result.fails else label
        flags = [line for flag in row.flags(verbose) for line in wrap_lines(flag, _WIDEST_FLAG)]
        lines.append((names[row.result.id], *cells, verdict, "\n".join(flags)))
    return table(("benchmark", *headers, "verdict", "warnings"), lines, f"l{'r' * len(headers)}ll")
