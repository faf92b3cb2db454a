"""One process of another tool as a run of ours: from its samples, or else from the few figures that it kept."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace
from numpy.typing import ArrayLike

from pytest_gpuperf import stats
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import AbsenceKind, Judgement, Result
from pytest_gpuperf.records.statistics import RunSummary, Verdict

LONGEST_S = 1e9  # thirty years, which still fits a count of nanoseconds
Seconds = Annotated[float, Meta(ge=0, le=LONGEST_S)]
Count = Annotated[int, Meta(ge=1, le=10**15)]

IQR_TO_SD = 1 / 1.349  # of a normal sample
MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error over a mean's, for normal samples
UNKNOWN_ERROR = 1.0  # so wide that a percentile which the file lacks proves nothing short of a gross change
UNKNOWN_SPREAD = 0.1  # for too few launches to have a spread: that of a noisy machine, so as to claim little


def from_samples(samples_s: ArrayLike, median_s: float | None = None) -> Run:
    """`median_s` is the tool's own, for samples that are means: ours allows for the steps of a timer."""
    summary, strays = stats.summarize(samples_s), stats.outliers(samples_s)
    return Run(
        summary=summary if median_s is None else replace(summary, median_s=median_s),
        bimodal=stats.variance(samples_s).bimodal,
        outliers=strays.count,
        outlier_cluster=strays.where if strays.clustered else None,
        samples_ns=tuple(np.rint(np.asarray(samples_s) * 1e9).astype(np.int64).tolist()),
    )


def from_figures(centre_s: float, deviation_s: float | None, count: int, step_s: float = 0.0) -> Run:
    """The centre stands in for the percentiles. `step_s` is the timer's, if the centre is one of its readings."""
    known = deviation_s is not None and count > 1
    spread = (deviation_s or 0.0) / max(centre_s, 1e-12) if known else UNKNOWN_SPREAD
    spread = min(spread, 1e6)
    summary = RunSummary(
        count=count,
        median_s=centre_s,
        p10_s=centre_s,
        p99_s=centre_s,
        spread=spread,
        error=MEDIAN_ERROR * spread / math.sqrt(count),
        p10_error=UNKNOWN_ERROR,
        p99_error=UNKNOWN_ERROR,
        tie_s=step_s,
    )
    return Run(summary=summary, precise=known, summarized=True, samples_ns=(round(centre_s * 1e9),))


def without_time(name: str, target: Target, reason: str, kind: AbsenceKind | None = None) -> Result:
    """Return an entry that failed, was skipped, or measures something else."""
    judgement = Judgement(metric="time", verdict=Verdict.MISSING, kind=kind, reason=reason)
    return Result(id=name, target=target, judgements=(judgement,))


def levelled(benchmarks: Sequence[Benchmark], others: Sequence[Benchmark]) -> list[Benchmark]:
    """Without their samples where the other side has none: a true percentile must not meet a stand-in for one."""
    bare = {other.key for other in others if any(run.summarized for run in other.runs)}
    return [replace(each, runs=tuple(map(_bare, each.runs))) if each.key in bare else each for each in benchmarks]


def _bare(run: Run) -> Run:
    known = run.summary
    return (
        run if run.summarized else from_figures(known.median_s, known.spread * known.median_s, known.count, known.tie_s)
    )
