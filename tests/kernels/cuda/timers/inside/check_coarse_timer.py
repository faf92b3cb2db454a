"""A timer whose readings lie near a coarse grid, and not all on it."""

from contextlib import nullcontext

import pytest
from timer_kernels import work

from pytest_gpuperf import stats
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.kernels.cuda.timers.context import TimingContext
from pytest_gpuperf.kernels.cuda.timers.events import EventTimer
from pytest_gpuperf.measure.sampling import Sampler
from standin import gpu


def context_with(step_ns, random_start=True):
    gpu.configure(timer_step_ns=step_ns, timer_jitter=0.08 * (step_ns > 32), random_start=random_start, seed=1)
    return TimingContext(0)


def runs(context, ns, count):
    """On a clock that counts launches, so that the host's speed plays no part."""
    gpu.configure(kernels={"work": ns})
    call = Call(work)
    timer = EventTimer(context, call, TimerOptions(cache="warm"))
    timer.verify = lambda summary: True
    sampler = Sampler(timer, 0.05, 0.03, lambda name: nullcontext(), clock=lambda: 1e-4 * timer._launches)
    with context.stream:
        return [sampler.run().summary for _ in range(count)]


def verdict(context, ns, factor):
    baseline = runs(context, ns, 5)
    return stats.compare(baseline, runs(context, ns * factor, 4), stats.suite_noise({"a": baseline})).verdict


@pytest.mark.parametrize("random_start", [True, False])
@pytest.mark.parametrize("step_ns", [32, 1024, 2048])
def test_the_grid_is_found_and_whether_launches_start_anywhere_within_it(step_ns, random_start):
    found = context_with(step_ns, random_start).calibration
    assert (found.step_ns, found.dithered) == (step_ns, random_start and step_ns > 32)


@pytest.mark.parametrize(("ns", "random_start"), [(10_140, False), (20_300, False), (9_630, True), (19_800, True)])
def test_a_small_change_that_moves_most_launches_by_a_step_is_no_regression(ns, random_start):
    assert verdict(context_with(1024, random_start), ns, 1.02) != "regressed"


@pytest.mark.parametrize(("step_ns", "ns", "factor"), [(1024, 2048, 1.25), (1024, 5120, 1.12), (2048, 8192, 1.15)])
def test_dithered_launches_resolve_less_than_a_step(step_ns, ns, factor):
    context = context_with(step_ns)
    assert runs(context, ns * factor, 1)[0].median_s * 1e9 == pytest.approx(ns * factor, abs=step_ns / 8)
    assert verdict(context, ns, factor) == "regressed"
