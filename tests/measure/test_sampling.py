"""The sampling loop, on a timer whose launches advance a fake clock."""

import gc
import itertools
import math
from contextlib import nullcontext

import numpy as np
import pytest

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.backends import Method, Timer
from pytest_gpuperf.measure.sampling import MOST_LAUNCHES, Sampler


class FakeTimer(Timer):
    method = Method("fake", "cold")

    def __init__(self, duration_ns, noise=0.0, overhead_s=20e-6, batch=8):
        """`duration_ns` is a number, or a function of this timer that gives the next launch's."""
        self.now_s, self.given, self._batch = 0.0, [], batch
        self._duration_ns = duration_ns if callable(duration_ns) else lambda timer: duration_ns
        self._noise, self._overhead_s, self._random = noise, overhead_s, np.random.default_rng(0)

    def sample(self, most):
        assert most >= 1
        first = len(self.given)
        for _ in range(min(most, self._batch)):
            self.given.append(round(self._duration_ns(self) * self._random.lognormal(0, self._noise)))
            self.now_s += self.given[-1] * 1e-9 + self._overhead_s
        return self.given[first:]


def gpu_timer(load, duration_ns, noise=0.0):
    timer = FakeTimer(duration_ns, noise, overhead_s=80e-6, batch=1)
    timer.method = Method("fake", "cold", load)
    return timer


def sample(timer, max_time_s=1.0, threshold=0.03, **more):
    return Sampler(timer, max_time_s, threshold, lambda message: nullcontext(), clock=lambda: timer.now_s, **more).run()


@pytest.mark.parametrize("ns", [2_000, 50_000, 900_000])
def test_a_quiet_kernel_under_a_millisecond_takes_about_100_ms(ns):
    timer = FakeTimer(ns, noise=0.003)
    run = sample(timer)
    assert 0.05 < timer.now_s < 0.12
    assert (run.steady, run.precise) == (True, True)
    assert run.summary.median_s == pytest.approx(ns * 1e-9, rel=0.003)
    assert [*run.warmup_ns, *run.samples_ns] == timer.given


@pytest.mark.parametrize(("ns", "noise"), [(2_000, 0.1), (50_000, 0.01), (900_000, 0.003)])
def test_a_rested_gpu_is_sampled_down_to_the_noise_between_processes_and_no_further(ns, noise):
    timer = gpu_timer("rested", ns, noise)
    run = sample(timer)
    assert timer.now_s < 0.03
    assert (run.steady, run.precise) == (True, True)
    assert run.summary.median_s == pytest.approx(ns * 1e-9, rel=0.003, abs=50e-9)


def test_the_warm_up_goes_on_while_each_long_launch_is_faster_than_the_last():
    run = sample(gpu_timer("rested", lambda timer: 4_000_000 + 64_000 * max(0, 20 - len(timer.given))))
    assert (run.steady, max(run.samples_ns)) == (True, 4_000_000)


def test_a_coarse_timer_is_not_sampled_beyond_its_step():
    def launches(step_ns):
        random = np.random.default_rng(0)
        timer = gpu_timer("rested", lambda timer: 1024 * random.integers(15, 25))
        timer.step_ns = step_ns
        return sample(timer).summary.count

    assert launches(1024) < launches(None) / 2


def test_a_gated_tail_gets_enough_launches_to_show_one():
    assert sample(gpu_timer("rested", 900_000), for_tail=True).summary.count >= 200


def test_sustained_load_is_applied_for_the_whole_cap_before_sampling():
    run = sample(gpu_timer("sustained", lambda timer: 1_000_000 if timer.now_s < 0.3 else 1_200_000), 0.5)
    assert set(run.samples_ns) == {1_200_000}
    assert sum(run.samples_ns) > 0.45e9


def test_a_two_second_kernel_finishes_in_a_few_launches():
    timer = FakeTimer(2e9, noise=0.001)
    run = sample(timer)
    assert run.summary.count >= 3
    assert len(timer.given) <= 5
    assert run.summary.median_s == pytest.approx(2, rel=0.01)
    assert run.steady


def test_noise_and_a_tighter_threshold_each_take_more_launches():
    quiet, noisy, strict = (
        sample(FakeTimer(500_000, noise), threshold=threshold).summary.count
        for noise, threshold in ((0.002, 0.03), (0.02, 0.03), (0.02, 0.015))
    )
    assert quiet < noisy < strict


@pytest.mark.parametrize("cap_s", [0.01, 0.2, 1.0])
def test_the_cap_ends_a_noisy_run_which_says_so(cap_s):
    timer = FakeTimer(500_000, noise=0.3)
    assert not sample(timer, cap_s).precise
    assert cap_s <= timer.now_s < 1.3 * cap_s + 0.02


@pytest.mark.parametrize("start", [1.3, 0.88])
def test_warm_up_outlasts_a_slow_or_a_fast_start(start):
    run = sample(FakeTimer(lambda timer: 100_000 * (1 + (start - 1) * math.exp(-timer.now_s / 0.02)), noise=0.002))
    assert run.steady
    assert run.summary.median_s == pytest.approx(100e-6, rel=0.005)


def test_a_kernel_that_keeps_slowing_is_called_unsteady():
    assert not sample(FakeTimer(lambda timer: 100_000 * (1 + 5 * timer.now_s), noise=0.002)).steady


def test_outliers_are_counted_and_kept():
    run = sample(FakeTimer(lambda timer: 500_000 if len(timer.given) % 50 == 49 else 100_000, noise=0.002))
    slow = sum(ns > 400_000 for ns in run.samples_ns)
    assert 0 < slow <= run.outliers
    assert run.summary.median_s == pytest.approx(100e-6, rel=0.002)


def test_two_modes_are_reported():
    modes = itertools.cycle([100_000, 100_000, 150_000])
    assert sample(FakeTimer(lambda timer: next(modes), noise=0.002)).bimodal


def test_held_and_unheld_launches_are_never_mixed():
    class GivesWay(FakeTimer):
        def sample(self, most):
            if self.now_s > 0.04:
                self.unheld = "synchronises"
            return super().sample(most)

    run = sample(GivesWay(lambda timer: 300_000 if timer.unheld else 100_000))
    assert (set(run.samples_ns), run.unheld) == ({300_000}, "synchronises")
    assert run.discarded > 0


def test_a_call_that_reads_as_zero_ends_with_bounded_samples():
    run = sample(FakeTimer(0, overhead_s=1e-8))
    assert run.summary.count <= MOST_LAUNCHES + 8
    assert run.summary.median_s < 1e-8


@pytest.mark.parametrize(
    ("batch", "phrase"), [([], "no samples"), ([math.nan], "NaN"), ([5, math.inf], "infinite"), ([-1], "negative")]
)
def test_unusable_samples_are_refused(batch, phrase):
    timer = FakeTimer(1)
    timer.sample = lambda most: batch
    with pytest.raises(GpuperfError, match=f"the fake timer gave .*{phrase}"):
        sample(timer)


def test_the_collector_is_off_during_launches_and_back_after_an_error():
    def launch(timer):
        raise ValueError(f"collecting: {gc.isenabled()}")

    with pytest.raises(ValueError, match="collecting: False"):
        sample(FakeTimer(launch))
    assert gc.isenabled()
