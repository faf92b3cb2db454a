"""Only like is compared with like."""

from collections.abc import Mapping

from pytest_gpuperf.gate import revisions
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.credentials import was_cut_with_credential
from pytest_gpuperf.records.ranks import Ranks

_UNHELD = {
    None: "held",
    "declared": "unheld (sync=True)",
    "synchronises": "unheld (it synchronises)",
    "serialised": "unheld (launches are serialised)",
    "side streams": "unheld (it uses side streams)",
    "queue full": "held",
}


def mismatches(old: Benchmark, new: Benchmark) -> list[str]:
    """What keeps the two from being compared."""
    found = changes(_method(old), _method(new)) + changes(_ranks(old), _ranks(new))
    was, now = old.workload.parameters, new.workload.parameters
    unknown = {name: text for name, text in now.items() if was_cut_with_credential(was.get(name, ""), text)}
    found += [f"parameter {change}" for change in all_changes(was | unknown, now)]
    if old.workload.arguments != new.workload.arguments:
        found.append(f"arguments ({', '.join(old.workload.arguments)}) -> ({', '.join(new.workload.arguments)})")
    if new.version < old.version:
        found.append(f"version {old.version} -> {new.version}")
    if new.runs and old.runs and new.runs[0].idle and not old.runs[0].idle:
        found.append("it used to do work on the GPU, and now none is seen")
    if began_to_synchronise(old, new):
        found.append(
            "it has begun to wait for the GPU, which stalls the host on every call "
            "(look for .get(), .item(), a copy from pageable memory or a free)"
        )
    elif old.held != new.held and not revisions.was_wrongly_unheld(old, new):
        found.append(f"{_UNHELD[old.unheld]} -> {_UNHELD[new.unheld]}")
    return found


def began_to_synchronise(old: Benchmark, new: Benchmark) -> bool:
    return old.held and new.unheld == "synchronises"


def _method(benchmark: Benchmark) -> dict[str, str]:
    """Where the load was not controlled, the GPU was mostly rested; `revisions` allows for the rest."""
    method = benchmark.method
    return {"timer": method.timer, "cache mode": method.cache, "load": method.load or "rested"}


def _ranks(benchmark: Benchmark) -> dict[str, object]:
    """A call may need no process group, and whether one exists then depends on the tests before it."""
    if not benchmark.runs:
        return {}
    ranks = benchmark.environment.ranks or Ranks(world_size=1, nodes=1)
    backend = {"communication backend": ranks.backend} if ranks.backend else {}
    return {"world size": ranks.world_size, "nodes": ranks.nodes, **backend}


def changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """A fact that only one side has, such as the version of a library that the other did not load, is unknown."""
    return [f"{name} {old[name]} -> {new[name]}" for name in old if name in new and old[name] != new[name]]


def all_changes(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """For what the user states, where adding or removing a name is a change too."""
    return [
        f"{name} {old.get(name, '(none)')} -> {new.get(name, '(none)')}"
        for name in {**old, **new}
        if old.get(name) != new.get(name)
    ]
