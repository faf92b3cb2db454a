"""Decides what a save stores, and where. pytest, `gpuperf save` and `gpuperf refresh` all save here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median_low

from msgspec.structs import replace

from pytest_gpuperf.gate import comparability, controls, tuning
from pytest_gpuperf.gate.timing import GROSS
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.store.gpu_entries import by_benchmark, nearest, same_gpu
from pytest_gpuperf.store.storage import Storage

OUTLIER_GAP = 4.0  # times the range of the other runs. Of five with ordinary noise, one lies so far out 1 time in 100
FEWEST_OTHERS = 3  # two runs can agree by luck


class NothingToSaveError(GpuperfError):
    """No benchmark of the run could be stored, here or anywhere else."""


@dataclass(frozen=True, kw_only=True)
class Saved:
    name: str
    place: str
    append: bool
    stored: Sequence[Benchmark]
    unmoved: Sequence[Benchmark]
    """These passed against their entries, which stay. The runs went to the history."""
    rejected: Sequence[Benchmark]
    """These failed by a verdict alone, and went to the history."""
    failed: int
    slow: dict[Key, str]
    """These were left out, each with what slowed it."""
    pruned: int

    def lines(self, command: str | None = None) -> list[str]:
        """Return what to tell the user. `command` is the one that saved, or None for pytest."""
        place = f"the history of {self.place}" if self.append else self.place
        parts = [f"Saved {counted(len(self.stored), 'benchmark')} to {place}"]
        if self.unmoved:
            parts.append(f"recorded {len(self.unmoved)} unchanged only in its history, so that no slowdown creeps in")
        if self.rejected:
            parts.append(f"recorded {len(self.rejected)} that failed the gate only in its history")
        if self.failed:
            parts.append(f"left out {self.failed} of failed tests")
        if self.pruned:
            parts.append(f"pruned {self.pruned}")
        lines = ["; ".join(parts)]
        if self.slow:
            (_, first), cause = next(iter(self.slow.items()))
            append = " --append" if self.append else ""
            with_file = f"add --gpuperf-json=FILE, and then run: gpuperf save FILE {self.name}{append} --force"
            lines.append(
                f"Left out {counted(len(self.slow), 'benchmark')}, starting with {first}, since what is stored is "
                f"better than a time from {cause}. If this machine has become slower for good, "
                + (f"give {command} the option --force" if command else with_file)
            )
        if any(each.environment.dirty for each in (*self.stored, *self.unmoved, *self.rejected)):
            lines.append(
                f"The checkout had uncommitted changes, so this save belongs to no commit and {self.name}@REVISION "
                "skips it"
            )
        return lines


def save(
    storage: Storage, name: str, run: Document, *, append: bool = False, force: bool = False, gone: Collection[Key] = ()
) -> Saved:
    """Store what can be trusted of a run, and remove the entries that are `gone`.

    With `append` only the history changes. With `force` the times of a slower machine are stored too.
    """
    by_verdict = _failed_by_verdict(run)
    timed = [without_disturbed_runs(each) for each in run.benchmarks if not each.test_failed or each.test in by_verdict]
    if not timed:
        cause = "there is no benchmark whose test passed" if run.benchmarks else "no benchmark was measured"
        raise NothingToSaveError(f"nothing was saved: {cause}")
    entries = storage.latest(name, {each.key for each in timed}) if append else storage.entries(name)
    slow = {} if force else from_slow_job(timed, entries)
    trusted = [each for each in timed if each.key not in slow]
    rejected = [replace(each, test_failed=False) for each in trusted if each.test_failed]
    passed = [each for each in trusted if not each.test_failed]
    unmoved = _unmoved(run, passed, entries) if run.gated_against == name and not append else {}
    stored = [each for each in passed if each.key not in unmoved]

    if not append and (stored or gone):
        numbered = {(each.target, each.numbered_id) for each in stored} - {each.key for each in timed}
        storage.update(name, stored, {*gone, *numbered})
    recorded = [*rejected, *unmoved.values()]
    if append or gone:  # a whole run on record keeps NAME@REVISION from bringing pruned entries back
        unmeasured = run.errors or any(each.kind != "not reached" for each in run.absences)
        storage.append(
            name, [*stored, *recorded], run.partial or bool(unmeasured) or len(trusted) < len(run.benchmarks)
        )
    elif recorded:
        storage.append(name, recorded, partial=True)
    return Saved(
        name=name,
        place=storage.where(name),
        append=append,
        stored=stored,
        unmoved=list(unmoved.values()),
        rejected=rejected,
        failed=len(run.benchmarks) - len(timed),
        slow=slow,
        pruned=len(gone),
    )


def _failed_by_verdict(run: Document) -> set[str]:
    """Return the tests that computed the right thing and failed the gate. Their times are true of their commit."""
    failing = {(each.target, each.id): each for each in run.verdicts if each.fails}
    tests, doubtful = set(), set(run.failed_tests)
    for benchmark in run.benchmarks:
        if result := failing.get(benchmark.key):
            tests.add(benchmark.test)
            if benchmark.policy.xfail or any(each.kind == "unjudged" for each in result.judgements):
                doubtful.add(benchmark.test)
    return tests - doubtful


def _unmoved(run: Document, passed: Sequence[Benchmark], entries: Sequence[Benchmark]) -> dict[Key, Benchmark]:
    """Return the benchmarks that the gate could not tell from their entries.

    If these replaced the entries, each commit could add a slowdown just under the threshold, and none would fail.
    """
    same = {
        (result.target, result.id)
        for result in run.verdicts
        if all(
            each.verdict in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE) and not each.excuse for each in result.judgements
        )
    }
    earlier, found = by_benchmark(entries), {}
    for new in passed:
        old = nearest(earlier.get(new.key, ()), new)
        if old and new.key in same and new.runs and same_gpu(old, new) and old.policy == new.policy:
            more_runs = sum(each.origin != "confirmation" for each in new.runs) > 2 * len(old.runs)
            if not more_runs:  # an entry of one or two runs is worth replacing
                found[new.key] = new
    return found


def disturbed_runs(benchmark: Benchmark) -> set[int]:
    """The runs, by index, that are slower than the usual one, with slower controls or far from all the others."""
    runs, limit = benchmark.runs, 1 + benchmark.policy.threshold
    if len(runs) < 2 or len(tuning.by_choice(runs)) > 1:
        return set()
    times = [run.summary.median_s for run in runs]
    fastest = replace(benchmark, runs=(runs[times.index(min(times))],))
    *others, slowest = sorted(times)
    found = set()
    for index, excuse in enumerate(controls.excuses(fastest, benchmark, {})):
        if excuse.factor > limit and times[index] > limit * median_low(times):
            found.add(index)
    stands_out = slowest - others[-1] > OUTLIER_GAP * (others[-1] - others[0])
    if len(others) >= FEWEST_OTHERS and stands_out and slowest > limit * others[-1]:
        found.add(times.index(slowest))
    return found


def without_disturbed_runs(benchmark: Benchmark) -> Benchmark:
    disturbed = disturbed_runs(benchmark)
    return replace(benchmark, runs=tuple(run for index, run in enumerate(benchmark.runs) if index not in disturbed))


def from_slow_job(benchmarks: Sequence[Benchmark], stored: Sequence[Benchmark]) -> dict[Key, str]:
    """The benchmarks that are slower than their stored entries, and whose controls were slower in every run."""
    entries, noise, found = by_benchmark(stored), controls.pooled_noise(stored), {}
    for new in benchmarks:
        old = nearest(entries.get(new.key, ()), new)
        if not (old and old.runs and new.runs) or new.version > old.version or comparability.mismatches(old, new):
            continue
        # Another GPU or a new driver may simply be a little slower, and needs an entry of its own.
        drivers = {each.environment.versions.get("driver") for each in (old, new)} - {None}
        limit = 1 + (GROSS if not same_gpu(old, new) or len(drivers) > 1 else new.policy.threshold)
        least = min(controls.excuses(old, new, noise), key=lambda excuse: excuse.factor)
        # Beyond the square, the code has slowed by more than the machine, so the stored time is the one further off.
        if least.factor > limit and limit * old.median_s < new.median_s < least.factor**2 * old.median_s:
            found[new.key] = least.text
    return found
