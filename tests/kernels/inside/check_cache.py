import pytest
from sources import work

from standin import gpu

COLD_NS, WARM_NS = 40_960, 10_240


@pytest.fixture(autouse=True)
def _kernel_that_fits_in_l2():
    gpu.configure(kernels={"work": {"ns": COLD_NS, "warm_ns": WARM_NS}}, launch_delay_ns=0, persisting_l2=False)


def test_every_launch_is_cold_by_default_and_the_flush_is_not_timed(gpu_bench):
    samples_ns = gpu_bench.kernel(work, 1, 1).samples_s * 1e9
    assert (samples_ns.min(), samples_ns.max()) == pytest.approx((COLD_NS, COLD_NS), abs=32)


@pytest.mark.gpuperf(cache="warm")
def test_a_warm_cache_is_never_flushed(gpu_bench):
    before = len(gpu.launches())
    assert gpu_bench.kernel(work, 1, 1).median_s * 1e9 == pytest.approx(WARM_NS, abs=32)
    order = " ".join(each.kernel for each in gpu.launches()[before:])
    after_the_controls = order.rpartition("gpuperf_arithmetic")[2]
    assert "gpuperf_flush" not in after_the_controls


def test_persisting_lines_are_reset(gpu_bench):
    gpu.configure(persisting_l2=True)
    assert gpu_bench.kernel(work, 1, 1).median_s * 1e9 == pytest.approx(COLD_NS, abs=32)


def test_unheld_launches_are_cold_too(gpu_bench):
    assert gpu_bench.kernel(work, 1, 1, sync=True).samples_s.min() * 1e9 >= COLD_NS - 32
