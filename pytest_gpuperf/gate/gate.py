"""Judges benchmarks against one baseline."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from pytest_gpuperf.gate import acceptance, comparability, resources
from pytest_gpuperf.gate.causes import causes
from pytest_gpuperf.gate.mean import judge_mean
from pytest_gpuperf.gate.noise import pooled_noise
from pytest_gpuperf.gate.timing import Timing, compare_host
from pytest_gpuperf.gate.warnings import comparison_notes, host_note, measurement_notes, version_note
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Judgement, Note, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.store import gpu_entries

DEFAULT_FAIL_ON = "regressed,incomparable"


def parse_fail_on(text: object) -> frozenset[Verdict]:
    names = str(text).replace(",", " ").split()
    if names == ["none"]:
        return frozenset()
    if not names or not set(names) <= set(Verdict):
        raise GpuperfError(f"{text!r} is not 'none' or a list of verdicts: {', '.join(Verdict)}")
    return frozenset(map(Verdict, names))


class Gate:
    """A verdict depends on the baseline and on that benchmark's own runs, never on what else was measured."""

    def __init__(self, baseline: Iterable[Benchmark], fail_on: frozenset[Verdict], paired: bool = False) -> None:
        self._gpus = gpu_entries.by_benchmark(entry for entry in baseline if not entry.test_failed)
        self.entries = {key: entries[-1] for key, entries in self._gpus.items()}
        """The latest entry of each benchmark, whichever GPU it is from."""
        self._fail_on = fail_on
        self._paired = paired
        self._former_ids: dict[tuple[Target, str], str] = {}
        self._noise = pooled_noise(self.entries.values())
        self._host_noise = pooled_noise(self.entries.values(), host=True)

    def entry_for(self, new: Benchmark) -> Benchmark | None:
        """This GPU's own entry, or else the latest from another of its model."""
        return gpu_entries.nearest(self._gpus.get((new.target, self._former_ids.get(new.key, new.id)), ()), new)

    def one_each(self, candidates: Iterable[Benchmark]) -> list[Benchmark]:
        """A baseline that is judged may have several entries for a benchmark. One with a match in GPU stands for it."""

        def matched(new: Benchmark) -> bool:
            return bool((old := self.entry_for(new)) and gpu_entries.same_gpu(old, new))

        return [max(reversed(entries), key=matched) for entries in gpu_entries.by_benchmark(candidates).values()]

    def changed(self, old: Benchmark, new: Benchmark) -> bool:
        """Whether the two are of different code or conditions, by more than noise or another GPU could explain."""
        judgements = self._against(old, replace(new, policy=replace(new.policy, accept=()))).judgements
        return any(each.verdict not in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE) for each in judgements)

    def treat_as_renamed(self, new: Benchmark, former_id: str) -> None:
        self._former_ids[new.key] = former_id

    def judge(self, new: Benchmark) -> Result:
        """The verdict on each metric, with warnings and causes."""
        return self.explain(self.decide(new))

    def decide(self, new: Benchmark) -> Result:
        result, limits = self._against(self.entry_for(new), new), list(resources.judge_limits(new))
        return replace(
            result,
            judgements=(*result.judgements, *(each for each in limits if isinstance(each, Judgement))),
            notes=(*result.notes, *(each for each in limits if isinstance(each, Note))),
            renamed_from=self._former_ids.get(new.key),
            benchmark=new,
        )

    def explain(self, result: Result) -> Result:
        new = result.benchmark
        assert new
        old = self.entry_for(new)
        changed = result.compared and any(each.verdict is not Verdict.UNCHANGED for each in result.judgements)
        return replace(
            result,
            notes=(*measurement_notes(new, result.comparison), *result.notes),
            causes=causes(old, new) if old and (changed or result.fails) else (),
        )

    def missing(self, entry: Benchmark, reason: str) -> Result:
        return self._without_figures(entry, Verdict.MISSING, reason)

    def overrule(self, result: Result, verdict: Verdict) -> Result:
        assert result.benchmark
        fails, reason = self.fails(result.benchmark, verdict), f"a hook changed it from {result.verdict}"
        main = replace(result.judgements[0], verdict=verdict, fails=fails, reason=reason)
        return replace(result, judgements=(main, *result.judgements[1:]))

    def _against(self, old: Benchmark | None, new: Benchmark) -> Result:
        if old is None:
            return self._without_figures(new, Verdict.NEW)
        if new.version > old.version:
            return self._without_figures(new, Verdict.NEW, f"its version was raised from {old.version}")
        if found := comparability.mismatches(old, new):
            also = Verdict.REGRESSED if comparability.began_to_synchronise(old, new) else None
            return self._without_figures(new, Verdict.INCOMPARABLE, "; ".join(found), also)
        may_fail = self.fails(new, Verdict.REGRESSED)
        result = self._timed(old, new) if new.runs and old.runs else Result(id=new.id, target=new.target, judgements=())
        # Resources stand in for a timing. Where there is one, it has the say, and they are a warning or its cause.
        no_timing = not result.judgements or result.verdict is Verdict.INCONCLUSIVE
        more = resources.judge_resources(old, new, may_fail and no_timing), resources.judge_memory(old, new, may_fail)
        judgements = (*result.judgements, *filter(None, more))
        notes = (*version_note(old, new), *resources.code_notes(old, new), *result.notes)
        return acceptance.apply(old, new, replace(result, judgements=judgements, notes=notes))

    def _timed(self, old: Benchmark, new: Benchmark) -> Result:
        timing = Timing(old, new, self._noise[new.target], self._paired)
        comparison, aside = timing.compare()
        judgements = [self._judgement("time", new, comparison)]
        notes = list(comparison_notes(old, new, comparison))
        if new.policy.tail_threshold and comparison.tail is None:
            notes.append(
                Note(
                    "no tail", "this run or the baseline has too few launches for tail_threshold; set it and save again"
                )
            )
        elif new.policy.tail_threshold and (tail := timing.compare(gate_tail=True)[0]).statistic == "p99":
            judgements.append(self._judgement("tail", new, tail))
        elif new.policy.tail_threshold and (beyond := _tail_beyond_median(comparison)):
            judgements.append(self._judgement("tail", new, beyond))
        if mean := judge_mean(old, new, self.fails(new, Verdict.REGRESSED)):
            judgements.append(mean)
        if host := compare_host(old, new, self._host_noise[new.target], self._paired):
            if new.policy.host_threshold:
                judgements.append(self._judgement("host", new, host))
            else:
                notes += host_note(host)
        elif new.policy.host_threshold:
            notes.append(
                Note(
                    "no host time",
                    "host_threshold needs this run and the baseline to be timed alike, by the events or wall timer, "
                    "and a call that does not wait for the GPU",
                )
            )
        return Result(id=new.id, target=new.target, judgements=tuple(judgements), notes=tuple(notes), set_aside=aside)

    def _judgement(self, metric: str, new: Benchmark, comparison: Comparison) -> Judgement:
        verdict = comparison.verdict
        return Judgement(
            metric=metric,
            verdict=verdict,
            fails=self.fails(new, verdict),
            reason=comparison.reason,
            comparison=comparison,
        )

    def _without_figures(
        self, benchmark: Benchmark, verdict: Verdict, reason: str | None = None, also: Verdict | None = None
    ) -> Result:
        fails = self.fails(benchmark, verdict) or self.fails(benchmark, also)
        judgement = Judgement(metric="time", verdict=verdict, fails=fails, reason=reason)
        return Result(id=benchmark.id, target=benchmark.target, judgements=(judgement,))

    def fails(self, benchmark: Benchmark, verdict: Verdict | None) -> bool:
        return benchmark.policy.gate and verdict in self._fail_on


def change_test(stored: Iterable[Benchmark]) -> gpu_entries.Changed:
    """For a storage, which retires the entries of other GPUs when a benchmark changes."""
    return Gate(stored, frozenset()).changed


def _tail_beyond_median(comparison: Comparison) -> Comparison | None:
    """A tail that grew by more than a slower median accounts for, which accepting that median must not hide."""
    tail = comparison.tail
    if tail is None or (comparison.verdict, tail.verdict) != (Verdict.REGRESSED, Verdict.REGRESSED):
        return None
    if 1 + tail.change <= (1 + (comparison.change or 0)) * (1 + tail.threshold):
        return None
    detectable = max(tail.threshold, (1 + tail.change) / (1 + tail.low) - 1)
    return replace(comparison, **asdict(tail), statistic="p99", detectable=detectable)
