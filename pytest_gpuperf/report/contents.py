"""What a baseline or a result file holds, for `gpuperf show`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.warnings import measurement_notes
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.device import Conditions, DeviceState
from pytest_gpuperf.records.foreign import source_notes, tool_of
from pytest_gpuperf.records.result import Absence, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import resources
from pytest_gpuperf.report.speedup_text import speedup_table
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.summary import heading, items_rate, memory_column, throughput
from pytest_gpuperf.report.text import short_names, table, wrapped


def overview(benchmarks: Sequence[Benchmark], absences: Sequence[Absence] = ()) -> str:
    unjudged = [Result(id=each.id, target=each.target, judgements=(), benchmark=each) for each in benchmarks]
    parts, relative = [], tables(Report(results=unjudged, absences=absences))
    for target in sorted({benchmark.target for benchmark in benchmarks}):
        found = [benchmark for benchmark in benchmarks if benchmark.target == target]
        names = short_names(benchmark.id for benchmark in found)
        if not target.timed:
            rows = [(names[benchmark.id], *resources.cells(benchmark)) for benchmark in found]
            listing = table(("benchmark", *resources.HEADERS), rows, "lrrrrr")
        else:
            memory = memory_column(found)
            headers = ("benchmark", "time", *memory, "spread", "runs", "launches", "outliers", "warnings")
            timings = [_row(benchmark, names[benchmark.id], bool(memory)) for benchmark in found]
            listing = table(headers, timings, f"l{'r' * (len(headers) - 2)}l")
        parts += [f"{heading(target)}\n{listing}", throughput(found, names)]
        parts += [speedup_table(each) for each in relative if each.target == target]
    limits = dict.fromkeys(note for benchmark in benchmarks for note in source_notes(benchmark))
    parts.append("\n".join(wrapped(f"{note.code}: {note.text}") for note in limits))
    return "\n\n".join(part for part in parts if part)


def unmeasured(verdicts: Sequence[Result]) -> str:
    """What a result file lists without a time, once for each reason."""
    ids = defaultdict(list)
    for result in verdicts:
        if result.verdict is Verdict.MISSING:
            ids[result.judgements[0].reason].append(result.id)
    return "\n".join(wrapped(f"not measured ({units.listed(names, 1)}): {reason}") for reason, names in ids.items())


def details(benchmark: Benchmark) -> str:
    environment, launch = benchmark.environment, benchmark.launch
    conditions = benchmark.runs[0].conditions if benchmark.runs else Conditions()
    commit = f", commit {environment.commit[:10]}{' with changes' * environment.dirty}" if environment.commit else ""
    facts = {
        "device": str(benchmark.target),
        "measured": f"{environment.measured_at or units.UNKNOWN}{commit}",
        "method": benchmark.runs and f"{benchmark.method.timer} timer, {benchmark.method.cache} cache",
        "parameters": _pairs(benchmark.workload.parameters),
        "arguments": ", ".join(benchmark.workload.arguments),
        "launch": launch and f"{launch.kernel}, grid {launch.grid}, block {launch.block}, {launch.shared_mem} B shared",
        **resources.facts(benchmark),
        "items": benchmark.items_per_s and items_rate(benchmark.items_per_s),
        "extra_info": _pairs(benchmark.extra_info),
        "versions": _pairs(environment.versions),
        "metadata": _pairs(environment.metadata),
        "before": _state(conditions.before),
        "during": _state(conditions.during),
        "after": _state(conditions.after),
    }
    lines = [wrapped(benchmark.id), *(wrapped(f"{name}: {fact}", "  ") for name, fact in facts.items() if fact)]
    lines += [wrapped(f"warning: {note.text}", "  ") for note in measurement_notes(benchmark)]
    headers = ("run", "median", "p10", "p99", "spread", "host", "launches", "warm-up", "outliers")
    rows = [_run_row(run, ours=tool_of([benchmark]) is None) for run in benchmark.runs]
    return "\n".join([*lines, table(headers, rows, "lrrrrrrrr")] if rows else lines)


def _row(benchmark: Benchmark, name: str, with_memory: bool) -> tuple[str, ...]:
    runs = benchmark.runs
    outliers = units.UNKNOWN if any(run.summarized for run in runs) else sum(run.outliers for run in runs)
    counts = len(runs), sum(run.summary.count for run in runs), outliers
    codes = "\n".join(note.code for note in measurement_notes(benchmark))
    memory = [units.size(benchmark.footprint.peak_bytes)] * with_memory
    return name, units.duration(benchmark.median_s), *memory, units.percent(benchmark.spread), *map(str, counts), codes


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


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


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
