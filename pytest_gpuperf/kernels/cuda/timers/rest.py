"""Keeps a GPU rested, so that its power cap does not lower its clocks in the middle of a measurement.

On an H200 the cap acts after about 45 ms of a large matrix product.
See "Rested and sustained" in docs/explanation/method.md.
"""

from collections.abc import Callable

FIRST_PAUSE_S = 0.015  # lets the load of what ran before fade
CAPPED_PAUSE_S = 0.2  # in its place where NVML reports the power cap, which lifts in steps of about 12 ms
BURST_S = 0.025
PAUSE_RATIO = 2.0  # pause for this many times as long as the work, so that the GPU works a third of the time
LONGEST_PAUSE_S = 0.1
SAME_CLOCK_SHARE = 0.95  # a boost clock moves by a few percent with the temperature; an idle one is far lower
MOST_WAKING_PAUSES = 20  # 300 ms, twice the warm-up that Triton's users have needed


class Clock:
    """Prolongs the first pause until an idle GPU has reached its working clock, at first taken to be the rated one."""

    def __init__(self, pause: Callable[[float], None], measure_mhz: Callable[[], float], rated_mhz: float) -> None:
        self._pause = pause
        self._measure_mhz = measure_mhz
        self._working_mhz = rated_mhz

    def wake(self) -> int:
        """Pause while the clock is well below the highest known, or has just risen well above it. Return the clock."""
        for _ in range(MOST_WAKING_PAUSES):
            clock_mhz = self._measure_mhz()
            lower_mhz, self._working_mhz = sorted((clock_mhz, self._working_mhz))
            if lower_mhz >= SAME_CLOCK_SHARE * self._working_mhz:
                return round(clock_mhz)
            self._pause(FIRST_PAUSE_S)
        self._working_mhz = self._measure_mhz()  # it is locked or throttled, so later benchmarks do not wait for more
        return round(self._working_mhz)


class Bursts:
    """Counts the work since the last pause, less the idle time between launches, and pauses when it is a burst."""

    def __init__(self, pause: Callable[[float], None], now_s: Callable[[], float]) -> None:
        self._pause = pause
        self._now_s = now_s
        self._work_s = 0.0
        self._counted_at_s = now_s()

    def start(self, capped: bool) -> None:
        self._rest(CAPPED_PAUSE_S if capped else FIRST_PAUSE_S)

    def count(self, launch_s: float) -> None:
        """After each launch."""
        before_s, self._counted_at_s = self._counted_at_s, self._now_s()
        idle_s = max(0.0, self._counted_at_s - before_s - launch_s)
        self._work_s = max(0.0, self._work_s - idle_s / PAUSE_RATIO) + launch_s

    def pause_if_due(self) -> None:
        """Before each launch."""
        if self._work_s >= BURST_S:
            self._rest(min(PAUSE_RATIO * self._work_s, LONGEST_PAUSE_S))

    def _rest(self, duration_s: float) -> None:
        self._pause(duration_s)
        self._work_s, self._counted_at_s = 0.0, self._now_s()
