"""The profile explorer as a library: `load` gives a view, and each analysis takes one and returns a frozen record.

    view = profile.load("trace.json.gz").region("ProfilerStep#7")
    for row in profile.kernels(view, n=5).kernels:
        print(row.kernel, row.time_ns)

The names in `__all__` and the fields of the records are public. The modules are not.
"""

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from pytest_gpuperf.profile.requirements import MissingLayerError
from pytest_gpuperf.profile.view import View, view_of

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

# Each module is imported when one of its analyses is first used, so that a one-line script starts quickly.
_HOMES = {
    "suggest": "suggest",
    "memory": "memory",
    "diff": "diff regressions",
    "kernel_detail": "compare inspect",
    "roofline": "bandwidth bound roofline",
    "gaps": "gaps idle_between",
    "launches": "launches timeline",
    "transfers": "overlap transfers",
    "operators": "breakdown compare_ops ops top_ops trace",
    "callers": "callers source",
    "overhead": "fuse small",
    "overview": "layers regions stats",
    "streams": "concurrency stream_graph streams",
    "critical_path": "critical_path hotpath hotspot",
    "kernels": "kernels",
    "occupancy": "occupancy",
    "variance": "outliers variance warmup",
}


def load(*paths: str | os.PathLike[str], progress: Callable[[str, float], None] | None = None) -> View:
    """Reads the files as layers of one profile. `progress` is told each file's name and the fraction that is read."""
    from pytest_gpuperf.profile import readers

    return view_of(readers.load(paths, progress))


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.analyses.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
