"""The verdict on a benchmark's time: the statistical rule, with what is known of the GPU and its conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate import revisions, tuning
from pytest_gpuperf.gate.cpu_speed import normalize
from pytest_gpuperf.gate.interference import interference
from pytest_gpuperf.gate.warnings import on_other_gpu
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.statistics import Comparison, RunSummary, SuiteNoise, Verdict

HOST_NOTE_THRESHOLD = 0.5  # for the warning alone: a busier host can add less than this to unchanged code
OTHER_GPU_MARGIN = 0.05  # GPUs of one model usually differ by 2 to 3%, and this leaves room for the unusual ones


def observations(runs: Sequence[Run], host: bool = False) -> list[RunSummary]:
    """One summary for each process. Of the runs that the main process made, the middle one stands for it."""

    def summaries(*origins: str) -> list[RunSummary]:
        return [found for run in runs if run.origin in origins and (found := run.host if host else run.summary)]

    own = sorted(summaries("main", "in place"), key=lambda summary: summary.median_s)
    middle = (len(own) - 1) // 2
    return own[middle : middle + 1] + summaries("extra", "confirmation")


def compare_host(old: Benchmark, new: Benchmark, suite: SuiteNoise, paired: bool) -> Comparison | None:
    """The time that the call takes to return; None unless both sides measured it alike, with no wait for the GPU."""
    before, after = observations(old.runs, host=True), observations(new.runs, host=True)
    if not before or not after or old.unheld or new.unheld or revisions.differ(old, new):
        return None
    rule = stats.compare_paired if paired and len(before) == len(after) else stats.compare
    return rule(before, after, suite, threshold=new.policy.host_threshold or HOST_NOTE_THRESHOLD)


@dataclass(frozen=True)
class Timing:
    old: Benchmark
    new: Benchmark
    suite: SuiteNoise
    paired: bool = False

    def compare(self, gate_tail: bool = False) -> tuple[Comparison, dict[int, str]]:
        """The comparison, and the runs left out of it, by index, each with what could account for its time."""
        if self.paired or not tuning.by_chance(self.old, self.new):
            return self._without_interference(gate_tail)
        made = tuning.by_choice(self.new.runs)
        if found := [self._alike(choice, gate_tail) for choice in tuning.by_choice(self.old.runs) if choice in made]:
            return next((each for each in found if each[0].verdict is Verdict.REGRESSED), found[0])
        comparison, aside = self._without_interference(gate_tail)
        if comparison.verdict is Verdict.UNCHANGED or not tuning.same_source(self.old, self.new):
            return comparison, aside
        usual = tuning.usual(self.old.runs)
        aside = {index: tuning.other_choice(run, usual) for index, run in enumerate(self.new.runs)}
        reason = (
            f"{aside[0]}, which was never made in the baseline, could account for it; "
            "pin that choice and measure both again"
        )
        return replace(comparison, verdict=Verdict.INCONCLUSIVE, reason=reason), aside

    def _alike(self, choice: tuning.Configs, gate_tail: bool) -> tuple[Comparison, dict[int, str]]:
        """Of the runs in which the autotuners made this choice."""
        runs = dict(enumerate(self.new.runs))
        kept = [index for index, run in runs.items() if tuning.configs(run) == choice]
        old = replace(self.old, runs=tuple(tuning.peers(self.old, choice)))
        new = replace(self.new, runs=tuple(runs[index] for index in kept))
        comparison, interfered = Timing(old, new, self.suite)._without_interference(gate_tail)
        aside = {
            index: tuning.other_choice(run, new.runs[0].choices) for index, run in runs.items() if index not in kept
        }
        return comparison, aside | {kept[index]: text for index, text in interfered.items()}

    def _without_interference(self, gate_tail: bool) -> tuple[Comparison, dict[int, str]]:
        everything = self._compare(self.new.runs, gate_tail)
        if self.paired or everything.verdict not in (Verdict.REGRESSED, Verdict.INCONCLUSIVE):
            return self._with_margin_hint(everything), {}
        aside = {
            index: text
            for index, run in enumerate(self.new.runs)
            if (text := self._explained_by_interference(run, everything))
        }
        clean = [run for index, run in enumerate(self.new.runs) if index not in aside]
        if not clean:
            reason = f"{aside[len(aside) - 1]} could account for it; measure again when the machine is idle"
            return replace(everything, verdict=Verdict.INCONCLUSIVE, reason=reason), aside
        return self._with_margin_hint(self._compare(clean, gate_tail) if aside else everything), aside

    def _compare(self, runs: Sequence[Run], gate_tail: bool) -> Comparison:
        policy = self.new.policy
        other_card = not self.paired and on_other_gpu(self.old, self.new)
        margin = OTHER_GPU_MARGIN * other_card + revisions.margin(self.old, self.new)
        unpaired = partial(stats.compare, margin=margin, history=self.old.past_noise)
        rule = stats.compare_paired if self.paired and not margin and len(runs) == len(self.old.runs) else unpaired
        tail: dict[str, Any] = {"tail_threshold": policy.tail_threshold} if policy.tail_threshold else {}
        sides = [observations(normalize(self.old, side)) for side in (self.old.runs, runs)]
        return rule(sides[0], sides[1], self.suite, threshold=policy.threshold, gate_tail=gate_tail, **tail)

    def _explained_by_interference(self, run: Run, comparison: Comparison) -> str | None:
        if not comparison.baseline_s or not (cause := interference(self.old, run)):
            return None
        ratio: float = getattr(run.summary, f"{comparison.statistic}_s") / comparison.baseline_s
        unexplained = ratio / cause.factor - 1
        suspect = ratio - 1 > comparison.threshold
        return cause.text if suspect and unexplained <= (comparison.detectable or comparison.threshold) else None

    def _with_margin_hint(self, comparison: Comparison) -> Comparison:
        within_margin = comparison.threshold < abs(comparison.change or 0) <= (comparison.detectable or 0)
        method_decides = revisions.margin(self.old, self.new) > comparison.threshold
        if comparison.verdict is not Verdict.INCONCLUSIVE or not (within_margin or method_decides):
            return comparison
        if revisions.differ(self.old, self.new):
            reason = "the baseline was timed by another release of gpuperf, whose method can differ this much; "
            return replace(comparison, reason=reason + "save the baseline again, or run `gpuperf refresh`")
        if on_other_gpu(self.old, self.new):
            reason = "the baseline is from another physical GPU, and two GPUs can differ this much; "
            return replace(comparison, reason=reason + "`gpuperf ab REV` compares both revisions on one GPU")
        return comparison
