"""The sampling loop: warm up until steady, then sample until more launches cannot help, under a cap on time."""

import gc
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pytest_gpuperf import stats
from pytest_gpuperf.backends import Timer
from pytest_gpuperf.ranks import group
from pytest_gpuperf.ranks.backend import RankTimer
from pytest_gpuperf.records.benchmark import Run
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import RunSummary
from pytest_gpuperf.stats._describe import is_bimodal

WARMUP_SHARE = 0.3  # of the time cap, on top of it
FEWEST_LAUNCHES = 3  # taken whatever the cap, so that one stray launch is not the result
MOST_LAUNCHES = 20_000  # bounds memory and result files for the very shortest calls
TAIL_LAUNCHES = 200  # where the 99th percentile is gated, so that it rests on more than the slowest launch
STEP_SHARE = 0.25  # of the timer's step, which can put a median off by twice this unless the launches are dithered
BATCH_S = 0.01  # how far a batch may run past a deadline
_CHECK_GROWTH = 1.25  # statistics are redone only as the samples grow by this factor, so their cost stays linear


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The least that each phase takes, and the standard error of the median at which sampling stops."""

    warmup_s: float
    warmup_launches: int
    sampling_s: float
    sampling_launches: int
    error_share: float
    """Of the threshold."""
    error_floor_s: float = 0.0


SCHEDULES = {
    # On a host, a shorter stretch can sit wholly inside one disturbance and still look tight.
    None: Schedule(warmup_s=0.025, warmup_launches=16, sampling_s=0.05, sampling_launches=20, error_share=0.05),
    # The timer has brought the clocks up. The floor is what processes on an H200 differ by, however short the kernel.
    "rested": Schedule(
        warmup_s=0.004, warmup_launches=8, sampling_s=0.018, sampling_launches=16, error_share=0.1, error_floor_s=120e-9
    ),
    # Clocks swing under a power cap, so each phase takes all the time that it may.
    "sustained": Schedule(
        warmup_s=math.inf, warmup_launches=16, sampling_s=math.inf, sampling_launches=20, error_share=0.1
    ),
}


@dataclass(frozen=True)
class Sampler:
    timer: Timer
    max_time_s: float
    threshold: float
    annotate: Callable[[str], AbstractContextManager[object]]
    on_batch: Callable[[str, list[float]], None] = lambda phase, durations_ns: None
    clock: Callable[[], float] = group.now_s
    for_tail: bool = False

    def run(self) -> Run:
        warmup_ns, steady = self.warm_up()
        with self.annotate("sampling"):
            least_s = self._schedule.sampling_s
            samples_ns, precise = self._collect("sampling", least_s, self.max_time_s, FEWEST_LAUNCHES, self._precise)
        rounded = np.rint(samples_ns).astype(np.int64)
        samples_s = rounded * 1e-9
        outliers = stats.outliers(samples_s)
        summary, conditions = self._summarize(rounded), self.timer.conditions()
        host_ns = self.timer.host_ns()[-len(samples_ns) :]
        run = Run(
            summary=summary,
            mean_ns=round(rounded.mean()),
            host=stats.summarize(np.array(host_ns) * 1e-9) if host_ns else None,
            floor_ns=self.timer.floor_ns,
            step_ns=self.timer.step_ns,
            clock_mhz=self.timer.clock_mhz,
            idle=not self._verify(summary),
            unheld=self.timer.unheld,
            discarded=self.timer.discarded,
            steady=steady,
            precise=precise or bool(np.ptp(samples_s) <= self._wanted_error_s(summary)),
            bimodal=is_bimodal(samples_s),
            outliers=outliers.count,
            outlier_cluster=outliers.where if outliers.clustered else None,
            warmup_launches=len(warmup_ns),
            conditions=conditions,
            controls=dict(self.timer.controls()),
            warmup_ns=tuple(map(round, warmup_ns)),
            samples_ns=tuple(rounded.tolist()),
        )
        return self.timer.with_ranks(run) if isinstance(self.timer, RankTimer) else run

    def warm_up(self) -> tuple[list[float], bool]:
        """The warm-up launches, and False if they were seen to be still moving at the end."""
        schedule = self._schedule
        most_s = self.max_time_s * (1 if schedule.warmup_s == math.inf else WARMUP_SHARE)
        with self.annotate("warm-up"):
            warmup_ns, steady = self._collect("warm-up", schedule.warmup_s, most_s, 1, self._steady)
        return warmup_ns, steady or len(warmup_ns) < schedule.warmup_launches

    def _verify(self, summary: RunSummary) -> bool:
        """Tell whether the call does any work on the device. It is an error if some of that goes untimed."""
        with self.annotate("check"):
            return self.timer.verify(summary)

    def stretch(self, duration_s: float) -> list[float]:
        """Launches for about this long."""
        return self._collect("sampling", duration_s, duration_s, 1, lambda durations_ns: True)[0]

    @property
    def _schedule(self) -> Schedule:
        return SCHEDULES.get(self.timer.method.load, SCHEDULES[None])

    def _summarize(self, durations_ns: ArrayLike) -> RunSummary:
        step_s = self.timer.step_ns * 1e-9 if self.timer.step_ns and self.timer.dithered else None
        return stats.summarize(np.array(durations_ns) * 1e-9, step_s=step_s, dithered=step_s is not None)

    def _steady(self, durations_ns: list[float]) -> bool:
        if len(durations_ns) < self._schedule.warmup_launches:
            return False
        if (np.diff(durations_ns[-self._schedule.warmup_launches :]) < 0).all():
            return False  # among so few launches, `stats.warmup` would take a steady fall for noise
        found = stats.warmup(np.array(durations_ns) * 1e-9)
        return found.steady and found.launches <= len(durations_ns) / 2

    def _precise(self, durations_ns: list[float]) -> bool:
        if len(durations_ns) < (TAIL_LAUNCHES if self.for_tail else self._schedule.sampling_launches):
            return False
        summary = self._summarize(durations_ns)
        return summary.error * summary.median_s <= self._wanted_error_s(summary)

    def _wanted_error_s(self, summary: RunSummary) -> float:
        schedule = self._schedule
        step_s = 0.0 if summary.dithered else (self.timer.step_ns or 0) * 1e-9
        return max(
            schedule.error_share * self.threshold * summary.median_s, schedule.error_floor_s, STEP_SHARE * step_s
        )

    def _collect(
        self, phase: str, least_s: float, most_s: float, fewest: int, enough: Callable[[list[float]], bool]
    ) -> tuple[list[float], bool]:
        durations: list[float] = []
        started, check_at, batch = self.clock(), 0.0, 1
        while True:
            unheld, discarded, batch_started = self.timer.unheld, self.timer.discarded, self.clock()
            fresh = self._batch(batch)
            now = self.clock()
            if self.timer.unheld != unheld:
                self.timer.discarded += len(durations)
                durations, started, check_at = [], now, 0.0
            elif self.timer.discarded != discarded:
                started += now - batch_started  # waiting for a hold to time out is neither warm-up nor sampling
            durations += fresh
            self.on_batch(phase, durations)
            elapsed = now - started
            if (elapsed >= most_s and len(durations) >= fewest) or len(durations) >= MOST_LAUNCHES:
                return durations, enough(durations)
            if elapsed >= least_s and len(durations) >= check_at:
                if group.current().first("the decision to stop", bool(enough(durations))):
                    return durations, True
                check_at = _CHECK_GROWTH * len(durations)
            room_s = least_s - elapsed if elapsed < least_s else most_s
            batch = max(1, int(min(BATCH_S, most_s, room_s) * len(fresh) / max(now - batch_started, 1e-9)))

    def _batch(self, most: int) -> list[float]:
        """Python's collector waits until the batch is over: a pause, or a free of GPU memory, would land in it."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            fresh = list(self.timer.sample(most))
        finally:
            if collecting:
                gc.enable()
        if not fresh or not all(0 <= duration < 2**62 for duration in fresh):
            what = "a duration that is NaN, infinite or negative" if fresh else "no samples"
            raise GpuperfError(f"the {self.timer.method.timer} timer gave {what}")
        return fresh
