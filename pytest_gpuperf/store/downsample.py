"""Cuts a benchmark down to what a baseline keeps: about 5 kB. Verdicts use the summaries, which stay whole."""

import numpy as np
from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark, Run

SAMPLE_BYTES = 900  # of JSON, shared among the runs
FEWEST_SAMPLES = 8


def downsampled(benchmark: Benchmark) -> Benchmark:
    if not benchmark.runs:
        return benchmark
    digits = len(str(round(benchmark.median_s * 1e9))) + 1
    share = max(FEWEST_SAMPLES, SAMPLE_BYTES // digits // len(benchmark.runs))
    runs = tuple(_downsampled_run(run, share, first=index == 0) for index, run in enumerate(benchmark.runs))
    return replace(benchmark, runs=runs)


def _downsampled_run(run: Run, share: int, first: bool) -> Run:
    """Keep the launches at evenly spaced ranks, in their order: the distribution survives, whatever its period."""
    samples = np.array(run.samples_ns)
    if len(samples) > share:
        ranks = ((np.arange(share) + 0.5) * len(samples) / share).astype(int)
        samples = samples[np.sort(np.argsort(samples, kind="stable")[ranks])]
    conditions = run.conditions if first else replace(run.conditions, before=None, after=None)
    return replace(run, samples_ns=tuple(samples.tolist()), warmup_ns=(), conditions=conditions)
