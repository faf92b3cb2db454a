"""Only like is compared with like."""

from collections.abc import Mapping

from pytest_gpuperf.gate.pairing import pair
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.credentials import was_cut_with_credential
from pytest_gpuperf.records.ranks import Ranks

GPU_SPREAD = 0.05  # GPUs of one model usually differ by 2 to 3%. It excuses nothing: tokens and the history use it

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
    if old.method.revision != new.method.revision:
        return [
            f"the timing method is of revision {new.method.revision}, and the baseline's of {old.method.revision}. "
            "Save the baseline again, or run `gpuperf refresh`"
        ]
    found = changes(method_facts(old), method_facts(new)) + changes(_ranks(old), _ranks(new))
    was, now = old.workload.parameters, new.workload.parameters
    unknown = {name: text for name, text in now.items() if was_cut_with_credential(was.get(name, ""), text)}
    found += [f"parameter {change}" for change in all_changes(was | unknown, now)]
    if old.workload.arguments != new.workload.arguments:
        found.append(f"arguments ({', '.join(old.workload.arguments)}) -> ({', '.join(new.workload.arguments)})")
    if (old.footprint.binary or new.footprint.binary) and not pair(old.footprint.code, new.footprint.code):
        found.append("it has no kernel in common with the baseline")
    if new.version < old.version:
        found.append(f"version {old.version} -> {new.version}")
    if new.runs and old.runs and new.runs[0].idle and not old.runs[0].idle:
        found.append("it used to do work on the GPU, and now none is seen")
    if began_to_synchronise(old, new):
        found.append(
            "it has begun to wait for the GPU, which stalls the host on every call "
            "(look for .get(), .item(), a copy from pageable memory or a free)"
        )
    elif old.held != new.held:
        found.append(f"{_UNHELD[old.unheld]} -> {_UNHELD[new.unheld]}")
    return found


def began_to_synchronise(old: Benchmark, new: Benchmark) -> bool:
    return old.method.revision == new.method.revision and old.held and new.unheld == "synchronises"


def method_facts(benchmark: Benchmark) -> dict[str, str]:
    method = benchmark.method
    return {"timer": method.timer, "cache mode": method.cache} | ({"load": method.load} if method.load else {})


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
