"""The JSON that github-action-benchmark reads with `tool: customSmallerIsBetter`."""

import json
from collections import Counter

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.text import printable


def action_json(report: Report) -> str:
    """A failed test's figures count here if only the gate failed it: a chart is meant to show the slowdown."""
    found = [each.benchmark for each in report.results if each.benchmark]
    slower = {(each.target, each.id) for each in report.results if each.fails}
    uses = Counter(benchmark.id for benchmark in found if benchmark.runs)
    sound = (benchmark for benchmark in found if not benchmark.test_failed or benchmark.key in slower)
    entries = [_entry(each, uses[each.id] > 1) for each in sorted(sound, key=lambda benchmark: benchmark.key)]
    return json.dumps(entries, indent=1) + "\n"


def _entry(benchmark: Benchmark, shares_id: bool) -> dict[str, object]:
    """The action joins points by name and ignores their units, so a name never changes its unit."""
    name, target = printable(benchmark.id), printable(str(benchmark.target))
    if not benchmark.runs:
        registers = (benchmark.footprint.resources or benchmark.footprint).registers
        return {"name": f"{name} ({target})", "unit": "registers", "value": registers}
    median_us = benchmark.median_s * 1e6
    return {
        "name": f"{name} ({target})" if shares_id else name,
        "unit": "us",
        "value": round(median_us, 6),
        "range": f"\u00b1 {round(median_us * benchmark.spread, 4)}",
        "extra": f"{target}\n{printable(benchmark.method.timer)} timer, {counted(len(benchmark.runs), 'run')}",
    }
