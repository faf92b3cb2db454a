"""Builders for the reports' tests. Every figure is made up."""

from dataclasses import replace

from msgspec import structs

import factories
from factories import fail_on
from pytest_gpuperf.gate.evaluate import Report, evaluate
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.measure.selection import FileSelection
from pytest_gpuperf.records.benchmark import Method, Relative, Workload
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Footprint, Resources
from pytest_gpuperf.records.result import Absence, Document

HOSTILE = (
    "t.py::a[</script><script>window.broken=1</script><!--]",
    "t.py::a[<img src=x onerror=window.broken=1>&amp;\"']",
    "t.py::a[x|y\\|z]",
    "`t.py::a[``*b*_c_~~d~~$e$]`",
    "t.py::a[@octocat #1 :smile: www.example.invalid [l](u)]",
    "t.py::a[{{ 7 * 7 }}%0A,\u00e9\u4e2d]",
)


def report(old, new, **fields):
    gate = Gate(old, fail_on())
    usual = {"results": [gate.judge(each) for each in new], "baseline": "baseline", "entries": gate.entries}
    return Report(**usual | fields)


def with_speedups(*new):
    """The results of benchmarks that are judged against each other, and against no baseline."""
    run = Document(kind="results", benchmarks=new)
    return evaluate(run, Gate((), frozenset()), None, FileSelection(run, ""), None).results


def changed(old_ns=100_000, **new_ns):
    """A report on tests that took `old_ns`."""
    old = [factories.benchmark(name, old_ns) for name in new_ns]
    return report(old, [factories.benchmark(name, ns) for name, ns in new_ns.items()])


def case(test, ns=100_000, measurement=None, words=None, **parameters):
    """One case of a parametrised test. `words` stand in its id for a parameter that is no plain value."""
    test = f"test_k.py::{test}[{'-'.join(filter(None, [words, *map(str, parameters.values())]))}]"
    workload = Workload(parameters={name: repr(value) for name, value in parameters.items()})
    name = f"{test}::{measurement}" if measurement else test
    return factories.benchmark(test, ns, processes=1, id=name, workload=workload)


def rival(provider, rows, ns=100_000, processes=1, **fields):
    """One case of a test with `relative_to={"provider": "eager"}`."""
    relative = Relative(
        row={"rows": str(rows)},
        column={"provider": provider},
        reference="eager",
        reference_case=f"[eager-{rows}]",
        order=(rows, 0),
    )
    usual = {"relative": relative, "workload": Workload(parameters={"provider": repr(provider), "rows": repr(rows)})}
    return factories.benchmark(f"test_norm[{provider}-{rows}]", ns, processes=processes, **usual | fields)


def with_memory(name, mebibytes, **fields):
    return factories.benchmark(name, footprint=Footprint(peak_bytes=mebibytes << 20), **fields)


def with_missing(report, **reasons):
    gate = Gate((), frozenset())
    absent = [gate.missing(factories.benchmark(name), Absence(test=name, reason=why)) for name, why in reasons.items()]
    return replace(report, results=[*report.results, *absent])


def compiled(name="test_k", registers=32, local_bytes=0, model="sm_90"):
    resources = Resources(
        registers=registers,
        static_shared_bytes=0,
        dynamic_shared_bytes=0,
        local_bytes=local_bytes,
        spill_store_bytes=local_bytes,
        spill_load_bytes=local_bytes,
        max_threads=None,
        occupancy=1.0,
        limiter=None,
        source=None,
    )
    return factories.benchmark(
        name,
        processes=0,
        target=Target("compile", model),
        method=Method("none", "none"),
        footprint=Footprint(resources=resources),
    )


def _recorded(index):
    return factories.environment(commit=f"c{index:02}", measured_at=f"2025-01-{index + 1:02}T00:00:00Z")


def history(*times_us, name="test_a"):
    """One entry for each commit. A tuple holds the times of its processes."""
    entries = []
    for index, times in enumerate(times_us):
        runs = [factories.run(1000 * us, origin="extra") for us in (times if isinstance(times, tuple) else [times])]
        entries.append(factories.benchmark(name, runs=tuple(runs), environment=_recorded(index)))
    return entries


def compiled_history(*local_bytes):
    return [
        structs.replace(compiled(local_bytes=size), environment=_recorded(index))
        for index, size in enumerate(local_bytes)
    ]
