"""What only the CUPTI timers see, and what they do when CUPTI lets them down."""

import cupy
import pytest
from cupti import cupti
from timer_kernels import OTHER_NS, WORK_NS, on_side_stream, reads, reset, work

from pytest_gpuperf import GpuperfError
from standin import gpu


@pytest.fixture(autouse=True)
def _released_afterwards():
    reset()
    yield
    reset()
    cupti.unsubscribe(cupti.subscribe(print, 0))


@pytest.mark.parametrize(("timer", "ns"), [("cupti", OTHER_NS), ("cupti-sum", OTHER_NS + WORK_NS)])
@pytest.mark.parametrize("join", [True, False], ids=["joined", "loose"])
def test_span_and_sum_of_kernels_that_overlap(gpu_bench, timer, ns, join):
    side = cupy.cuda.Stream(non_blocking=True)
    long = on_side_stream(fork=True, join=join)

    def both():
        current = cupy.cuda.get_current_stream()
        side.wait_event(current.record())
        long()
        with side:
            work()

    gpu_bench.options(timer=timer, cache="warm", max_time="60ms")(both)
    assert list(gpu_bench.result.samples_s) == [reads(ns)] * len(gpu_bench.result.samples_s)


def test_a_side_stream_does_not_run_on_into_the_next_launch(gpu_bench):
    gpu.configure(kernels={"other": 204_800})
    side = on_side_stream(fork=True)
    gpu_bench.options(timer="cupti", cache="warm")(lambda: (side(), work()))
    assert gpu_bench.result.samples_s.max() == reads(204_800)


def test_a_sum_has_no_host_time_even_unheld(gpu_bench):
    gpu.configure(launch_delay_ns=200_000)
    gpu_bench.options(timer="cupti-sum", sync=True)(lambda: (work(), cupy.cuda.runtime.deviceSynchronize(), work()))
    assert gpu_bench.result.median_s == reads(2 * WORK_NS)


def test_copies_and_memsets_count(gpu_bench):
    source, target = cupy.empty((2, 8), "b")
    gpu_bench.options(timer="cupti-sum")(
        lambda: (source.data.memset_async(0, 8), target.data.copy_from_device_async(source.data, 8))
    )
    assert gpu_bench.result.median_s == reads(2 * 1024)


def test_a_setups_kernels_do_not_count(gpu_bench):
    gpu_bench.options(timer="cupti", setup=work)(work)
    assert gpu_bench.result.median_s == reads(WORK_NS)


def test_a_call_that_captures_its_own_graph_after_a_few_launches(gpu_bench):
    calls, graphs = [], []

    def self_capturing():
        calls.append(None)
        if len(calls) == 3:
            stream = cupy.cuda.get_current_stream()
            stream.begin_capture()
            work()
            graphs.append(stream.end_capture())
        return graphs[0].launch() if graphs else work()

    gpu_bench.options(timer="cupti")(self_capturing)
    assert graphs
    assert gpu_bench.result.median_s == reads(WORK_NS)


def test_graphs_are_timed_and_counted_when_cupti_gives_them_wrong_ids(gpu_bench):
    gpu.configure(cupti_wrong_graph_ids=True)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        work()
        graph = stream.end_capture()
    for name in ("first", "again"):
        bench = gpu_bench.options(timer="cupti-sum", name=name, setup=graph.launch)
        bench(lambda: (graph.launch(), work(), graph.launch()))
        assert (gpu_bench.result.median_s, gpu_bench.result.footprint.kernels) == (reads(3 * WORK_NS), 3)


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"cupti_taken": True}, "another profiler holds CUPTI"),
        ({"cupti_dropped": 3}, 'CUPTI dropped 3 records.*timer="events"'),
        ({"kernels": {"work": {"unrecorded": True}}}, 'no complete record of a cuLaunchKernel.*timer="events"'),
        ({"kernels": {"work": {"untimed": True}}}, r"CUPTI 13\.\S+ has no complete record of work"),
    ],
    ids=["taken", "dropped", "unrecorded", "untimed"],
)
def test_it_refuses(gpu_bench, config, phrase):
    gpu.configure(**config)
    with pytest.raises(GpuperfError, match=phrase):
        gpu_bench.options(timer="cupti")(work)
