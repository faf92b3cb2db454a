"""A benchmark has one entry for each GPU of a model that has measured its present code."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.device import Target

MOST_GPUS = 8  # a full node. Where every job gets another GPU, more entries would only take up room

Slot = tuple[Target, str, str]
Changed = Callable[[Benchmark, Benchmark], bool]
"""Whether a later entry of a benchmark shows that its code has changed since an earlier one."""
ChangeTest = Callable[[Sequence[Benchmark]], Changed]
"""Made from the earlier entries, since the noise of the whole suite bears on it."""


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
