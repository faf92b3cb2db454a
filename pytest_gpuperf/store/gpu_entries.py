"""What a save makes of an entry. A benchmark has one for each GPU of a model that has measured its present code."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.records.benchmark import Benchmark, Key, Level, Run
from pytest_gpuperf.records.device import Target

MOST_GPUS = 8  # a full node. Where every job gets another GPU, more entries would only take up room
MOST_LEVELS = 5  # a branch seldom changes one benchmark more often before it is merged

Slot = tuple[Target, str, str]
Changed = Callable[[Benchmark, Benchmark], bool]
"""Whether a later entry of a benchmark shows that its code has changed since an earlier one."""
ChangeTest = Callable[[Sequence[Benchmark]], Changed]
"""Made from the earlier entries, since the noise of the whole suite bears on it."""
SAMPLE_BYTES = 900  # of JSON, shared among the runs
FEWEST_SAMPLES = 8


def always_changed(suite: Sequence[Benchmark]) -> Changed:
    return lambda old, new: True


def slot(entry: Benchmark) -> Slot:
    return entry.target, entry.id, entry.environment.card or ""


def same_gpu(one: Benchmark, other: Benchmark) -> bool:
    """A GPU that is not known is not another one."""
    return len({one.environment.card, other.environment.card} - {None}) < 2


def oldest_first(entries: Iterable[Benchmark]) -> list[Benchmark]:
    return sorted(entries, key=lambda entry: entry.environment.measured_at)


def by_benchmark(entries: Iterable[Benchmark]) -> dict[Key, list[Benchmark]]:
    """In the order given, and each benchmark's entries oldest first."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.key].append(entry)
    return {key: oldest_first(group) for key, group in groups.items()}


def nearest(entries: Sequence[Benchmark], new: Benchmark) -> Benchmark | None:
    """Of one benchmark's entries, oldest first: that of the same GPU, or else the latest."""
    own = [entry for entry in entries if same_gpu(entry, new)]
    return (own or entries)[-1] if entries else None


def merged(stored: Sequence[Benchmark], fresh: Sequence[Benchmark], test: ChangeTest) -> list[Benchmark]:
    """Fresh entries replace their own GPU's, and those of other GPUs that they show to be of earlier code."""
    entries, changed = by_benchmark(stored), None
    for key, news in by_benchmark({slot(entry): entry for entry in oldest_first(fresh)}.values()).items():
        olds = entries.get(key, [])
        others = [old for old in olds if not any(same_gpu(old, new) for new in news)]
        if others:
            changed = changed or test(stored)
            moved = any(changed(old, new) for old in olds for new in news if same_gpu(old, new))
            others = [] if moved else [old for old in others if not changed(old, news[-1])]
        entries[key] = [*others, *news][-MOST_GPUS:]
    return [entry for group in entries.values() for entry in group]


def with_levels(fresh: Sequence[Benchmark], stored: Sequence[Benchmark], test: ChangeTest) -> list[Benchmark]:
    """Return the fresh entries, each with the levels of the entry before it, and with its own if it has changed."""
    if not (fresh and stored):
        return list(fresh)
    earlier, changed = by_benchmark(stored), test(stored)

    def levels(new: Benchmark) -> tuple[Level, ...]:
        old = nearest(earlier.get(new.key, ()), new)
        if old is None or _own_level(old) == _own_level(new):
            return (old or new).levels
        return (*_levels(old), _own_level(new))[-MOST_LEVELS:] if changed(old, new) else _levels(old)

    return [replace(new, levels=levels(new)) for new in fresh]


def after_git_merge(entries: Sequence[Benchmark]) -> list[Benchmark]:
    """Return one entry for each GPU, where git has kept the lines of two branches. A change outlives a mere save."""
    left_behind = {(entry.key, level) for entry in entries for level in entry.levels[:-1]}
    rivals = defaultdict(list)
    for entry in entries:
        if (entry.key, _levels(entry)[-1]) not in left_behind or _levels(entry)[-1] in entry.levels[:-1]:
            rivals[slot(entry)].append(entry)
    return [reduce(_survivor, oldest_first(group)) for group in rivals.values()]


def _survivor(earlier: Benchmark, later: Benchmark) -> Benchmark:
    """Return the later entry, unless that would give up what the earlier one has gained since they parted."""
    shared = [level.median_s for level in _levels(earlier) if level.median_s and level in _levels(later)]
    if not shared or circumstances(earlier) != circumstances(later):
        return later
    improved = earlier.median_s * (1 + earlier.policy.threshold) < shared[-1]
    return earlier if improved and earlier.median_s < later.median_s else later


def circumstances(entry: Benchmark) -> tuple[object, ...]:
    return entry.target, entry.version, entry.method, entry.workload, entry.held


def _levels(entry: Benchmark) -> tuple[Level, ...]:
    return entry.levels or (_own_level(entry),)


def _own_level(entry: Benchmark) -> Level:
    return Level(entry.environment.measured_at, entry.median_s if entry.runs else None)


def replayed(saved: Iterable[Benchmark], test: ChangeTest) -> list[Benchmark]:
    """What is left once these have been saved, one after another."""
    histories = defaultdict(list)
    for entry in saved:
        histories[entry.key].append(entry)
    entries: list[Benchmark] = []
    for turn in zip_longest(*map(_decisive, histories.values())):
        entries = merged(entries, [entry for entry in turn if entry], test)
    return entries


def _decisive(history: Sequence[Benchmark]) -> list[Benchmark]:
    """The saves that can retire an entry which would otherwise be kept, and each GPU's last one before those."""
    start = sorted({slot(entry): index for index, entry in enumerate(history)}.values())[-MOST_GPUS:][0]
    later = {slot(entry) for entry in history[start + 1 :]}
    before = {slot(entry): index for index, entry in enumerate(history[:start]) if slot(entry) in later}
    return [*(history[index] for index in sorted(before.values())), *history[start:]]


def downsampled(benchmark: Benchmark) -> Benchmark:
    """Cut a benchmark down to what a baseline keeps: about 5 kB. Verdicts use the summaries, which stay whole."""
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


def with_past_noise(entry: Benchmark, previous: Benchmark | None) -> Benchmark:
    """Carry the noise of earlier saves into a new entry, so that a gate reads no history.

    `previous` is the same benchmark's entry from the save before. It counts only if it was measured alike.
    """
    if previous is None or circumstances(previous) != circumstances(entry):
        return entry
    if previous.runs == entry.runs:
        return replace(entry, past_noise=previous.past_noise)
    processes = [run.summary for index, run in enumerate(previous.runs) if index == 0 or run.origin != "main"]
    return replace(entry, past_noise=stats.past_noise(processes, previous.past_noise))
