"""How much slower the machine was, by the controls: fixed work of our own that is timed beside each benchmark."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, stdev

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import HOST_CONTROL, Benchmark, Run

STANDARD_ERRORS = 2.0  # a control's own noise: an undisturbed one stays within so many 97 times in 100

Noise = dict[str, float]
"""For each control, the standard deviation of its logarithm between the runs of a save."""


@dataclass(frozen=True)
class Excuse:
    factor: float = 1.0
    """By which the slowest control slowed, beyond its noise. Nothing tells which of them a benchmark resembles."""
    text: str = ""


def readings(benchmark: Benchmark, run: Run) -> dict[str, float]:
    """The controls that bear on a run's time. The host's does only if the host's time is in the figure."""
    if host := run.conditions.host:
        return {HOST_CONTROL: max(host.reference_ns, 1) / max(1 - (host.waiting or 0), 0.01)}
    on_host = not benchmark.held or benchmark.method.timer == "wall"
    return {name: time_ns for name, time_ns in run.controls.items() if on_host or name != HOST_CONTROL}


def pooled_noise(entries: Iterable[Benchmark]) -> Noise:
    """The typical noise of each control over a baseline, which says more of it than one benchmark's few runs."""
    deviations = defaultdict(list)
    for entry in entries:
        for name, logs in _logs(entry).items():
            if len(logs) > 1:
                deviations[name].append(stdev(logs))
    return {name: median(found) for name, found in deviations.items()}


def excuses(old: Benchmark, new: Benchmark, noise: Noise) -> list[Excuse]:
    """For each run of `new`, how far the machine was slower than for `old`. A control that a side lacks is unknown."""
    before = _logs(old)
    if not before:
        return [Excuse()] * len(new.runs)

    def excuse(run: Run) -> Excuse:
        worst = Excuse()
        for name, time_ns in readings(new, run).items():
            if name in before:
                change = math.log(time_ns) - median(before[name])
                error = noise.get(name, 0.0) * math.sqrt(1 / len(before[name]) + 1 / len(new.runs))
                if (factor := math.exp(change - STANDARD_ERRORS * error)) > worst.factor:
                    text = f"a slower machine (its {name} control changed by {units.change(math.expm1(change))}"
                    worst = Excuse(factor, "; ".join([text, *_causes(old.runs, run)]) + ")")
        return worst

    return list(map(excuse, new.runs))


def calmest(found: Sequence[Excuse], threshold: float) -> list[int]:
    """The runs, by index, in which the machine was about as fast as in the best of them."""
    least = min(each.factor for each in found)
    return [index for index, each in enumerate(found) if each.factor <= least * (1 + threshold)]


def _logs(benchmark: Benchmark) -> dict[str, list[float]]:
    found = defaultdict(list)
    for run in benchmark.runs:
        for name, time_ns in readings(benchmark, run).items():
            found[name].append(math.log(time_ns))
    return found


def _causes(earlier: Sequence[Run], run: Run) -> list[str]:
    """What NVML says of the run and did not say of the earlier ones. That names a cause, and excuses nothing."""
    if run.state is None:
        return []
    states, found = [each.state for each in earlier if each.state], []
    usual = {reason for state in states for reason in state.throttle_reasons or ()}
    if reasons := set(run.state.throttle_reasons or ()) - usual:
        found.append(f"throttling: {', '.join(sorted(reasons))}")
    if (run.state.other_processes or 0) > max((state.other_processes or 0 for state in states), default=0):
        found.append(f"{units.counted(run.state.other_processes or 0, 'other process')} on the GPU")
    return found
