"""Finds the runs that a save must not trust: one that stands out from the others, or all of a slow job's."""

from collections.abc import Sequence
from statistics import median_low

from msgspec.structs import replace

from pytest_gpuperf.gate import comparability, controls, tuning
from pytest_gpuperf.gate.timing import GROSS
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.store.gpu_entries import by_benchmark, nearest

OUTLIER_GAP = 4.0  # times the range of the other runs. Of five with ordinary noise, one lies so far out 1 time in 100
FEWEST_OTHERS = 3  # two runs can agree by luck


def disturbed_runs(benchmark: Benchmark) -> set[int]:
    """The runs, by index, that are slower than the usual one, with slower controls or far from all the others."""
    runs, limit = benchmark.runs, 1 + benchmark.policy.threshold
    if len(runs) < 2 or len(tuning.by_choice(runs)) > 1:
        return set()
    times = [run.summary.median_s for run in runs]
    fastest = replace(benchmark, runs=(runs[times.index(min(times))],))
    *others, slowest = sorted(times)
    found = set()
    for index, excuse in enumerate(controls.excuses(fastest, benchmark, {})):
        if excuse.factor > limit and times[index] > limit * median_low(times):
            found.add(index)
    stands_out = slowest - others[-1] > OUTLIER_GAP * (others[-1] - others[0])
    if len(others) >= FEWEST_OTHERS and stands_out and slowest > limit * others[-1]:
        found.add(times.index(slowest))
    return found


def without_disturbed_runs(benchmark: Benchmark) -> Benchmark:
    disturbed = disturbed_runs(benchmark)
    return replace(benchmark, runs=tuple(run for index, run in enumerate(benchmark.runs) if index not in disturbed))


def from_slow_job(benchmarks: Sequence[Benchmark], stored: Sequence[Benchmark]) -> dict[Key, str]:
    """The benchmarks that are slower than their stored entries, and whose controls were slower in every run."""
    entries, noise, found = by_benchmark(stored), controls.pooled_noise(stored), {}
    for new in benchmarks:
        old = nearest(entries.get(new.key, ()), new)
        if not (old and old.runs and new.runs) or new.version > old.version or comparability.mismatches(old, new):
            continue
        # Another GPU or a new driver may simply be a little slower, and needs an entry of its own.
        drivers = {each.environment.versions.get("driver") for each in (old, new)} - {None}
        limit = 1 + (GROSS if comparability.on_other_gpu(old, new) or len(drivers) > 1 else new.policy.threshold)
        least = min(controls.excuses(old, new, noise), key=lambda excuse: excuse.factor)
        # Beyond the square, the code has slowed by more than the machine, so the stored time is the one further off.
        if least.factor > limit and limit * old.median_s < new.median_s < least.factor**2 * old.median_s:
            found[new.key] = least.text
    return found
