"""The summary of a run or a comparison: a table for each target, then the reasons and warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.warnings import shown
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Absence, Judgement, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.report import resources
from pytest_gpuperf.report.speedup_text import speedup_table
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.text import known_columns, short_names, table, wrapped

FLOOR_SHARE = 0.2  # past this share of a figure, the events' floor hides much of a change in the kernel
_REQUIRED = {
    Verdict.REGRESSED: "not met",
    Verdict.INCOMPARABLE: "incomparable",
    Verdict.MISSING: "not checked",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.UNCHANGED: "met",
}


def summary(results: Sequence[Result], verbose: bool = False, absences: Sequence[Absence] = ()) -> str:
    results = results if verbose else [replace(result, notes=tuple(shown(result))) for result in results]
    parts, relative = [], tables(Report(results=results, absences=absences))
    for target, found in groupby(sorted(results, key=_place), key=lambda result: result.target):
        rows = list(found)
        names = short_names(result.id for result in rows)
        parts.append(f"{heading(target)}\n{_methods(rows)}{_verdicts(rows, names)}")
        parts.append(throughput([result.benchmark for result in rows if result.benchmark], names))
        parts += [speedup_table(each) for each in relative if each.target == target]
        parts.append("\n".join(_remarks(rows, names)))
    parts += [_timer_advice(results), resources.extra_advice(results)]
    return "\n\n".join(part for part in parts if part)


def closing_lines(report: Report, aside: str = "") -> list[str]:
    """What follows the tables: the count of each verdict, and the warnings."""
    against = [f"Against {report.baseline}: {tally(report.results) or 'nothing'}{aside}"] if report.baseline else []
    required = [f"Required speed-ups: {counts}"] if (counts := speedup_tally(report.results)) else []
    return [wrapped(line) for line in (*against, *required, *(f"Warning: {warning}" for warning in report.warnings))]


def tally(results: Sequence[Result]) -> str:
    counts = Counter(map(standing, results))
    words = [*sorted(counts.keys() - set(Verdict)), *Verdict]
    text = ", ".join(f"{counts[word]} {word}" for word in words if counts[word])
    if doubtful := sum(result.maybe_slower and not result.fails for result in results):
        text += f"; {doubtful} of them may be slower"
    return text


def standing(result: Result) -> str:
    """The main verdict, unless it is another metric that fails."""
    return f"failing on {other.metric}" if (other := _other_failure(result)) else result.judgements[0].label


def speedup_tally(results: Sequence[Result]) -> str:
    counts = Counter(found.verdict for found in map(speedups.judgement_of, results) if found)
    return ", ".join(f"{counts[verdict]} {word}" for verdict, word in _REQUIRED.items() if counts[verdict])


def memory_column(benchmarks: Iterable[Benchmark | None]) -> tuple[str, ...]:
    """Its header, unless no benchmark's memory is known."""
    return ("memory",) * any(each and each.footprint.peak_bytes is not None for each in benchmarks)


def items_rate(per_s: float | None) -> str:
    return units.rate(per_s, " items").replace("  ", " ")


def heading(target: Target) -> str:
    label = " (wall clock on the CPU, not GPU time)" if target.on_host else ""
    return wrapped(f"{target}{label if target.timed else ' (resources checked, not timed)'}")


def change_with_interval(comparison: Comparison | None) -> str:
    if comparison is None:
        return ""
    statistic = "" if comparison.statistic == "median" else f"{comparison.statistic} "
    low, high = (units.change(end).rstrip("%") for end in (comparison.low, comparison.high))
    return f"{statistic}{units.change(comparison.change)} [{low}, {high}]"


def throughput(benchmarks: Sequence[Benchmark], names: Mapping[str, str]) -> str:
    """Rates, and the host's share. A benchmark with neither has no row."""
    rows = [
        (
            names[benchmark.id],
            units.duration(benchmark.host_s),
            units.rate(benchmark.bytes_per_s, "B"),
            units.rate(benchmark.bus_bytes_per_s, "B"),
            units.percent(benchmark.peak_share),
            units.rate(benchmark.flops_per_s, "FLOP"),
            items_rate(benchmark.items_per_s),
        )
        for benchmark in benchmarks
        if (benchmark.host_s, benchmark.bytes_per_s, benchmark.flops_per_s, benchmark.items_per_s) != (None,) * 4
    ]
    return known_columns(("benchmark", "host time", "bandwidth", "bus bandwidth", "of peak", "compute", "items"), rows)


def _methods(results: Sequence[Result]) -> str:
    """Which timers were used, with the floor and step of those that know theirs."""
    found: dict[str, str] = {}
    for benchmark in filter(None, (result.benchmark for result in results)):
        for run in () if benchmark.target.on_host else benchmark.runs[:1]:
            floor, step = (units.duration(None if ns is None else ns * 1e-9) for ns in (run.floor_ns, run.step_ns))
            limits = "" if run.floor_ns is None else f" (floor {floor}, step {step})"
            found.setdefault(benchmark.method.timer, f"{benchmark.method.timer}{limits}")
    return f"timer: {', '.join(found.values())}\n" if found else ""


def _timer_advice(results: Sequence[Result]) -> str:
    """Once for the whole run, since it is about the choice of timer and not about a verdict."""
    measured = [result.benchmark for result in results if result.benchmark and result.benchmark.runs]
    short = [each.id for each in measured if (each.runs[0].floor_ns or 0) * 1e-9 > FLOOR_SHARE * each.median_s > 0]
    if not short:
        return ""
    names = units.listed(list(short_names(short).values()))
    return wrapped(
        f"Over a fifth of the time of {names} is what a pair of CUDA events adds. "
        'timer="cupti" (or --gpuperf-timer=cupti) reads closer to the true time of such short kernels.'
    )


def _other_failure(result: Result) -> Judgement | None:
    found = next((each for each in result.judgements if each.fails), None)
    return None if found is result.judgements[0] else found


def _group(result: Result) -> str:
    return (result.benchmark.group if result.benchmark else None) or ""


def _place(result: Result) -> tuple[Target, str]:
    return result.target, _group(result)


def _verdicts(results: Sequence[Result], names: Mapping[str, str]) -> str:
    timed = results[0].target.timed
    memory = memory_column(result.benchmark for result in results)
    figures = ("time", *memory, "spread", "change") if timed else resources.HEADERS
    rows: list[Sequence[str]] = []
    for group, members in groupby(results, key=_group):
        if group:
            rows.append((f"[{group}]", *[""] * (len(figures) + 2)))
        for result in members:
            cells = _times(result, bool(memory)) if timed else resources.cells(result.benchmark)
            rows.append((names[result.id], *cells, *_standing(result)))
    return table(("benchmark", *figures, "verdict", "warnings"), rows, f"l{'r' * len(figures)}ll")


def _times(result: Result, with_memory: bool) -> tuple[str, ...]:
    benchmark = result.benchmark
    return (
        units.duration(benchmark.median_s if benchmark else None),
        *[units.size(benchmark.footprint.peak_bytes if benchmark else None)] * with_memory,
        units.percent(benchmark.spread if benchmark else None),
        change_with_interval(result.comparison),
    )


def _standing(result: Result) -> tuple[str, str]:
    """The verdict, and the warnings with any other metric that is not fine. What fails is in capitals."""
    main, *others = result.judgements
    verdict = main.label.upper() if main.fails else main.verdict.value
    if failure := _other_failure(result):
        verdict = f"FAILS ON\n{failure.metric.upper()}"
        others.remove(failure)
    if result.benchmark and not result.benchmark.policy.gate:
        verdict += "\n(not gated)"
    doubtful = (other for other in others if other.verdict in (Verdict.REGRESSED, Verdict.INCONCLUSIVE))
    warnings = [other.metric.upper() if other.fails else other.metric for other in doubtful]
    return verdict, "\n".join(dict.fromkeys([*warnings, *(note.code for note in result.notes)]))


def _remarks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[str]:
    """Each distinct reason and warning once, with the benchmarks that it is about."""
    about: dict[tuple[bool, str, str], list[str]] = defaultdict(list)
    for result in results:
        for judgement in result.judgements:
            main = judgement is result.judgements[0]
            moved = None if main or judgement.verdict is Verdict.UNCHANGED else judgement.comparison
            if text := judgement.reason or change_with_interval(moved):
                label = judgement.verdict if main else f"{judgement.metric} {judgement.verdict}"
                about[False, label, text].append(names[result.id])
        for note in result.notes:
            about[True, note.code, note.text].append(names[result.id])
    for (_, label, text), subjects in sorted(about.items()):
        yield wrapped(f"{label} ({units.listed(subjects)}): {text}")
