"""The profile explorer as a library: `load` gives a view, and each analysis takes one and returns a frozen record.

    view = profile.load("trace.json.gz").region("ProfilerStep#7")
    for row in profile.kernels(view, n=5).kernels:
        print(row.kernel, row.time_ns)

The names in `__all__` and the fields of the records are public. The modules are not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pytest_gpuperf.profile.readers import load
from pytest_gpuperf.profile.requirements import MissingLayerError
from pytest_gpuperf.profile.view import View

if TYPE_CHECKING:
    from pytest_gpuperf.profile.analyses.callers import callers, source
    from pytest_gpuperf.profile.analyses.critical_path import critical_path, hotpath, hotspot
    from pytest_gpuperf.profile.analyses.diff import diff, regressions
    from pytest_gpuperf.profile.analyses.gaps import gaps, idle_between
    from pytest_gpuperf.profile.analyses.kernel_detail import compare, inspect
    from pytest_gpuperf.profile.analyses.kernels import kernels
    from pytest_gpuperf.profile.analyses.launches import launches, timeline
    from pytest_gpuperf.profile.analyses.memory import memory
    from pytest_gpuperf.profile.analyses.occupancy import occupancy
    from pytest_gpuperf.profile.analyses.operators import breakdown, compare_ops, ops, top_ops, trace
    from pytest_gpuperf.profile.analyses.overhead import fuse, small
    from pytest_gpuperf.profile.analyses.overview import layers, regions, stats
    from pytest_gpuperf.profile.analyses.roofline import bandwidth, bound, roofline
    from pytest_gpuperf.profile.analyses.streams import concurrency, stream_graph, streams
    from pytest_gpuperf.profile.analyses.suggest import suggest
    from pytest_gpuperf.profile.analyses.transfers import overlap, transfers
    from pytest_gpuperf.profile.analyses.variance import outliers, variance, warmup

__all__ = [
    "MissingLayerError",
    "View",
    "bandwidth",
    "bound",
    "breakdown",
    "callers",
    "compare",
    "compare_ops",
    "concurrency",
    "critical_path",
    "diff",
    "fuse",
    "gaps",
    "hotpath",
    "hotspot",
    "idle_between",
    "inspect",
    "kernels",
    "launches",
    "layers",
    "load",
    "memory",
    "occupancy",
    "ops",
    "outliers",
    "overlap",
    "regions",
    "regressions",
    "roofline",
    "small",
    "source",
    "stats",
    "stream_graph",
    "streams",
    "suggest",
    "timeline",
    "top_ops",
    "trace",
    "transfers",
    "variance",
    "warmup",
]

# Each module is imported when one of its analyses is first used, since starting up is a quarter of a load's time.
_MODULES = {
    "callers": "callers source",
    "critical_path": "critical_path hotpath hotspot",
    "diff": "diff regressions",
    "gaps": "gaps idle_between",
    "kernel_detail": "compare inspect",
    "kernels": "kernels",
    "launches": "launches timeline",
    "memory": "memory",
    "occupancy": "occupancy",
    "operators": "breakdown compare_ops ops top_ops trace",
    "overhead": "fuse small",
    "overview": "layers regions stats",
    "roofline": "bandwidth bound roofline",
    "streams": "concurrency stream_graph streams",
    "suggest": "suggest",
    "transfers": "overlap transfers",
    "variance": "outliers variance warmup",
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.analyses.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
