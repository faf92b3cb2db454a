"""Restates the host backend's runs at one speed of the processor.

A shared core runs at full speed or far slower for seconds at a time. The reference loop, timed between the launches,
shows which. How closely a benchmark follows it is read from the baseline alone, so it is fixed before any comparison.
"""

import math
from collections.abc import Sequence
from statistics import median, pvariance

from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark, Run

POWERS = (0.25, 0.5, 0.75, 1.0)  # from work that mostly waits for memory to work that only computes
FEWEST_RUNS = 4  # fewer can line up with the reference loop by chance
SPEED_RANGE = 1.15  # runs whose reference loops differ by less than this do not show what follows from it
REMAINING_VARIANCE = 0.4  # a restatement has to explain most of the noise between runs to be believed


def speed_exponent(baseline: Benchmark) -> float:
    """The power of the reference loop's time that this benchmark's time follows; 0 if its runs do not show one."""
    runs = [
        (run.summary.median_s, reference)
        for run in baseline.runs
        if (reference := _reference_ns(run)) and run.summary.median_s
    ]
    references = [reference for _, reference in runs]
    if len(runs) < FEWEST_RUNS or max(references) < SPEED_RANGE * min(references):
        return 0.0

    def variance(power: float) -> float:
        return pvariance([math.log(time_s) - power * math.log(reference) for time_s, reference in runs])

    best = min(POWERS, key=variance)
    return best if variance(best) < REMAINING_VARIANCE * variance(0.0) else 0.0


def normalize(baseline: Benchmark, runs: Sequence[Run]) -> Sequence[Run]:
    """The runs as they would have read at the baseline's usual speed."""
    if not (power := speed_exponent(baseline)):
        return runs
    usual = median(filter(None, map(_reference_ns, baseline.runs)))
    return [_scaled(run, (usual / (_reference_ns(run) or usual)) ** power) for run in runs]


def _reference_ns(run: Run) -> int | None:
    return run.conditions.host.reference_ns if run.conditions.host else None


def _scaled(run: Run, factor: float) -> Run:
    times = {name: getattr(run.summary, name) * factor for name in ("median_s", "p10_s", "p99_s", "tie_s")}
    return replace(run, summary=replace(run.summary, **times))
