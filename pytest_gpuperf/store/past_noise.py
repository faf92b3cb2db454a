"""Carries what earlier saves showed of a benchmark's noise into its newest entry, so that a gate reads no history."""

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.store.gpu_entries import circumstances


def with_past_noise(entry: Benchmark, previous: Benchmark | None) -> Benchmark:
    """`previous` is the same benchmark's entry from the save before. It counts only if it was measured alike."""
    if previous is None or circumstances(previous) != circumstances(entry):
        return entry
    if previous.runs == entry.runs:
        return replace(entry, past_noise=previous.past_noise)
    processes = [run.summary for index, run in enumerate(previous.runs) if index == 0 or run.origin != "main"]
    return replace(entry, past_noise=stats.past_noise(processes, previous.past_noise))
