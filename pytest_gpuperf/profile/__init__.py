"""The profile explorer as a library: `load` gives a view, and each analysis takes one and returns a frozen record.

    view = profile.load("trace.json.gz").region("ProfilerStep#7")
    for row in profile.kernels(view, n=5).kernels:
        print(row.kernel, row.time_ns)

The names in `__all__` and the fields of the records are public. The modules are not.
"""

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
from pytest_gpuperf.profile.readers import load
from pytest_gpuperf.profile.requirements import MissingLayerError
from pytest_gpuperf.profile.view import View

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
