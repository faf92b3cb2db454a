"""That "cold" is cold in every launch. One thread follows a chain of loads, so its time is all latency."""

import ctypes

import cupy
import numpy as np
import pytest
from card_kernels import CAPABILITY, driver, figure

LINKS, WORDS = 2048, 256  # 1 KiB apart, and 2 MiB in all
LIMIT_PERSISTING_L2, ATTRIBUTE_ACCESS_POLICY_WINDOW, STREAMING, PERSISTING = 6, 1, 1, 2
PLAIN = r"""
extern "C" __global__ void chase(const unsigned* next, int links, unsigned* end) {
  unsigned at = 0;
  for (int i = 0; i < links; ++i) at = __ldcg(next + at);
  *end = at;
}"""
EVICT_LAST = r"""
extern "C" __global__ void chase(const unsigned* next, int links, unsigned* end) {
  unsigned long long policy;
  asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  unsigned at = 0;
  for (int i = 0; i < links; ++i)
    asm volatile("ld.global.cg.L2::cache_hint.u32 %0, [%1], %2;" : "=r"(at) : "l"(next + at), "l"(policy) : "memory");
  *end = at;
}"""


class Window(ctypes.Structure):
    """CUaccessPolicyWindow, padded to the size of CUstreamAttrValue."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("hit_ratio", ctypes.c_float),
        ("hit", ctypes.c_int),
        ("miss", ctypes.c_int),
        ("padding", ctypes.c_char * 36),
    )


def set_window(window):
    stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
    driver("cuStreamSetAttribute", stream, ATTRIBUTE_ACCESS_POLICY_WINDOW, ctypes.byref(window))


@pytest.fixture
def links():
    order = np.concatenate([[0], 1 + np.random.default_rng(0).permutation(LINKS - 1)]) * WORDS
    table = np.zeros(LINKS * WORDS, np.uint32)
    table[order] = np.roll(order, -1)
    return cupy.asarray(table)


def chaser(source, links):
    kernel, end = cupy.RawKernel(source, "chase"), cupy.zeros(1, np.uint32)
    return lambda: kernel((1,), (1,), (links, np.int32(LINKS), end))


@pytest.fixture
def assert_cold(gpu_bench, links, request):
    """Every launch must be nearer to plain loads after four L2s of writes than to warm ones."""

    def check(call, timer):
        bench, plain = gpu_bench.options(inspect=False), chaser(PLAIN, links)
        ballast = cupy.empty(4 * cupy.cuda.Device().attributes["L2CacheSize"], np.uint8)
        bench.options(name="warm", cache="warm")(plain)
        bench.options(name="swept", setup=lambda: ballast.data.memset(0, ballast.nbytes))(plain)
        bench.options(name="cold", timer=timer)(call)
        warm_s, swept_s = (gpu_bench.results[name].median_s for name in ("warm", "swept"))
        least_s = gpu_bench.result.samples_s.min()
        figure(f"{request.node.name}: from {least_s * 1e6:.0f} us; warm {warm_s * 1e6:.0f}, swept {swept_s * 1e6:.0f}")
        assert swept_s > 1.2 * warm_s
        assert least_s > swept_s - 0.25 * (swept_s - warm_s)

    return check


@pytest.mark.parametrize("timer", ["events", "graph"])
def test_plain_loads(assert_cold, links, timer):
    assert_cold(chaser(PLAIN, links), timer)


@pytest.mark.parametrize("timer", ["events", "graph"])
class TestPersisting:
    __test__ = CAPABILITY >= 80

    @pytest.fixture(autouse=True)
    def set_aside(self):
        driver("cuCtxSetLimit", LIMIT_PERSISTING_L2, ctypes.c_size_t(cupy.cuda.Device().attributes["L2CacheSize"] // 4))
        yield
        cupy.cuda.runtime.deviceSynchronize()
        driver("cuCtxResetPersistingL2Cache")
        driver("cuCtxSetLimit", LIMIT_PERSISTING_L2, ctypes.c_size_t(0))

    def test_evict_last(self, assert_cold, links, timer):
        """What Triton's eviction_policy="evict_last" asks for."""
        assert_cold(chaser(EVICT_LAST, links), timer)

    def test_window(self, assert_cold, links, timer):
        chase = chaser(PLAIN, links)

        def call():
            set_window(Window(links.data.ptr, links.nbytes, 1.0, PERSISTING, STREAMING))
            chase()
            set_window(Window())

        assert_cold(call, timer)
