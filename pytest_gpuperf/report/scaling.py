"""Scaling curves: the time of a parametrised test against its size, with a line for each of its other parameters."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.report.model import ranked
from pytest_gpuperf.report.text import printable

MOST_LINES = 6  # as many as the page has colours for; more go to another chart

_Member = tuple[Result, Benchmark]


def curves(report: Report) -> tuple[list[dict[str, object]], dict[tuple[Target, str], list[int]]]:
    """The charts, those with a failure first, and for each benchmark the indices of the charts that show it."""
    families: dict[tuple[Target, str], list[_Member]] = defaultdict(list)
    for result in ranked(report):
        if (benchmark := result.benchmark) and benchmark.runs and benchmark.workload.parameters:
            families[result.target, benchmark.test.partition("[")[0]].append((result, benchmark))
    targets = sorted({result.target for result in report.results})
    charts: list[dict[str, object]] = []
    shown_in: dict[tuple[Target, str], list[int]] = defaultdict(list)
    for (target, test), members in families.items():
        if (axis := _axis([benchmark for _, benchmark in members])) is None:
            continue
        lines = _lines(members, axis)
        is_shape = members[0][1].workload.parameters.get(axis, "").startswith("(")
        for start in range(0, len(lines), MOST_LINES):
            some = lines[start : start + MOST_LINES]
            for _, line in some:
                for _, benchmark in line:
                    shown_in[benchmark.key].append(len(charts))
            charts.append(
                {
                    "title": printable(test),
                    "target": targets.index(target),
                    "axis": "product of " * is_shape + printable(axis),
                    "lines": [{"name": name, "points": list(_points(report, line, axis))} for name, line in some],
                }
            )
    return charts, shown_in


def _size(text: str | None) -> float | None:
    """A number, or the product of a shape."""
    try:
        size = math.prod(map(float, (text or "").strip("()'").split(",")))
    except ValueError:
        return None
    return size if math.isfinite(size) else None


def _axis(benchmarks: Sequence[Benchmark]) -> str | None:
    """The numeric parameter with the most values."""
    sizes: dict[str, set[float]] = defaultdict(set)
    for benchmark in benchmarks:
        for name, text in benchmark.workload.parameters.items():
            if (size := _size(text)) is not None:
                sizes[name].add(size)
    varied = [name for name in sorted(sizes) if len(sizes[name]) > 1]
    return max(varied, key=lambda name: len(sizes[name]), default=None)


def _lines(members: Sequence[_Member], axis: str) -> list[tuple[str, list[_Member]]]:
    """Cases that differ only in a parameter which is no plain value are told apart by a number."""
    parameters_of = [benchmark.workload.parameters for _, benchmark in members]
    values = {(each.get(axis), *pair) for each in parameters_of for pair in each.items()}
    # A parameter that only grows along with the size does not start a line of its own.
    varied = {name for (_, name), count in Counter(value[:2] for value in values).items() if count > 1}
    lines: dict[str, list[_Member]] = defaultdict(list)
    seen: Counter[tuple[str, float]] = Counter()
    for result, benchmark in sorted(members, key=lambda member: member[0].id):
        parameters = benchmark.workload.parameters
        if (size := _size(parameters.get(axis))) is not None:
            measurement = "" if benchmark.id.endswith("]") else benchmark.id.rpartition("]::")[2]
            words = [measurement, *(f"{name}={text}" for name, text in parameters.items() if name in varied)]
            name = printable(", ".join(filter(None, words)))
            seen[name, size] += 1
            lines[name if seen[name, size] == 1 else f"{name} #{seen[name, size]}".strip()].append((result, benchmark))
    return sorted(lines.items(), key=lambda line: line[0])


def _points(report: Report, line: Sequence[_Member], axis: str) -> Iterator[tuple[float, float, float | None, bool]]:
    """The size, the time now and in the baseline in nanoseconds, and whether it fails."""
    sized = [(_size(benchmark.workload.parameters[axis]) or 0.0, result, benchmark) for result, benchmark in line]
    for size, result, benchmark in sorted(sized, key=lambda each: each[0]):
        old, comparison = report.old(result), result.comparison
        old_s = None
        if comparison and old and old.runs:
            old_s = old.median_s
        elif comparison and comparison.statistic == "median":
            old_s = comparison.baseline_s
        yield size, round(benchmark.median_s * 1e9, 1), old_s and round(old_s * 1e9, 1), result.fails
