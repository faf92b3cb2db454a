"""Judges benchmarks against one baseline."""

from collections.abc import Collection, Iterable

from msgspec.structs import asdict, replace

from pytest_gpuperf.gate import acceptance, comparability, resources, tuning, work
from pytest_gpuperf.gate.causes import causes
from pytest_gpuperf.gate.fails import fails
from pytest_gpuperf.gate.timing import HOST_THRESHOLD, Timing, host_side, is_unjudged, pooled_noise
from pytest_gpuperf.gate.warnings import comparison_notes, host_note, measurement_notes, version_note
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Key, Note, Policy
from pytest_gpuperf.records.result import Absence, Judgement, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.store import gpu_entries


class Gate:
    """A verdict depends on the baseline and on that benchmark's own runs, never on what else was measured."""

    def __init__(
        self,
        baseline: Iterable[Benchmark],
        fail_on: frozenset[Verdict],
        paired: bool = False,
        allow: Collection[str] = (),
    ) -> None:
        self._gpus = gpu_entries.by_benchmark(entry for entry in baseline if not entry.test_failed)
        self.entries = {key: entries[-1] for key, entries in self._gpus.items()}
        """The latest entry of each benchmark, whichever GPU it is from."""
        self._tuned = [entry for entry in self.entries.values() if tuning.usual(entry.runs)]
        self._fail_on = fail_on
        self._allow = allow
        self._paired = paired
        self._former_ids: dict[Key, str] = {}
        self._noise = pooled_noise(self.entries.values())
        self._host_noise = pooled_noise(filter(None, map(host_side, self.entries.values())))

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
        """The verdict on each metric, and whether it fails."""
        result, limits = self._against(self.entry_for(new), new), list(resources.judge_limits(new))
        main, *others = result.judgements
        if verdict := new.policy.overruled.get(main.verdict):
            main = replace(main, verdict=verdict, kind=None, reason=f"a hook changed it from {main.verdict}")
        judgements = (main, *others, *(each for each in limits if isinstance(each, Judgement)))
        return replace(
            result,
            judgements=tuple(self.settled(each, new.policy) for each in judgements),
            notes=(*result.notes, *(each for each in limits if isinstance(each, Note)), *new.notes),
            renamed_from=self._former_ids.get(new.key),
            benchmark=new,
        )

    def settled(self, judgement: Judgement, policy: Policy) -> Judgement:
        """The judgement, marked with whether it fails under this run's options."""
        return replace(judgement, fails=fails(judgement, policy, self._fail_on, self._allow))

    def gates(self, benchmark: Benchmark) -> bool:
        """Whether a regression of this benchmark would fail."""
        return self.settled(Judgement(metric="time", verdict=Verdict.REGRESSED), benchmark.policy).fails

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

    def missing(self, entry: Benchmark, absence: Absence) -> Result:
        judgement = Judgement(metric="time", verdict=Verdict.MISSING, kind=absence.kind, reason=absence.reason)
        return _without_figures(entry, self.settled(judgement, absence.policy or entry.policy))

    def _against(self, old: Benchmark | None, new: Benchmark) -> Result:
        if old is None:
            return _without_figures(new, Judgement(metric="time", verdict=Verdict.NEW))
        if new.version > old.version:
            reason = f"its version was raised from {old.version}"
            return _without_figures(new, Judgement(metric="time", verdict=Verdict.NEW, reason=reason))
        if found := comparability.mismatches(old, new):
            judgement = Judgement(metric="time", verdict=Verdict.INCOMPARABLE, reason="; ".join(found))
            if comparability.began_to_synchronise(old, new):
                judgement = replace(judgement, kind="synchronises")
            return _without_figures(new, judgement)
        result = self._timed(old, new) if new.runs and old.runs else Result(id=new.id, target=new.target, judgements=())
        # Resources stand in for a timing. Where there is one, it has the say, and they are a warning or its cause.
        code = resources.judge_resources(old, new, [entry for entry in self._tuned if entry.id == old.id])
        if code and code.verdict is Verdict.REGRESSED and result.judgements and result.verdict != Verdict.INCONCLUSIVE:
            code = replace(code, excuse="timed")
        done = work.judge(old, new)
        if done and code and not code.reason:  # so that the row is not labelled by kernels that have nothing to say
            code = None
        judgements = (*result.judgements, *filter(None, (code, done, resources.judge_memory(old, new))))
        notes = (*version_note(old, new), *resources.code_notes(old, new), *result.notes)
        return acceptance.apply(old, new, replace(result, judgements=judgements, notes=notes))

    def _timed(self, old: Benchmark, new: Benchmark) -> Result:
        timing = Timing(old, new, self._noise[old.target], self._paired)
        comparison, aside = timing.compare()
        judgements = [_judgement("time", comparison)]
        notes = list(comparison_notes(old, new, comparison))
        if new.policy.tail_threshold and comparison.tail is None:
            notes.append(
                Note(
                    "no tail", "this run or the baseline has too few launches for tail_threshold; set it and save again"
                )
            )
        elif new.policy.tail_threshold and (tail := timing.compare(gate_tail=True)[0]).statistic == "p99":
            judgements.append(_judgement("tail", tail))
        elif new.policy.tail_threshold and (beyond := _tail_beyond_median(comparison)):
            judgements.append(_judgement("tail", beyond))
        if mean := timing.judge_mean():
            judgements.append(mean)
        if (was := host_side(old)) and (now := host_side(new)):
            host, _ = Timing(was, now, self._host_noise.get(new.target, timing.noise), self._paired).compare()
            # The hold hides the host's time, but the caller waits for whichever of the two is longer.
            gross = now.median_s > max(new.median_s, (1 + HOST_THRESHOLD) * max(was.median_s, old.median_s))
            if new.policy.host_threshold or gross:
                judgements.append(_judgement("host", host))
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


def _judgement(metric: str, comparison: Comparison) -> Judgement:
    judgement = Judgement(metric=metric, verdict=comparison.verdict, reason=comparison.reason, comparison=comparison)
    if metric != "tail" and is_unjudged(comparison):
        reason = f"it reads slower, and as much as {units.change(comparison.plausible)} cannot be ruled out"
        return replace(judgement, kind="unjudged", reason=f"{reason}: {comparison.reason}")
    return judgement


def _without_figures(benchmark: Benchmark, judgement: Judgement) -> Result:
    return Result(id=benchmark.id, target=benchmark.target, judgements=(judgement,))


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
