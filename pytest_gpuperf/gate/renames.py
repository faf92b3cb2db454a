"""Finds the entry of a benchmark that has been renamed. That needs evidence: names alone prove nothing."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.store.gpu_entries import oldest_first


def follow_renames(gate: Gate, benchmarks: Iterable[Benchmark], is_gone: Callable[[Benchmark], bool]) -> None:
    """Tell the gate which entry each new benchmark had. No new one has a say in another's, so selections agree."""
    measured = {each.key: each for each in benchmarks}
    if not (unknown := [new for new in measured.values() if gate.entry_for(new) is None]):
        return
    gone = {key: entry for key, entry in gate.entries.items() if key not in measured and is_gone(entry)}
    kept = [entry for key, entry in gate.entries.items() if key not in gone]
    files_in_use = {TestId.parse(entry.test).file for entry in kept}
    ambiguous = {clue for entry in kept for clue in _clues(entry, moved=False)}
    by_clue: dict[Hashable, Benchmark] = {}
    by_function = defaultdict(list)
    for entry in oldest_first(gone.values()):  # a baseline that is never pruned keeps every older name too
        by_clue |= dict.fromkeys(_clues(entry, moved=TestId.parse(entry.test).file not in files_in_use), entry)
        by_function[TestId.parse(entry.test).function].append(entry)
    for new in unknown:
        found = [gone[key]] if (key := (new.target, new.numbered_id)) in gone else []
        found += [by_clue[clue] for clue in _clues(new, moved=True) if clue in by_clue and clue not in ambiguous]
        found += _with_other_parameters(new, by_function[TestId.parse(new.test).function])
        if found:
            gate.treat_as_renamed(new, found[0].id)


def _clues(benchmark: Benchmark, moved: bool) -> list[Hashable]:
    """What it shares with itself under another name, the strongest first. Its file may have `moved`."""
    if tool_of([benchmark]):  # another tool's file has only names
        return []
    name = benchmark.measurement
    clues: list[Hashable] = [("test", benchmark.test, name)]
    if moved:
        clues.append(("function", TestId.parse(benchmark.test).local, name))
    if benchmark.body:
        clues.append(("body", benchmark.body, name))
    kernels = {benchmark.launch.kernel} if benchmark.launch else {each.name for each in benchmark.footprint.work}
    workload = benchmark.workload
    if kernels and workload.arguments:
        clues.append(("kernels", frozenset(kernels)))
    values = TestId.parse(benchmark.test).case if benchmark.numbered_case else None  # also of objects
    inputs = frozenset(workload.parameters.items()), values, workload.arguments
    return [(clue, benchmark.target, inputs) for clue in clues]


def _with_other_parameters(new: Benchmark, gone: Sequence[Benchmark]) -> list[Benchmark]:
    """Its own entries from before its test gained or lost a parameter. That makes it incomparable, not new."""
    now, found = set(new.workload.parameters.items()), []
    for entry in gone:
        was = set(entry.workload.parameters.items())
        if (entry.target, entry.measurement) == (new.target, new.measurement) and (was < now or now < was):
            found.append(entry)
    return found
