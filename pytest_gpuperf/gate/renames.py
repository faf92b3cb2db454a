"""A benchmark that is gone beside one that is new, with the same workload, is taken for a rename and compared."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import product

from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Benchmark, split_case
from pytest_gpuperf.records.device import Target

MOST_COMPARED_NAMES = 20_000  # pairs of names whose likeness is worked out; beyond it they are paired in order


class Renames:
    """Test functions are paired by name before any is measured, so that a selection agrees with the full run."""

    def __init__(self, gate: Gate, new_tests: Iterable[str], gone: Sequence[Benchmark]) -> None:
        self._gate, self._new_tests, self._gone = gate, new_tests, gone
        self._taken: set[tuple[Target, str]] = set()
        self._by_function: dict[str, list[Benchmark]] = defaultdict(list)
        for entry in gone:
            self._by_function[_function(entry)].append(entry)
        keys = {entry.key for entry in gone}
        self._files_in_use = {_file(entry.test) for key, entry in gate.entries.items() if key not in keys}

    def match(self, new: Sequence[Benchmark], dropped: Sequence[Benchmark] = ()) -> list[str]:
        """Tell the gate what the new benchmarks of one test were, and return their ids.

        `dropped` are entries of that same test which it no longer measures.
        """
        function = _function(new[0])
        former = [*dropped, *self._by_function.get(self._predecessors.get(function, ""), ())]
        found = _by_workload(new, former)
        for each in new:
            if each.key not in found:
                entry = _with_other_parameters(each, self._by_function.get(function, ())) or self._by_evidence(each)
                found |= {each.key: entry} if entry else {}
        for each in new:
            if entry := found.get(each.key):
                self._gate.treat_as_renamed(each, entry.id)
                self._taken.add(entry.key)
        return [name for _, name in found]

    @cached_property
    def _predecessors(self) -> dict[str, str]:
        """What the last save measured comes first, since a baseline that is never pruned keeps every older name too."""
        last = max(self._gate.entries.values(), key=lambda entry: entry.environment.measured_at, default=None)
        commit = last.environment.commit if last else None
        recent = {_function(entry) for entry in self._gone if entry.environment.commit == commit}
        names = {split_case(test)[0] for test in self._new_tests}
        return _pair(names, self._by_function, recent, self._files_in_use)

    def _by_evidence(self, new: Benchmark) -> Benchmark | None:
        """Names can mislead. With the same arguments, the same kernels make a rename, or else the same file does."""

        def fits(entry: Benchmark) -> bool:
            if entry.key in self._taken or (entry.measurement, _workload(entry)) != (new.measurement, _workload(new)):
                return False
            if _kernels(entry) and _kernels(new):
                return _kernels(entry) == _kernels(new)
            return _file(entry.test) == _file(new.test)

        found = filter(fits, self._gone if new.workload.arguments else ())
        return max(found, key=lambda entry: entry.environment.measured_at, default=None)


def _by_workload(new: Sequence[Benchmark], gone: Sequence[Benchmark]) -> dict[tuple[Target, str], Benchmark]:
    groups: dict[object, tuple[dict[str, Benchmark], dict[str, Benchmark]]] = defaultdict(lambda: ({}, {}))
    for side, benchmarks in enumerate((new, gone)):
        for each in benchmarks:
            groups[_workload(each)][side][each.id] = each
    return {now[name].key: was[former] for now, was in groups.values() for name, former in _pair(now, was).items()}


def _with_other_parameters(new: Benchmark, gone: Sequence[Benchmark]) -> Benchmark | None:
    """Its test has gained or lost a parameter. That changes every id, and makes it incomparable, not new."""
    now = set(new.workload.parameters.items())
    for entry in gone:
        was = set(entry.workload.parameters.items())
        if (entry.target, entry.measurement) == (new.target, new.measurement) and (was < now or now < was):
            return entry
    return None


def _function(benchmark: Benchmark) -> str:
    return split_case(benchmark.test)[0]


def _file(test: str) -> str:
    return test.partition("::")[0]


def _workload(benchmark: Benchmark) -> object:
    return benchmark.target, tuple(sorted(benchmark.workload.parameters.items())), benchmark.workload.arguments


def _kernels(benchmark: Benchmark) -> set[str]:
    return {benchmark.launch.kernel} if benchmark.launch else {each.name for each in benchmark.footprint.work}


def _pair(
    new: Iterable[str], gone: Iterable[str], recent: Iterable[str] = (), files_in_use: Iterable[str] = ()
) -> dict[str, str]:
    """First the names that have only moved to another file, then the most alike, beginning with the `recent` ones.

    What is gone from a file that is still in use has not taken both another name and another file.
    """
    names, formers, pairs = dict.fromkeys(sorted(new)), dict.fromkeys(sorted(gone)), {}
    recent, files_in_use = set(recent), set(files_in_use)

    def take(candidates: Iterable[tuple[str, str | None]]) -> None:
        for name, former in candidates:
            if name in names and former is not None and former in formers:
                pairs[name] = former
                del names[name], formers[former]

    take([(name, name) for name in names])
    in_file = {former.partition("::")[2]: former for former in formers}
    take([(name, in_file.get(name.partition("::")[2] or name)) for name in names])
    many = len(names) * len(formers) > MOST_COMPARED_NAMES
    candidates = zip(names, formers, strict=False) if many else product(names, formers)
    near = [pair for pair in candidates if _file(pair[0]) == _file(pair[1]) or _file(pair[1]) not in files_in_use]
    take(sorted(near, key=lambda pair: (pair[1] not in recent, -SequenceMatcher(None, *pair).ratio())))
    return pairs
