"""A benchmark that is gone beside one that is new, with the same workload, is taken for a rename and compared."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import product

from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Benchmark

MOST_COMPARED_NAMES = 20_000  # pairs of names whose likeness is worked out; beyond it they are paired in order


def apply(gate: Gate, new: Sequence[Benchmark], gone: Sequence[Benchmark]) -> list[str]:
    """Tell the gate of the likely renames, and return their new ids."""
    groups: dict[object, tuple[dict[str, Benchmark], list[str]]] = defaultdict(lambda: ({}, []))
    for benchmark in new:
        groups[_workload(benchmark)][0][benchmark.id] = benchmark
    for entry in gone:
        groups[_workload(entry)][1].append(entry.id)
    renamed = []
    for by_id, former_ids in groups.values():
        for name, former in _pair(by_id, former_ids).items():
            gate.treat_as_renamed(by_id[name], former)
            renamed.append(name)
    return renamed


def by_successor(new_tests: Iterable[str], gone: Iterable[Benchmark]) -> dict[str, list[Benchmark]]:
    """The entries that are gone, by the new test function that each may have become. That needs no measurement."""
    entries = defaultdict(list)
    for entry in gone:
        entries[function(entry.test)].append(entry)
    return {name: entries[former] for name, former in _pair(map(function, new_tests), entries).items()}


def function(test: str) -> str:
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def _workload(benchmark: Benchmark) -> object:
    return benchmark.target, tuple(sorted(benchmark.workload.parameters.items())), benchmark.workload.arguments


def _pair(new: Iterable[str], gone: Iterable[str]) -> dict[str, str]:
    """First the names that have only moved to another file, then the most alike."""
    names, formers, pairs = dict.fromkeys(sorted(new)), dict.fromkeys(sorted(gone)), {}

    def take(candidates: Iterable[tuple[str, str | None]]) -> None:
        for name, former in candidates:
            if name in names and former is not None and former in formers:
                pairs[name] = former
                del names[name], formers[former]

    take([(name, name) for name in names])
    in_file = {former.partition("::")[2]: former for former in formers}
    take([(name, in_file.get(name.partition("::")[2] or name)) for name in names])
    if len(names) * len(formers) > MOST_COMPARED_NAMES:
        take(list(zip(names, formers, strict=False)))
    take(sorted(product(names, formers), key=lambda pair: -SequenceMatcher(None, *pair).ratio()))
    return pairs
