"""The verdicts on a benchmark's time: the statistical rule, with what is known of the machine and the autotuner."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate import controls, tuning
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import HOST_CONTROL, Benchmark, Run
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Comparison, RunSummary, SuiteNoise, Verdict

GROSS = 0.4  # the most slowdown that a pass may hide, in a benchmark that reads slower
RETRIES = 2  # a slow spell of the machine that outlasts two more processes is not about to end
HOST_THRESHOLD = 1.0  # for the host's time, unless the test sets one: a busier host can add less to unchanged code
MEAN_GROWTH = 1.25  # of the mean, beyond what the median grew: a mean is too noisy to gate on less
MEAN_RUNS = 4  # that must show it, and all but one in so many: one stalled launch is enough to raise a run's mean

SetAside = dict[int, str]
"""The runs that were left out of a comparison, by index, each with the cause."""


def observations(runs: Sequence[Run]) -> list[RunSummary]:
    """One summary for each process. Of the runs that were made in one, the middle one stands for it."""
    own = sorted((run.summary for run in runs if run.origin == "main"), key=lambda each: each.median_s)
    middle = (len(own) - 1) // 2
    return own[middle : middle + 1] + [run.summary for run in runs if run.origin in ("extra", "confirmation")]


@dataclass(frozen=True)
class Noise:
    """What a whole baseline says about the noise of one device."""

    suite: SuiteNoise
    controls: controls.Noise


def pooled_noise(entries: Iterable[Benchmark]) -> dict[Target, Noise]:
    timed = defaultdict(list)
    for entry in entries:
        if entry.runs:
            timed[entry.target].append(entry)
    return {
        target: Noise(
            stats.suite_noise({entry.id: observations(tuning.peers(entry)) for entry in group}),
            controls.pooled_noise(group),
        )
        for target, group in timed.items()
    }


def host_side(benchmark: Benchmark) -> Benchmark | None:
    """The time that its call takes to return, as a benchmark. None if that is unknown, or includes the GPU's."""
    runs = []
    for run in benchmark.runs:
        if run.host and not benchmark.unheld:
            own = {"processor": run.controls[HOST_CONTROL]} if HOST_CONTROL in run.controls else {}
            runs.append(replace(run, summary=run.host, choices=(), controls=own))
    policy = replace(benchmark.policy, threshold=benchmark.policy.host_threshold or HOST_THRESHOLD)
    return replace(benchmark, runs=tuple(runs), policy=policy, past_noise=None) if runs else None


@dataclass(frozen=True)
class Timing:
    old: Benchmark
    new: Benchmark
    noise: Noise
    paired: bool = False

    def compare(self, gate_tail: bool = False) -> tuple[Comparison, SetAside]:
        if self.paired or not tuning.by_chance(self.old, self.new):
            return self._with_controls(gate_tail)
        made = tuning.by_choice(self.new.runs)
        if found := [self._alike(choice, gate_tail) for choice in tuning.by_choice(self.old.runs) if choice in made]:
            return next((each for each in found if each[0].verdict is Verdict.REGRESSED), found[0])
        comparison, aside = self._with_controls(gate_tail)
        if comparison.verdict is Verdict.UNCHANGED or not tuning.same_source(self.old, self.new):
            return comparison, aside
        usual = tuning.usual(self.old.runs)
        aside = {index: tuning.other_choice(run, usual) for index, run in enumerate(self.new.runs)}
        reason = (
            f"{aside[0]}, which was never made in the baseline, could account for it; "
            "pin that choice and measure both again"
        )
        return replace(comparison, verdict=Verdict.INCONCLUSIVE, reason=reason), aside

    def _alike(self, choice: tuning.Configs, gate_tail: bool) -> tuple[Comparison, SetAside]:
        """Of the runs in which the autotuners made this choice."""
        runs = dict(enumerate(self.new.runs))
        kept = [index for index, run in runs.items() if tuning.configs(run) == choice]
        old = replace(self.old, runs=tuple(tuning.peers(self.old, choice)))
        new = replace(self.new, runs=tuple(runs[index] for index in kept))
        comparison, interfered = Timing(old, new, self.noise)._with_controls(gate_tail)
        aside = {
            index: tuning.other_choice(run, new.runs[0].choices) for index, run in runs.items() if index not in kept
        }
        return comparison, aside | {kept[index]: text for index, text in interfered.items()}

    def _with_controls(self, gate_tail: bool) -> tuple[Comparison, SetAside]:
        """Compare, and excuse a slowdown as far as the controls slowed. They can only make a verdict milder."""
        measured = self._compare(self.new.runs, gate_tail)
        if self.paired or measured.verdict is Verdict.UNCHANGED:
            return measured, {}
        if measured.verdict is Verdict.IMPROVED:
            return self._unless_machine_was_faster(measured), {}
        found, aside = self._excused(measured, gate_tail)
        if _severity(found) > _severity(measured):  # more runs may yet prove it
            return replace(measured, suspect=True), {}
        return found, aside

    def _excused(self, measured: Comparison, gate_tail: bool) -> tuple[Comparison, SetAside]:
        """Compare the runs in which the machine was calmest, each without the machine's part in its time."""
        runs, excuses = self.new.runs, controls.excuses(self.old, self.new, self.noise.controls)
        if all(each.factor == 1 for each in excuses):
            return measured, {}
        kept = controls.calmest(excuses, measured.threshold)
        aside = {index: each.text for index, each in enumerate(excuses) if index not in kept}
        calm = self._compare([runs[index] for index in kept], gate_tail)
        if calm.verdict in (Verdict.UNCHANGED, Verdict.IMPROVED):
            return calm, aside
        excused = self._compare([_scaled(runs[index], 1 / excuses[index].factor) for index in kept], gate_tail)
        worst = max((excuses[index] for index in kept), key=lambda each: each.factor)
        if excused.verdict is Verdict.REGRESSED:
            reason = f"this is what remains of {units.change(calm.change)} once {worst.text} is allowed for"
            return replace(excused, reason=reason if worst.factor > 1 + measured.threshold / 2 else None), aside
        if worst.factor == 1 or (calm.change or 0) <= calm.threshold:
            return calm, aside
        reason = f"{worst.text} could account for it; measure again, or compare on one GPU with `gpuperf ab`"
        suspect = excused.suspect or len(runs) <= RETRIES
        return replace(calm, verdict=Verdict.INCONCLUSIVE, reason=reason, suspect=suspect), aside

    def _unless_machine_was_faster(self, improved: Comparison) -> Comparison:
        factor = min(each.factor for each in controls.excuses(self.new, self.old, self.noise.controls))
        if factor == 1 or (1 + (improved.change or 0)) * factor < 1 - improved.threshold:
            return improved
        reason = f"a control ran {units.change(factor - 1)} slower for the baseline, which could account for the gain"
        return replace(improved, verdict=Verdict.UNCHANGED, reason=reason)

    def _compare(self, runs: Sequence[Run], gate_tail: bool) -> Comparison:
        policy, before, after = self.new.policy, observations(self.old.runs), observations(runs)
        unpaired = partial(stats.compare, history=self.old.past_noise)
        rule = stats.compare_paired if self.paired and len(before) == len(after) else unpaired
        tail: dict[str, Any] = {"tail_threshold": policy.tail_threshold} if policy.tail_threshold else {}
        return rule(before, after, self.noise.suite, threshold=policy.threshold, gate_tail=gate_tail, **tail)

    def judge_mean(self) -> Judgement | None:
        """The verdict on the mean, which some slow launches raise while the median stays. None if it has not moved."""
        old, new = self.old, self.new
        if any(run.summarized for run in (*old.runs, *new.runs)):
            return None
        before, after = typical_mean_s(old), typical_mean_s(new)
        limit = MEAN_GROWTH * sorted(map(_skew, old.runs))[-2:][0]  # one stall in the baseline must not blind the gate
        if not any(_skew(run) > limit for run in new.runs):
            return None
        excused = zip(new.runs, controls.excuses(old, new, self.noise.controls), strict=True)
        grown = sum(_skew(run) > limit and run.mean_s > MEAN_GROWTH * each.factor * before for run, each in excused)
        if not grown or len(new.runs) - grown > max(1, grown // MEAN_RUNS):
            return None
        reason = (
            f"some slow launches raised its mean, {units.duration(before)} -> {units.duration(after)} "
            f"({units.change(after / max(before, 1e-12) - 1)}), in {grown} of {units.counted(len(new.runs), 'run')}"
        )
        if grown < MEAN_RUNS:
            reason += f"; {MEAN_RUNS} would confirm it"
            return Judgement(metric="mean", verdict=Verdict.INCONCLUSIVE, reason=reason)
        return Judgement(metric="mean", verdict=Verdict.REGRESSED, reason=reason)


def typical_mean_s(benchmark: Benchmark) -> float:
    return median(run.mean_s for run in benchmark.runs)


def is_unjudged(comparison: Comparison) -> bool:
    """Whether it reads slower, is neither proved nor cleared, and leaves room for a gross slowdown."""
    if comparison.verdict is not Verdict.INCONCLUSIVE or (comparison.change or 0) <= comparison.threshold:
        return False
    return (comparison.plausible or 0) >= GROSS


def _severity(comparison: Comparison) -> tuple[bool, bool]:
    return comparison.verdict is Verdict.REGRESSED, is_unjudged(comparison)


def _skew(run: Run) -> float:
    return run.mean_s / max(run.summary.median_s, 1e-9)


def _scaled(run: Run, factor: float) -> Run:
    return replace(run, summary=run.summary.scaled(factor))
