"""Work outside the timed stream is timed whole or refused, and honest work is never refused."""

import itertools
import time

import cupy
import pytest
from timer_kernels import OTHER_NS, WORK_NS, on_second_gpu, on_side_stream, reads, reset, work

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.measure.sampling import Sampler
from standin import gpu

ESCAPES = {
    "loose": on_side_stream,
    "forked": lambda: on_side_stream(fork=True),
    "joined": lambda: on_side_stream(join=True),
    "second GPU": lambda: on_second_gpu,
}


@pytest.fixture(autouse=True)
def _reset():
    reset()


@pytest.fixture(params=ESCAPES)
def escaping(request):
    return ESCAPES[request.param]()


class Future:
    """Behaves as a JAX array does: its work is launched later, by someone else."""

    def block_until_ready(self):
        time.sleep(0.002)


def test_events_refuse(gpu_bench, escaping):
    with pytest.raises(GpuperfError, match=r'escapes the timed stream.*timer="wall" or timer="cupti"'):
        gpu_bench(lambda: (work(), escaping()))


def test_a_graph_refuses(gpu_bench, escaping):
    with pytest.raises(GpuperfError, match=r"escapes the timed stream|cannot be captured"):
        gpu_bench.options(timer="graph", max_time="1ms")(escaping)


@pytest.mark.parametrize("timer", ["wall", "cupti"])
def test_the_remedies_time_it_whole(gpu_bench, escaping, timer):
    gpu_bench.options(timer=timer)(escaping)
    assert gpu_bench.result.samples_s.min() >= OTHER_NS * 1e-9 - 1e-9
    assert timer == "wall" or gpu_bench.result.median_s == reads(OTHER_NS)


def test_an_escape_is_refused_in_assert_faster(gpu_bench):
    side = on_side_stream()
    with pytest.raises(GpuperfError, match="escapes the timed stream"):
        gpu_bench.assert_faster(lambda: (work(), side()), work)


def test_a_host_that_stalls_now_and_then_hides_no_escape(gpu_bench):
    side, turns = on_side_stream(), itertools.cycle([0, 2e-9 * OTHER_NS])
    with pytest.raises(GpuperfError, match="escapes the timed stream"):
        gpu_bench(lambda: (side(), (pause := next(turns)) and time.sleep(pause)))


@pytest.mark.parametrize("timer", ["events", "graph"])
def test_forked_and_joined_is_timed(gpu_bench, timer):
    gpu.configure(kernels={"other": 204_800})
    gpu_bench.options(timer=timer)(on_side_stream(fork=True, join=True))
    assert gpu_bench.result.median_s == reads(204_800)


@pytest.mark.parametrize("ends", [{}, {"fork": True}, {"join": True}], ids=["loose", "forked", "joined"])
def test_side_work_too_short_for_the_host_to_see_is_refused(gpu_bench, ends):
    gpu.configure(kernels={"work": 5021, "other": 16_021})
    side = on_side_stream(**ends)
    with pytest.raises(GpuperfError, match=r"with its side streams it takes (16|21)"):
        gpu_bench(lambda: (side(), work(), time.sleep(1e-4)))  # so that all of the side's work is over within the hold


def test_side_work_that_ends_within_the_timed_work_is_no_escape(gpu_bench):
    gpu.configure(kernels={"other": WORK_NS // 2})
    side = on_side_stream()
    gpu_bench(lambda: (side(), work()))
    assert gpu_bench.result.median_s == reads(WORK_NS)


def test_a_call_that_is_long_and_short_in_turns_is_no_escape(gpu_bench):
    counts = itertools.cycle([1, 1, 4])
    gpu_bench(lambda: [work() for _ in range(next(counts))])
    assert gpu_bench.result.samples_s.min() == reads(WORK_NS)


def test_an_idle_second_gpu_is_no_escape(gpu_bench):
    on_second_gpu()
    gpu_bench(work)
    assert gpu_bench.result.median_s == reads(WORK_NS)


def test_a_slow_host_is_no_escape(gpu_bench):
    gpu_bench(lambda: (work(), time.sleep(0.002), work()))
    assert gpu_bench.result.median_s == reads(2 * WORK_NS)


@pytest.mark.parametrize("afterwards_ns", [51_200, 819_200])
def test_a_change_of_speed_after_sampling_is_no_escape(gpu_bench, monkeypatch, afterwards_ns):
    verify = Sampler._verify

    def changed(*args):
        gpu.configure(kernels={"work": afterwards_ns})
        return verify(*args)

    gpu.configure(kernels={"work": 204_800})
    monkeypatch.setattr(Sampler, "_verify", changed)
    gpu_bench(work)
    assert gpu_bench.result.median_s == reads(204_800)


def test_a_side_stream_that_the_call_waits_for_is_timed(gpu_bench):
    side = on_side_stream()
    gpu_bench.options(sync=True, cache="warm")(lambda: (side(), cupy.cuda.runtime.deviceSynchronize()))
    assert gpu_bench.result.samples_s.min() >= OTHER_NS * 1e-9


@pytest.mark.parametrize("timer", ["events", "graph", "cupti"])
def test_futures_are_refused(gpu_bench, timer):
    with pytest.raises(GpuperfError, match=r'JAX arrays.*timer="wall"'):
        gpu_bench.options(timer=timer)(lambda: {"loss": [Future()]})


def test_the_wall_timer_waits_for_futures(gpu_bench):
    gpu_bench.options(timer="wall")(lambda: (1, Future()))
    assert gpu_bench.result.samples_s.min() >= 0.002
