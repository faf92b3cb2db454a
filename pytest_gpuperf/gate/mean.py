"""The verdict on the mean, which catches a few very slow launches that leave the median where it was."""

from statistics import fmean, median

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Verdict

GROSS_GROWTH = 1.5  # of the mean, beyond what the median grew: a mean is too noisy to gate on less
GROSS_RUNS = 4  # that must show it, since one stalled launch is enough to raise the mean of one run
CALM_RUNS = 1  # that may not: a short run can miss a rare slow launch


def mean_s(run: Run) -> float:
    """Format 1 stored no mean. Its samples give one, which errs high in case a slow launch was not among those kept."""
    if run.mean_ns is not None:
        return run.mean_ns * 1e-9
    unseen_s = run.summary.p99_s / len(run.samples_ns) if len(run.samples_ns) < run.summary.count else 0.0
    return fmean(run.samples_ns) * 1e-9 + unseen_s


def typical_mean_s(benchmark: Benchmark) -> float:
    return median(map(mean_s, benchmark.runs))


def judge_mean(old: Benchmark, new: Benchmark) -> Judgement | None:
    """Inconclusive while further runs could confirm it, and None if there is nothing to tell."""
    if any(run.summarized for run in (*old.runs, *new.runs)):
        return None
    limit = GROSS_GROWTH * sorted(map(_skew, old.runs))[-2:][0]  # one stall in the baseline must not blind the gate
    gross = sum(_skew(run) > limit and mean_s(run) > GROSS_GROWTH * typical_mean_s(old) for run in new.runs)
    if not gross or len(new.runs) - gross > max(CALM_RUNS, gross // GROSS_RUNS):
        return None
    before, after = typical_mean_s(old), typical_mean_s(new)
    reason = (
        f"a few very slow launches raised its mean, {units.duration(before)} -> {units.duration(after)} "
        f"({units.change(after / max(before, 1e-12) - 1)}), in {gross} of {units.counted(len(new.runs), 'run')}"
    )
    if gross < GROSS_RUNS:
        return Judgement(metric="mean", verdict=Verdict.INCONCLUSIVE, reason=f"{reason}; {GROSS_RUNS} would confirm it")
    return Judgement(metric="mean", verdict=Verdict.REGRESSED, reason=reason)


def _skew(run: Run) -> float:
    return mean_s(run) / max(run.summary.median_s, 1e-9)
