"""Warnings: what a reader should know before trusting a figure or a verdict."""

import shlex
from collections.abc import Callable, Iterator
from math import sqrt
from statistics import median

from pytest_gpuperf.gate import tuning
from pytest_gpuperf.gate.comparability import changes
from pytest_gpuperf.gate.ranks import settings_notes, straggler_notes
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Note, Run
from pytest_gpuperf.records.foreign import source_notes
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.store.gpu_entries import same_gpu

MANY_OUTLIERS = 0.05  # any long run has a few; above this share they are part of the behaviour
FIRST_LAUNCHES = 16  # a power cap takes longer than these to act
SLOWED_DOWN = 0.02  # a run's median can lie this far above its first launches with no throttling
HOST_NOTE_THRESHOLD = 0.5  # a busier host can add less than this to unchanged code
NOTABLE_HOST_S = 5e-6  # about one more launch
STALE_IMPROVEMENT = 0.10  # a baseline this much too slow would hide a regression of several thresholds

_UNHELD = {
    "synchronises": "it waits for the GPU, so the host's launch time is in the figure. If that is intended, set "
    "sync=True, which saves the second that it takes to detect this",
    "queue full": "it makes more launches than a stream can queue, so the GPU starts before the last is queued and may "
    'wait for the host. timer="graph" has no such limit',
    "serialised": "a profiler or CUDA_LAUNCH_BLOCKING serialises launches, so the host's launch time is in the figure",
    "side streams": "a side stream does not wait for the hold, so the figure includes the host's time between launches",
    "declared": "sync=True, so the host's launch time is in the figure",
}

# What a table calls each group of warnings. The sentence below it has the detail, and the files keep the code.
_LABELS = {
    "unchecked": ("no budget", "no tail", "no host time", "no code", "no controls", "trace"),
    "noisy": ("unsteady", "capped", "bimodal", "outliers", "autotuner"),
    "environment": ("versions", "other card", "NCCL settings", "order"),
    "imported": ("one process", "no samples"),
    "not accepted": ("old accept", "over accept"),
}
# These describe how a figure was taken. They ask for nothing, so they are shown only beside a verdict in doubt.
_BACKGROUND = frozenset({"shared", "versions", "other card", *_LABELS["noisy"]})


def label(note: Note) -> str:
    return next((name for name, codes in _LABELS.items() if note.code in codes), note.code)


def shown(result: Result, verbose: bool = False) -> list[Note]:
    """Return the warnings that bear on the verdict or ask the reader to act, or if `verbose`, all of them."""
    if verbose or result.fails or result.maybe_slower or result.regressed:
        return list(result.notes)
    hidden = set(_BACKGROUND)
    if result.benchmark and result.benchmark.unheld == "declared":
        hidden.add("unheld")
    if result.set_aside:  # the time that is shown then includes runs that the change does not
        hidden.discard("autotuner")
    if result.target.on_host:  # any other process moves a host's slowest launches
        hidden.add("tail")
    return [note for note in result.notes if note.code not in hidden]


def measurement_notes(benchmark: Benchmark, comparison: Comparison | None = None) -> Iterator[Note]:
    runs = benchmark.runs

    def mostly(test: Callable[[Run], object]) -> bool:
        return 2 * sum(bool(test(run)) for run in runs) > len(runs)

    states = [state for run in runs if (state := run.state)]
    yield from source_notes(benchmark)
    yield from straggler_notes(benchmark)
    if benchmark.unheld and benchmark.method.timer != "cupti-sum":
        yield Note("unheld", _UNHELD[benchmark.unheld])
    if leaked := benchmark.footprint.leaked_bytes:
        yield Note("leak", f"each call leaves {units.size(leaked)} of device memory allocated")
    if mostly(lambda run: run.idle):
        advice = "" if benchmark.method.timer.startswith("cupti") else '; timer="cupti" also sees work on other streams'
        yield Note("no GPU work", f"no work was seen on the GPU{advice}")
    if (benchmark.peak_share or 0) > 1:
        yield Note("over peak", "its bandwidth is above the GPU's peak: check bytes=, or whether the data sat in L2")
    if reasons := _throttling_that_shows(benchmark, comparison):
        yield Note("throttled", f"the clocks were held back by: {', '.join(sorted(reasons))}")
    if others := max((state.other_processes or 0 for state in states), default=0):
        yield Note("shared", f"the GPU had {units.counted(others, 'other process')}")
    if differing := tuning.disagreement(runs):
        yield Note(
            "autotuner",
            f"Triton's autotuner picks differently from process to process, which is a source of noise: {differing}. "
            "To pin its choice, set TRITON_CACHE_AUTOTUNING=1 or give it one configuration",
        )
    if mostly(lambda run: not run.steady):
        yield Note("unsteady", "its time was still changing when the warm-up reached its time limit; raise max_time")
    if mostly(lambda run: not run.precise and not run.summarized):
        yield Note("capped", "sampling reached its limit before the median was precise enough")
    if mostly(lambda run: run.bimodal):
        yield Note("bimodal", "its launches fall into a fast and a slow group")
    if mostly(lambda run: run.outliers > MANY_OUTLIERS * run.summary.count):
        share = sum(run.outliers for run in runs) / sum(run.summary.count for run in runs)
        cluster = next((run.outlier_cluster for run in runs if run.outlier_cluster), None)
        where = {None: "", "scattered": ", in bursts"}.get(cluster, f", clustered {cluster} in the run")
        yield Note("outliers", f"{share:.0%} of its launches lie far from the rest{where}; they are all counted")


def _throttling_that_shows(benchmark: Benchmark, comparison: Comparison | None) -> set[str]:
    """NVML lags, and may describe the test before. So a reason counts only if the time could have moved with it."""
    states = [state for run in benchmark.runs if (state := run.state)]
    reasons = {reason for state in states for reason in state.throttle_reasons or ()}
    if benchmark.method.load == "sustained":
        reasons.discard("power cap")  # it was asked for
    if not reasons or any(map(_slowed_down, benchmark.runs)):
        return reasons
    if comparison:
        return reasons if (comparison.change or 0) > comparison.threshold else set()
    return reasons - {"power cap"}  # which comes from load, and so would have shown as a slowing down


def _slowed_down(run: Run) -> bool:
    launches = run.warmup_ns + run.samples_ns
    first = launches[: max(1, min(FIRST_LAUNCHES, len(launches) // 4))]
    return run.summary.median_s * 1e9 > median(first) * (1 + SLOWED_DOWN + run.summary.spread / sqrt(len(first)))


def version_note(old: Benchmark, new: Benchmark) -> Iterator[Note]:
    if old.id != new.id:
        yield Note(
            "renamed",
            f"it is new, and is compared with {old.id}, which is gone. To keep that baseline and its history, run: "
            f"{shlex.join(['gpuperf', 'rename', old.id, new.id])}. If they are not the same, mark the new one with "
            f"@pytest.mark.gpuperf(version={old.version + 1})",
        )
    if found := changes(old.environment.versions, new.environment.versions):
        yield Note("versions", f"since the baseline: {', '.join(found)}")
    yield from settings_notes(old, new)


def comparison_notes(old: Benchmark, new: Benchmark, comparison: Comparison) -> Iterator[Note]:
    if comparison.verdict is Verdict.REGRESSED and new.runs[0].controls and not old.runs[0].controls:
        yield Note("no controls", "the baseline has no controls, so a slower machine cannot be told from slower code")
    if not same_gpu(old, new):
        yield Note("other card", "the baseline is from another GPU of this model")
    if comparison.verdict is Verdict.IMPROVED and (comparison.change or 0) < -STALE_IMPROVEMENT:
        yield Note(
            "stale", "it is much faster than the baseline, so a slowdown back to that would pass. Save a new baseline"
        )
    was, now = old.environment, new.environment
    fewer = now.tests_before is not None and now.tests_before < (was.tests_before or 0)
    if fewer and comparison.verdict in (Verdict.REGRESSED, Verdict.IMPROVED):
        yield Note(
            "order",
            f"the baseline was measured after {units.counted(was.tests_before or 0, 'other test')}, the last being "
            f"{was.previous_test}, and this run after {now.tests_before}. If one of those leaves a setting changed, "
            "the time depends on it: run the same benchmarks in the same order, with the same -n, to find out. "
            "An ordinary test never runs before a benchmark",
        )
    tail = comparison.tail
    if tail and tail.verdict is Verdict.REGRESSED and comparison.verdict is not Verdict.REGRESSED:
        figures = f"{units.duration(tail.baseline_s)} -> {units.duration(tail.candidate_s)}"
        yield Note(
            "tail",
            f"its 99th percentile grew, {figures} ({units.change(tail.change)}); set tail_threshold to fail on that",
        )


def host_note(comparison: Comparison) -> Iterator[Note]:
    grown_s = (comparison.candidate_s or 0) - (comparison.baseline_s or 0)
    if (comparison.change or 0) > HOST_NOTE_THRESHOLD and (comparison.low or 0) > 0 and grown_s > NOTABLE_HOST_S:
        figures = f"{units.duration(comparison.baseline_s)} -> {units.duration(comparison.candidate_s)}"
        yield Note("host time", f"the host takes longer to launch it, {figures}; set host_threshold to fail on that")
