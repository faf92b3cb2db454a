"""Interference: conditions that differ from the baseline's, and how much of a slowdown they could account for."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from statistics import median

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.device import DeviceState, HostState

HARDWARE_BRAKES = {"hardware slowdown", "hardware thermal", "power brake"}
BRAKE_FACTOR = 2.0  # these halve the clock or more, and the reported clock may not show it
CLOCK_FACTOR = 1.01  # clocks move in steps of 15 MHz, and one step between two readings means nothing
IDLE_PCT = 5  # a neighbour that used less of the GPU than this, while we left it alone, only holds memory
TIME_SLICE_S = 1e-3  # a launch longer than a process's turn on the GPU is delayed every time
UNEVEN_FACTOR = 1.1  # by which the slowest launches must have drawn away from the fastest
HOST_FACTOR = 1.05  # the host's reference loop differs by less than this between processes without interference


@dataclass(frozen=True)
class Interference:
    text: str
    factor: float
    """The most by which it could multiply a launch's time."""


def interference(baseline: Benchmark, run: Run) -> Interference | None:
    found = []
    before = [state for stored in baseline.runs if (state := state_of(stored))]
    if before and (now := state_of(run)):
        found += [_throttling(before, now, run.conditions.before), _neighbours(baseline, before, now, run)]
    hosts = [stored.conditions.host for stored in baseline.runs if stored.conditions.host]
    if hosts and run.conditions.host:
        found.append(_busy_host(hosts, run.conditions.host))
    causes = [cause for cause in found if cause]
    if not causes:
        return None
    return Interference(" and ".join(cause.text for cause in causes), prod(cause.factor for cause in causes))


def state_of(run: Run) -> DeviceState | None:
    return run.conditions.during or run.conditions.after


def _throttling(before: list[DeviceState], now: DeviceState, start: DeviceState | None) -> Interference | None:
    """Unless its limit fell, the power cap is no excuse if the baseline met it too, or if NVML, which lags, already
    reported it for the test before."""
    reasons = set(now.throttle_reasons or ())
    usual = {reason for state in before for reason in state.throttle_reasons or ()}
    earlier = (start.throttle_reasons if start else None) or ()
    if (
        "power cap" in (*usual, *earlier)
        and (_ratio((state.power_limit_w for state in before), now.power_limit_w) or 1) <= 1
    ):
        reasons.discard("power cap")
    if not reasons:
        return None
    fresh = reasons - usual
    core = _ratio((state.sm_clock_mhz for state in before), now.sm_clock_mhz)
    memory = _ratio((state.memory_clock_mhz for state in before), now.memory_clock_mhz)
    unseen = fresh & HARDWARE_BRAKES if core else fresh
    factor = max(core or 1, memory or 1, BRAKE_FACTOR if unseen else 1)
    clock = (
        f", SM clock {round(core * now.sm_clock_mhz)} -> {now.sm_clock_mhz} MHz" if core and now.sm_clock_mhz else ""
    )
    return Interference(f"throttling ({', '.join(sorted(reasons))}{clock})", factor) if factor > CLOCK_FACTOR else None


def _neighbours(baseline: Benchmark, before: list[DeviceState], now: DeviceState, run: Run) -> Interference | None:
    """The GPU shares its time evenly among the processes that have work. That one had any must have been seen."""
    usual = [state.other_processes for state in before if state.other_processes is not None]
    if not usual or now.other_processes is None or now.other_processes <= median(usual):
        return None
    idle = run.conditions.idle
    if idle is None or (idle.utilization_pct or 0) < IDLE_PCT or not _looks_shared(baseline, run):
        return None
    more = now.other_processes - int(median(usual))
    return Interference(f"{units.counted(more, 'more process')} at work on the GPU", 1 + more)


def _looks_shared(baseline: Benchmark, run: Run) -> bool:
    """Another process delays a short kernel in some launches and not in others. It cannot slow them all alike."""

    def width(run: Run) -> float:
        return run.summary.p99_s / max(run.summary.p10_s, 1e-9)

    return run.summary.median_s > TIME_SLICE_S or width(run) > UNEVEN_FACTOR * median(map(width, baseline.runs))


def _busy_host(before: list[HostState], now: HostState) -> Interference | None:
    def slowness(state: HostState) -> float:
        return max(state.reference_ns, 1) / max(1 - (state.waiting or 0), 0.01)

    factor = slowness(now) / median(map(slowness, before))
    if factor < HOST_FACTOR:
        return None
    return Interference(f"a busier host (a fixed loop's time changed by {units.change(factor - 1)})", factor)


def _ratio(before: Iterable[int | None], now: int | None) -> float | None:
    known = [value for value in before if value]
    return median(known) / now if known and now else None
