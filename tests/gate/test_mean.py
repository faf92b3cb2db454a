import numpy as np
import pytest
from msgspec.structs import replace

from factories import benchmark, confirmed, run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.store.gpu_entries import downsampled


def launches(factor, every=15, count=60, **fields):
    samples = 100_000 * np.random.default_rng(0).lognormal(0, 0.002, count)
    samples[every - 1 :: every] *= factor
    return run(samples_ns=samples, **fields)


def gated(baseline, factors):
    """Each process has the next of the factors; the last one repeats."""
    gate, first = Gate([baseline], frozenset({Verdict.REGRESSED})), benchmark(runs=(launches(factors[0]),))
    return confirmed(gate, first, lambda number, _: launches(factors[min(number, len(factors) - 1)]))


@pytest.mark.parametrize("factors", [[100], [100, 1, 100]])
def test_every_15th_launch_a_hundred_times_slower_fails_on_the_mean(factors):
    result = gated(benchmark(), factors)
    assert (result.verdict, result.fails) == ("unchanged", True)
    assert "raised its mean, 100 us -> 7" in result.judgements[1].reason


def test_a_stall_in_one_process_fails_nothing_and_costs_two_more():
    result = gated(benchmark(), [100, 1])
    assert (len(result.judgements), result.fails, len(result.benchmark.runs)) == (1, False, 3)


def test_slow_launches_that_the_baseline_had_too_are_no_change():
    old = benchmark(runs=tuple(launches(100, origin="extra") for _ in range(5)))
    for entry in (old, downsampled(old)):
        assert len(gated(entry, [100]).judgements) == 1


def test_one_stall_in_the_baseline_does_not_hide_it():
    old = benchmark()
    assert gated(replace(old, runs=(launches(1000), *old.runs[1:])), [100]).fails


def test_two_launches_in_five_that_take_twice_as_long_fail():
    samples = np.tile([200_000, 100_000, 200_000, 100_000, 100_000], 20)
    assert Gate([benchmark()], {Verdict.REGRESSED}).judge(benchmark(each_run={"samples_ns": samples})).fails
