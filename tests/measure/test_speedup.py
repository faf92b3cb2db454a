import itertools
from contextlib import nullcontext

import pytest

from pytest_gpuperf.backends import Method, Timer
from pytest_gpuperf.gate.speedups import judge_race
from pytest_gpuperf.measure.sampling import Sampler
from pytest_gpuperf.measure.speedup import FEWEST_RACE_ROUNDS, measure_speedup
from pytest_gpuperf.records.result import Race
from pytest_gpuperf.records.statistics import Speedup

RACE = """
    def fused(size): return 1e4 * size
    def eager(size): return 2e4 * size

    def test_race(gpu_bench):
        speedup = gpu_bench.assert_faster(fused, eager, (3,), times={times})
        assert speedup.low <= 2.001 and speedup.high >= 1.999 if gpu_bench.timed else speedup is None
"""


class Card:
    """Has a clock of its own, and slows by `drift` for each second of work."""

    def __init__(self, drift=0.0):
        self.now_s, self.drift, self.turns = 0.0, drift, []

    def sampler(self, ns, unheld=None):
        return Sampler(Launches(self, ns, unheld), 1.0, 0.03, lambda phase: nullcontext(), clock=lambda: self.now_s)


class Launches(Timer):
    method = Method("events", "cold")

    def __init__(self, card, ns, unheld):
        self.card, self.ns, self.unheld = card, ns, unheld

    def sample(self, most):
        durations = []
        for _ in range(most):
            durations.append(self.ns * (1 + self.card.drift * self.card.now_s))
            self.card.now_s += durations[-1] * 1e-9
        self.card.turns.append(self.ns)
        return durations


def test_drift_falls_on_both_sides_alike():
    card = Card(drift=0.5)
    speedup = measure_speedup(card.sampler(200_000), card.sampler(100_000))
    assert speedup.low < 2 < speedup.high
    assert speedup.ratio == pytest.approx(2, rel=0.002)
    assert len(list(itertools.groupby(card.turns))) > speedup.rounds


def test_calls_longer_than_the_cap_on_time_still_get_an_interval():
    card = Card()
    speedup = measure_speedup(card.sampler(3e9), card.sampler(1e9))
    assert speedup.rounds == FEWEST_RACE_ROUNDS
    assert speedup.low == pytest.approx(3, rel=0.01)


def test_when_one_side_cannot_be_held_neither_is():
    card = Card()
    sides = card.sampler(200_000, unheld="synchronises"), card.sampler(100_000)
    measure_speedup(*sides)
    assert sides[1].timer.unheld == "synchronises"


@pytest.mark.parametrize(("times", "failed"), [(1.8, 0), (2.2, 1)])
def test_the_claim_holds_or_fails_with_no_baseline(project, times, failed):
    project.write("test_a.py", RACE.format(times=times))
    result = project.gate()
    result.assert_outcomes(passed=1 - failed, failed=failed)
    assert f"fused is 2.00x [2.00, 2.00] as fast as eager; {times}x is required" in result.text
    assert result.ret == failed


def test_a_run_that_does_not_measure_claims_nothing(project):
    project.write("test_a.py", RACE.format(times=100))
    project.quick("--gpuperf-backend=scripted").assert_outcomes(passed=1)


def test_a_lead_that_the_interval_does_not_prove_fails():
    speedup = Speedup(ratio=2.0, low=1.6, high=2.5, rounds=24)
    judgement = judge_race(Race(test="a", candidate="fused", reference="eager", required=1.8, speedup=speedup))
    assert judgement.verdict == "regressed"
    assert "1.8x is required, which the interval does not show" in judgement.reason


@pytest.mark.parametrize("times", ["0", "'2x'", "float('nan')"])
def test_a_meaningless_factor_is_refused(project, times):
    project.write("test_a.py", RACE.format(times=times))
    result = project.gate()
    result.assert_outcomes(failed=1)
    assert "times must be a number above zero" in result.text


def test_two_kernels_race_on_the_stand_in(project):
    project.write(
        "test_a.py",
        """
        import cupy

        def launcher(name):
            kernel = cupy.RawKernel(f'extern "C" __global__ void {name}() {{}}', name)
            return lambda: kernel((1,), (1,), ())

        def test_race(gpu_bench):
            speedup = gpu_bench.assert_faster(launcher("tiled"), launcher("naive"), times=2.5)
            assert 2.9 < speedup.ratio < 3.1
        """,
    )
    project.use_standin(kernels={"tiled": {"ns": 20_000, "noise": 0.01}, "naive": {"ns": 60_000, "noise": 0.01}})
    project.pytest("--gpuperf").assert_outcomes(passed=1)
