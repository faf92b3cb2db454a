"""Comparisons that start from arrays of launch times: of a whole suite, and of two callables."""

import math
from collections.abc import Iterable, Mapping, Sequence

from numpy.typing import ArrayLike

from pytest_gpuperf.records.statistics import Comparison, RunSummary, Speedup, Verdict
from pytest_gpuperf.stats._distributions import critical, mean, squares
from pytest_gpuperf.stats._rule import RULE, check_fractions, compare, suite_noise
from pytest_gpuperf.stats._summary import logs, median_quantization_s, summarize_all

SPEEDUP_ALPHA = 0.025  # Beyond each end of a 95% interval.


def compare_suite(
    baseline: Mapping[str, Iterable[ArrayLike]],
    candidate: Mapping[str, Iterable[ArrayLike]],
    *,
    threshold: float = RULE.threshold,
    margin: float = 0.0,
    tail_threshold: float = RULE.tail_threshold,
    gate_tail: bool = False,
) -> dict[str, Comparison]:
    """Give every benchmark of either side a verdict; the options are those of `compare`.

    Each side maps a name to one array of per-launch seconds for each process.
    """
    check_fractions(threshold=threshold, margin=margin, tail_threshold=tail_threshold)
    before, after = _summarize_side(baseline, "baseline"), _summarize_side(candidate, "candidate")
    suite = suite_noise(before)
    results = {}
    for name in before | after:
        if name not in after:
            runs = before[name]
            results[name] = Comparison(
                verdict=Verdict.MISSING, threshold=float(threshold), baseline_s=_typical(runs), baseline_runs=len(runs)
            )
        elif name not in before:
            runs = after[name]
            results[name] = Comparison(
                verdict=Verdict.NEW, threshold=float(threshold), candidate_s=_typical(runs), candidate_runs=len(runs)
            )
        else:
            results[name] = compare(
                before[name],
                after[name],
                suite,
                threshold=threshold,
                margin=margin,
                tail_threshold=tail_threshold,
                gate_tail=gate_tail,
            )
    return results


def _summarize_side(benchmarks: Mapping[str, Iterable[ArrayLike]], side: str) -> dict[str, list[RunSummary]]:
    labelled: list[tuple[str, ArrayLike]] = []
    spans = {}
    for name, runs in benchmarks.items():
        if not isinstance(runs, Iterable):
            raise ValueError(f"{name}: expected one array of launch times for each {side} run, got {runs!r}")
        start = len(labelled)
        labelled.extend((f"{name} ({side} run {number})", run) for number, run in enumerate(runs, 1))
        if len(labelled) == start:
            raise ValueError(f"{name}: the {side} has no runs")
        spans[name] = slice(start, len(labelled))
    summaries = summarize_all(labelled)
    return {name: summaries[span] for name, span in spans.items()}


def _typical(runs: Sequence[RunSummary]) -> float:
    return math.exp(mean(logs(run.median_s for run in runs)))


def speedup(reference_rounds: Sequence[ArrayLike], candidate_rounds: Sequence[ArrayLike]) -> Speedup:
    """The geometric mean of each round's ratio of medians; above 1, the candidate is faster.

    A round is one observation. The interval is Student's, widened by what the timer's step may hide.
    """
    rounds = len(reference_rounds)
    if rounds != len(candidate_rounds) or not rounds:
        raise ValueError(f"speedup needs equally many rounds, at least one; got {rounds} and {len(candidate_rounds)}")
    reference, candidate = (
        summarize_all([(f"{side} round {number}", samples) for number, samples in enumerate(side_rounds, 1)])
        for side, side_rounds in (("reference", reference_rounds), ("candidate", candidate_rounds))
    )
    before, after = (logs(run.median_s for run in side) for side in (reference, candidate))
    gains = [first - second for first, second in zip(before, after, strict=True)]
    gain = mean(gains)
    if rounds == 1:
        return Speedup(ratio=math.exp(gain), low=None, high=None, rounds=1)
    shorter_s = math.exp(min(mean(before), mean(after)))
    timer = math.log1p((median_quantization_s(reference) + median_quantization_s(candidate)) / shorter_s)
    half_width = min(
        critical(rounds - 1, SPEEDUP_ALPHA) * math.sqrt(squares(gains) / (rounds - 1) / rounds) + timer, 600.0
    )
    return Speedup(
        ratio=math.exp(gain), low=math.exp(gain - half_width), high=math.exp(gain + half_width), rounds=rounds
    )
