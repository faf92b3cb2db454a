"""CUPTI's records, and the other timers beside them."""

import ctypes

import cupy
import numpy as np
import pytest
from card_kernels import CAPABILITY, PRELUDE, driver, figure, lasts, spin

ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
MEMORY = """
extern "C" __global__ void reads(uint4* x) { if (x[blockIdx.x * 256 + threadIdx.x].x == 7) x[0].y = 1; }
extern "C" __global__ void writes(uint4* x) { x[blockIdx.x * 256 + threadIdx.x] = make_uint4(1, 2, 3, 4); }
"""
DEPENDENT = r"""
extern "C" __global__ void spin_in_two_parts(u64 ns, u64 early_ns) {
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  pause(early_ns);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  pause(ns - early_ns);
}"""


def graph_of(launches, ns):
    spin(0)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for _ in range(launches):
            spin(ns)
        return stream.end_capture()


def test_a_graph_made_before_cupti_was_first_attached(gpu_bench):
    gpu_bench.options(timer="cupti-sum")(graph_of(2, 50_000).launch)
    assert gpu_bench.result.median_s == lasts(100_000, kernels=2)


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("ns", [2_000, 20_000, 2_000_000])
def test_kernels_of_known_length(gpu_bench, ns, cache):
    gpu_bench.options(timer="cupti", cache=cache)(spin, ns)
    figure(f"a spin of {ns} ns, cupti, {cache}: {gpu_bench.result.median_s * 1e9:.0f} ns")
    assert (gpu_bench.result.median_s, gpu_bench.result.unheld) == (lasts(ns), None)


def test_a_side_stream(gpu_bench):
    side = cupy.cuda.Stream(non_blocking=True)

    def aside():
        with side:
            spin(250_000)

    gpu_bench.options(timer="cupti")(aside)
    assert gpu_bench.result.median_s == lasts(250_000)


def test_more_records_than_one_buffer_holds(gpu_bench):
    gpu_bench.options(timer="cupti-sum", sync=True, inspect=False)(lambda: [spin(4096) for _ in range(6000)])
    assert gpu_bench.result.median_s == lasts(6000 * 4096, kernels=6000)


def test_copies_and_memsets_are_joined_to_their_calls(gpu_bench):
    x = cupy.zeros(1 << 20, "b")
    gpu_bench.options(sync=True)(lambda: (x.data.memset_async(1, x.size), x.get()))
    assert {each.name: each.count for each in gpu_bench.result.footprint.work} == {"Memcpy DtoH": 1, "Memset": 1}


def test_attaching_many_times_loses_nothing_and_leaves_no_cost(gpu_bench):
    """Each inspection attaches CUPTI, here beside a live graph."""
    calls = graph_of(20, 1024).launch, lambda: [spin(1024) for _ in range(20)]
    for number in range(30):
        gpu_bench.options(name=str(number), max_time="20ms")(calls[number % 2])
    results = list(gpu_bench.results.values())
    assert [result.footprint.kernels for result in results] == 30 * [20]
    assert [each.median_s for each in results[-2:]] == pytest.approx([each.median_s for each in results[:2]], rel=0.1)


@pytest.mark.parametrize("made", ["before", "after"])
def test_a_graph_after_cupti_has_been_detached(gpu_bench, made):
    """CUPTI 13.0 then gives its kernels wrong correlation ids."""
    early = graph_of(2, 50_000)
    gpu_bench.options(timer="cupti", name="plain")(spin, 2_000)
    graph = early if made == "before" else graph_of(2, 50_000)
    gpu_bench.options(timer="cupti-sum", name="graph")(lambda: (graph.launch(), graph.launch()))
    assert (gpu_bench.result.median_s, gpu_bench.result.footprint.kernels) == (lasts(200_000, kernels=4), 4)


@pytest.mark.parametrize("mib", [1, 32])
@pytest.mark.parametrize("name", ["reads", "writes"])
def test_cold_graph_reads_between_cupti_and_cupti_plus_the_floor(gpu_bench, name, mib):
    kernel, x = cupy.RawKernel(MEMORY, name), cupy.zeros(mib << 20, np.uint8)
    for timer in ("events", "graph", "cupti"):
        gpu_bench.kernel(kernel, mib << 8, 256, (x,), name=timer, timer=timer, inspect=False)
    times_s = {timer: result.median_s for timer, result in gpu_bench.results.items()}
    figure(f"{name} {mib} MiB, cold: " + ", ".join(f"{timer} {each * 1e6:.2f} us" for timer, each in times_s.items()))
    slack_s = 1e-6 + 0.03 * times_s["cupti"]
    assert -slack_s < times_s["graph"] - times_s["cupti"] < gpu_bench.results["events"].floor_s + slack_s


class Attribute(ctypes.Structure):
    """CUlaunchAttribute, with an int for its value."""

    _fields_ = (("id", ctypes.c_int), ("gap", ctypes.c_int), ("value", ctypes.c_int), ("padding", ctypes.c_char * 60))


class Config(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("shape", ctypes.c_uint * 6),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("count", ctypes.c_uint),
    )


class TestDependentLaunch:
    __test__ = CAPABILITY >= 90

    @pytest.fixture
    def launch(self):
        """A call of 100 us, of which the first 80 may run while the kernel before it does."""
        kernel = cupy.RawKernel(PRELUDE + DEPENDENT, "spin_in_two_parts").kernel
        values = ctypes.c_uint64(100_000), ctypes.c_uint64(80_000)
        attribute = ctypes.pointer(Attribute(ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1))

        def call():
            config = Config((1, 1, 1, 1, 1, 1), 0, cupy.cuda.get_current_stream().ptr, attribute, 1)
            pointers = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
            driver("cuLaunchKernelEx", ctypes.byref(config), ctypes.c_void_p(kernel.ptr), pointers, None)

        return call

    def test_two_launches_in_one_call_do_overlap(self, gpu_bench, launch):
        """Or the next test would show nothing."""
        gpu_bench(lambda: (launch(), launch()))
        assert gpu_bench.result.median_s < 160e-6

    @pytest.mark.parametrize("cache", ["cold", "warm"])
    @pytest.mark.parametrize("timer", ["events", "graph", "cupti"])
    def test_a_call_overlaps_neither_the_flush_nor_the_call_before(self, gpu_bench, launch, timer, cache):
        gpu_bench.options(timer=timer, cache=cache)(launch)
        assert gpu_bench.result.median_s == pytest.approx(100e-6, abs=10e-6)


def test_a_kernel_that_was_loaded_before_cupti_was_attached_has_its_machine_code(gpu_bench):
    x = cupy.ones(1 << 20, np.float64)
    gpu_bench(cupy.multiply, x, x, x)
    [code] = gpu_bench.result.footprint.code.values()
    assert code.mix["fp64 multiplication"] > 0
