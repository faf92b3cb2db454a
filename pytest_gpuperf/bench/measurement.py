"""A measurement as a test reads it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pytest

from pytest_gpuperf import stats
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Comparison, Outliers, Variance, Verdict, Warmup


class Measurement:
    """The figures of one benchmark. In a run that does not measure, reading one skips the rest of the test."""

    def __init__(
        self,
        timed: tuple[Benchmark, Callable[[], Result]] | None,
        why_untimed: str = "which need --gpuperf",
    ) -> None:
        """`timed` is this process's run, and what gives its verdict."""
        self._timed = timed
        self._why_untimed = why_untimed

    def __repr__(self) -> str:
        return f"<Measurement {units.duration(self.median_s) if self._timed else 'untimed'}>"

    @property
    def median_s(self) -> float:
        """The median launch of this process."""
        return self._benchmark.median_s

    @property
    def spread(self) -> float:
        """A robust standard deviation of the launches, as a fraction of the median."""
        return self._benchmark.spread

    @cached_property
    def samples_s(self) -> npt.NDArray[np.float64]:
        """Every timed launch of this process, in order."""
        return np.array(self._benchmark.runs[0].samples_ns, dtype=np.float64) * 1e-9

    @cached_property
    def variance(self) -> Variance:
        return stats.variance(self.samples_s)

    @cached_property
    def outliers(self) -> Outliers:
        return stats.outliers(self.samples_s)

    @cached_property
    def warmup(self) -> Warmup:
        run = self._benchmark.runs[0]
        return stats.warmup(np.array(run.warmup_ns + run.samples_ns) * 1e-9)

    @property
    def host_s(self) -> float | None:
        """The median time that the call took to return, where the timer knows it."""
        return self._benchmark.host_s

    @property
    def floor_s(self) -> float | None:
        """What the event timer reads for a kernel that returns at once. It is not subtracted."""
        floor_ns = self._benchmark.runs[0].floor_ns
        return None if floor_ns is None else floor_ns * 1e-9

    @property
    def bytes_per_s(self) -> float | None:
        return self._benchmark.bytes_per_s

    @property
    def bus_bytes_per_s(self) -> float | None:
        """A collective's bus bandwidth under torchrun, as nccl-tests defines it."""
        return self._benchmark.bus_bytes_per_s

    @property
    def flops_per_s(self) -> float | None:
        return self._benchmark.flops_per_s

    @property
    def items_per_s(self) -> float | None:
        return self._benchmark.items_per_s

    @property
    def peak_share(self) -> float | None:
        """`bytes_per_s` as a fraction of the GPU's peak bandwidth."""
        return self._benchmark.peak_share

    @property
    def unheld(self) -> str | None:
        """Why the host's launch time is in the figures, if it is."""
        return self._benchmark.unheld

    @property
    def footprint(self) -> Footprint:
        """Kernel resources, memory, and the kernels and copies of one call."""
        return self._benchmark.footprint

    @property
    def verdict(self) -> Verdict:
        return self._figures()[1]().verdict

    @property
    def comparison(self) -> Comparison | None:
        return self._figures()[1]().comparison

    @property
    def _benchmark(self) -> Benchmark:
        return self._figures()[0]

    def _figures(self) -> tuple[Benchmark, Callable[[], Result]]:
        if self._timed is None:
            pytest.skip(f"the rest of this test reads timings, {self._why_untimed}")
        return self._timed
