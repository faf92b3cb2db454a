"""Kernels by total time."""

import math
from typing import Annotated

import numpy as np
from msgspec import Struct

from pytest_gpuperf.profile import requirements
from pytest_gpuperf.profile.analyses.roofline import Bound, Hardware
from pytest_gpuperf.profile.fields import ROWS, Heading, Kernel, ratio, record, time_and_launches
from pytest_gpuperf.profile.grouping import sums
from pytest_gpuperf.profile.lookup import kernel_names
from pytest_gpuperf.profile.table import Ids, Ints
from pytest_gpuperf.profile.view import Selection, View, select


class KernelShare(Struct, frozen=True):
    kernel: Kernel
    time_ns: int
    share: float | None
    launches: int
    mean_ns: float | None


class KernelTotal(KernelShare, frozen=True):
    """Its share is of the GPU time that passes the filters."""

    spread: Annotated[float | None, Heading("sd/mean")]
    """The standard deviation of its launches over their mean."""
    bound: Bound | None


class KernelRanking(Struct, frozen=True):
    matching_kernels: int
    gpu_time_ns: int
    kernels: tuple[KernelTotal, ...]


def kernels(view: View, n: int = ROWS, pattern: str = "") -> KernelRanking:
    """Rank the kernels by their total time.

    "sd/mean" is the standard deviation of a kernel's launches divided by their mean. It mixes all launch shapes, which
    `variance` keeps apart. The bound is shown only where the profile has hardware counters.
    """
    data = select(view, requirements.KERNELS)
    names = kernel_names(data, pattern)
    return KernelRanking(len(names), int(data.tally.duration_ns.sum()), kernel_totals(data, names[:n]))


def kernel_totals(data: Selection, names: list[int]) -> tuple[KernelTotal, ...]:
    tally, single, count = data.tally, data.kernels, len(data.profile.strings)
    time_ns, launches = sums(tally.name, tally.duration_ns, count), sums(tally.name, tally.launches, count)
    mean_ns, singles = time_ns / launches.clip(1), np.bincount(single.name + 1, minlength=count + 1)[1:]
    squares = np.bincount(single.name + 1, (single.duration_ns - mean_ns[single.name]) ** 2, count + 1)[1:]
    total_ns, hardware = int(tally.duration_ns.sum()), Hardware(data)
    return tuple(
        record(
            KernelTotal,
            time_and_launches(time_ns[i], launches[i], total_ns),
            kernel=data.name(i),
            spread=ratio(math.sqrt(squares[i] / (singles[i] - 1)), mean_ns[i])
            if singles[i] == launches[i] > 1
            else None,
            bound=hardware.roof(i).bound if i in hardware else None,
        )
        for i in names
    )


def shares(data: Selection, name: Ids, duration_ns: Ints, launches: Ints, n: int) -> tuple[KernelShare, ...]:
    """The largest kernels of some part of a profile, each with its share of that part."""
    count, total_ns = len(data.profile.strings), int(duration_ns.sum())
    time_ns, calls = sums(name, duration_ns, count), sums(name, launches, count)
    order = sorted(np.flatnonzero(calls).tolist(), key=lambda i: (-int(time_ns[i]), data.name(i)))
    return tuple(
        record(KernelShare, time_and_launches(time_ns[i], calls[i], total_ns), kernel=data.name(i)) for i in order[:n]
    )
