"""For the scripted backend, where a callable returns the nanoseconds that it is timed at."""

import numpy as np
import pytest

from pytest_gpuperf import GpuBench, GpuperfError, Measurement


def test_every_keyword_is_the_callables(gpu_bench):
    def function(first, *, name, function, self, threshold):
        return first + name + function + self + threshold

    assert gpu_bench(function, 1000, name=200, function=30, self=4, threshold=0.5) == 1234.5
    assert isinstance(gpu_bench, GpuBench)


def test_arrays_are_numpys(gpu_bench):
    assert gpu_bench.xp is np
    assert gpu_bench.to_host([1, 2]).shape == (2,)


def test_statistics_are_readable(gpu_bench):
    gpu_bench.options(bytes=4000, flops=np.int64(8000))(lambda: 2000)
    measured = gpu_bench.result
    assert isinstance(measured, Measurement)
    assert gpu_bench.timed
    assert gpu_bench.results == {"default": measured}
    assert measured.median_s == pytest.approx(2e-6, rel=0.001)
    assert 0 < measured.spread < 0.005
    assert measured.variance.count == len(measured.samples_s)
    assert measured.variance.low_s <= measured.variance.median_s <= measured.variance.high_s
    assert (measured.outliers.count, measured.warmup.steady) == (0, True)
    assert (measured.bytes_per_s, measured.flops_per_s) == pytest.approx((2e9, 4e9), rel=0.001)
    assert (measured.peak_share, measured.verdict, measured.comparison) == (None, "new", None)
    assert "2 us" in repr(measured)


def test_named_measurements_do_not_share_their_options(gpu_bench):
    gpu_bench.options(name="fused", bytes=1)(lambda: 1000)
    gpu_bench.options(name="eager", gate=False)(lambda: 3000)
    assert list(gpu_bench.results) == ["fused", "eager"]
    assert gpu_bench.results["fused"].median_s < gpu_bench.results["eager"].median_s
    assert gpu_bench.result.bytes_per_s is None


@pytest.mark.parametrize(
    ("fresh", "args", "expected"),
    [
        (None, (1000,), 1000),
        (2000, (), 2000),
        ((3000, 1), (1000,), 3001),
        (((4000,), {"extra": 2}), (), 4002),
        (([5000], {}), (), 5000),
    ],
)
def test_a_setup_may_return_arguments(gpu_bench, fresh, args, expected):
    assert gpu_bench.options(setup=lambda: fresh)(lambda ns, extra=0: ns + extra, *args) == expected


def test_a_setups_value_never_silently_replaces_the_calls_arguments(gpu_bench):
    with pytest.raises(GpuperfError, match="Return a tuple"):
        gpu_bench.options(setup=lambda: 5)(abs, 1000)


@pytest.mark.parametrize("name", [None, "twice"])
def test_a_name_is_used_once(gpu_bench, name):
    gpu_bench.options(name=name)(abs, 1000)
    with pytest.raises(GpuperfError, match="two measurements"):
        gpu_bench.options(name=name)(abs, 1000)


def test_a_result_in_place_of_a_callable(gpu_bench):
    with pytest.raises(GpuperfError, match=r"needs a callable.*gpu_bench\(fn, x\)"):
        gpu_bench(abs(1000))


def test_a_function_whose_call_does_not_run_its_body(gpu_bench):
    def generator():
        yield 1000

    async def coroutine():
        return 1000

    for function in (generator, coroutine):
        with pytest.raises(GpuperfError, match=function.__name__):
            gpu_bench.options(name=function.__name__)(function)


def test_no_result_before_a_measurement(gpu_bench):
    with pytest.raises(GpuperfError, match="before anything was measured"):
        _ = gpu_bench.result
