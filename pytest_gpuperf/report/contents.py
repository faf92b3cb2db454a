"""What a baseline or a result file holds, for `gpuperf show`."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.warnings import label, measurement_notes
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.device import Conditions, DeviceState
from pytest_gpuperf.records.foreign import source_notes, tool_of
from pytest_gpuperf.records.result import Absence, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import facts
from pytest_gpuperf.report.speedup_text import speedup_table
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.summary import throughput, timing_cells
from pytest_gpuperf.report.text import short_names, table, wrapped
from pytest_gpuperf.report.view import heading


def overview(benchmarks: Sequence[Benchmark], absences: Sequence[Absence] = ()) -> str:
    unjudged = [Result(id=each.id, target=each.target, judgements=(), benchmark=each) for each in benchmarks]
    parts, relative = [], tables(Report(results=unjudged, absences=absences))
    for target in sorted({benchmark.target for benchmark in benchmarks}):
        found = [benchmark for benchmark in benchmarks if benchmark.target == target]
        names = short_names(benchmark.id for benchmark in found)
        if not target.timed:
            rows = [(names[benchmark.id], *facts.resource_cells(benchmark)) for benchmark in found]
            listing = table(("benchmark", *facts.RESOURCES), rows, "lrrrrr")
        else:
            columns = timing_cells(found)
            headers = ("benchmark", *columns, "runs", "launches", "outliers", "warnings")
            lines = zip(found, *columns.values(), strict=True)
            rows = [(names[benchmark.id], *cells, *_counts(benchmark)) for benchmark, *cells in lines]
            listing = table(headers, rows, f"l{'r' * (len(headers) - 2)}l")
        parts += [f"{wrapped(heading(target))}\n{listing}", throughput(found, names)]
        parts += [speedup_table(each) for each in relative if each.target == target]
    limits = dict.fromkeys(note for benchmark in benchmarks for note in source_notes(benchmark))
    parts.append("\n".join(wrapped(f"{label(note)}: {note.text}") for note in limits))
    return "\n\n".join(part for part in parts if part)


def unmeasured(verdicts: Sequence[Result]) -> str:
    """What a result file lists without a time, once for each reason."""
    ids = defaultdict(list)
    for result in verdicts:
        if result.verdict is Verdict.MISSING:
            ids[result.judgements[0].reason].append(result.id)
    return "\n".join(wrapped(f"not measured ({units.listed(names, 1)}): {reason}") for reason, names in ids.items())


def details(benchmark: Benchmark) -> str:
    conditions = benchmark.runs[0].conditions if benchmark.runs else Conditions()
    known = {
        "device": str(benchmark.target),
        **facts.facts(benchmark),
        "versions": facts.pairs(benchmark.environment.versions),
        "metadata": facts.pairs(benchmark.environment.metadata),
        "before": _state(conditions.before),
        "during": _state(conditions.during),
        "after": _state(conditions.after),
    }
    lines = [wrapped(benchmark.id), *(wrapped(f"{name}: {fact}", "  ") for name, fact in known.items() if fact)]
    lines += [wrapped(f"warning: {note.text}", "  ") for note in measurement_notes(benchmark)]
    headers = ("run", "median", "p10", "p99", "spread", "host", "launches", "warm-up", "outliers")
    rows = [_run_row(run, ours=tool_of([benchmark]) is None) for run in benchmark.runs]
    return "\n".join([*lines, table(headers, rows, "lrrrrrrrr")] if rows else lines)


def _counts(benchmark: Benchmark) -> tuple[str, ...]:
    """Return the cells for its runs, launches, outliers and warnings."""
    runs = benchmark.runs
    outliers = units.UNKNOWN if any(run.summarized for run in runs) else sum(run.outliers for run in runs)
    warnings = "\n".join(dict.fromkeys(map(label, measurement_notes(benchmark))))
    return str(len(runs)), str(sum(run.summary.count for run in runs)), str(outliers), warnings


def _run_row(run: Run, ours: bool) -> tuple[str, ...]:
    summary = run.summary
    ends_s = (None, None) if run.summarized else (summary.p10_s, summary.p99_s)
    times = map(units.duration, (summary.median_s, *ends_s))
    return (
        run.origin,
        *times,
        units.percent(summary.spread),
        units.duration(run.host.median_s if run.host else None),
        str(summary.count),
        str(run.warmup_launches) if ours else units.UNKNOWN,
        units.UNKNOWN if run.summarized else str(run.outliers),
    )


def _state(state: DeviceState | None) -> str:
    if state is None:
        return ""

    def known(value: int | None, unit: str = "") -> str:
        return units.UNKNOWN if value is None else f"{value}{unit}"

    throttling = units.UNKNOWN if state.throttle_reasons is None else " + ".join(state.throttle_reasons) or "none"
    return (
        f"SM {known(state.sm_clock_mhz, ' MHz')}, memory {known(state.memory_clock_mhz, ' MHz')}, "
        f"temperature {known(state.temperature_c, ' C')}, "
        f"power {known(state.power_w, ' W')} of {known(state.power_limit_w, ' W')}, throttling {throttling}, "
        f"utilisation {known(state.utilization_pct, '%')}, used {known(state.memory_used_mib, ' MiB')}, "
        f"other processes {known(state.other_processes)}"
    )
