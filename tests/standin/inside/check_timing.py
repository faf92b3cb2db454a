import ctypes
import statistics
import time

import cupy as cp
import numpy as np
import pynvml
import pytest
from cupy.cuda.runtime import CUDARuntimeError

from standin import gpu

SHORT_NS = 5_000_000


def test_the_hold_hides_the_launch_delay(rig):
    gpu.configure(launch_delay_ns=1_000_000)
    assert rig.time() == 32_000
    start = rig.record()
    rig.launch()
    stop = rig.record()
    stop.synchronize()
    assert rig.between(start, stop) > 1_000_000


def test_events_add_their_floor_and_round_to_their_step(rig):
    gpu.configure(event_floor_ns=2000, timer_step_ns=1000, random_start=False, kernels={"work": 10_400})
    assert rig.time(lambda: None) == 2000
    assert rig.time() == 12_000


def test_work_behind_a_hold_is_unfinished(rig):
    with rig.held():
        start, stop = rig.record(), rig.record()
        assert cp.cuda.runtime.eventQuery(stop.ptr) == 600
        assert not rig.stream.done
        assert gpu.pending() == 3
        with pytest.raises(CUDARuntimeError, match="NotReady"):
            rig.between(start, stop)
    assert stop.done
    assert gpu.pending() == 0
    assert not rig.timed_out


def test_a_context_waits_for_an_event_and_records_one_on_every_stream(rig, driver):
    context, side, done = ctypes.c_void_p(), cp.cuda.Stream(non_blocking=True), cp.cuda.Event()
    driver.cuCtxGetCurrent(ctypes.byref(context))

    def aside():
        assert driver.cuCtxWaitEvent(context, ctypes.c_void_p(rig.stream.record(done).ptr)) == 0
        rig.launch(stream=side)
        assert driver.cuCtxRecordEvent(context, ctypes.c_void_p(done.ptr)) == 0
        rig.stream.wait_event(done)

    assert rig.time(lambda: rig.launch(stream=side)) == 0
    assert rig.time(aside) == 32_000


def test_a_hold_times_out_while_the_host_makes_no_calls(rig):
    with rig.held(SHORT_NS):
        give_up = time.monotonic() + 30
        while not rig.timed_out and time.monotonic() < give_up:
            time.sleep(0.001)
        assert rig.timed_out
    hold = gpu.launches()[-1]
    assert hold.end_ns - hold.start_ns == SHORT_NS


def test_an_early_release_is_not_a_timeout_however_late_the_host_looks(rig):
    rig.flags[:] = [1, 0]
    rig.launch("gpuperf_hold", rig.pinned.ptr, rig.pinned.ptr + 4, 1000)
    time.sleep(0.01)
    rig.stream.synchronize()
    assert not rig.timed_out


@pytest.mark.parametrize(
    ("config", "action"),
    [
        ({}, lambda rig: rig.stream.synchronize()),
        ({}, lambda rig: rig.buffer[:8].get()),
        ({}, lambda rig: cp.cuda.runtime.free(cp.cuda.runtime.malloc(8))),
        ({"queue_depth": 4}, lambda rig: [rig.launch() for _ in range(4)]),
        ({"serialize_launches": True}, lambda rig: None),
        ({"kernels": {"loaded_late": {"first_launch_syncs": True}}}, lambda rig: rig.launch("loaded_late")),
    ],
    ids=["synchronize", "pageable copy", "free", "full queue", "profiler", "lazy loading"],
)
def test_waiting_on_a_held_stream_lasts_until_the_timeout(rig, config, action):
    gpu.configure(**config)
    with rig.held(SHORT_NS):
        action(rig)
        assert rig.timed_out


def test_events_miss_work_on_another_stream_unless_they_wait_for_it(rig):
    side = cp.cuda.Stream(non_blocking=True)

    def fork_and_join():
        side.wait_event(rig.record())
        rig.launch(stream=side)
        rig.stream.wait_event(rig.record(side))

    assert rig.time(lambda: rig.launch(stream=side)) == 0
    assert rig.time(fork_and_join) == 32_000


def test_only_blocking_streams_order_with_the_null_stream(rig):
    null, blocking = cp.cuda.Stream.null, cp.cuda.Stream()
    for held, follower in [(null, blocking), (blocking, null)]:
        with rig.held(stream=held):
            assert not rig.record(follower).done
            assert rig.record(rig.stream).done
    with rig.held():
        assert rig.record(null).done


def test_only_a_whole_flush_cools_l2(rig):
    gpu.configure(kernels={"work": {"ns": 32_000, "warm_ns": 16_000}})
    assert [rig.time(), rig.time()] == [32_000, 16_000]
    rig.flush(share=0.5)
    assert rig.time() == 16_000
    rig.flush()
    assert rig.time() == 32_000


def test_persisting_l2_survives_a_flush_until_it_is_reset(rig, driver):
    gpu.configure(kernels={"work": {"ns": 32_000, "warm_ns": 16_000}}, persisting_l2=True)
    rig.launch()
    rig.flush()
    assert rig.time() == 16_000
    assert driver.cuCtxResetPersistingL2Cache() == 0
    rig.flush()
    assert rig.time() == 32_000


def test_a_kernel_can_make_its_lines_persist_at_each_launch(rig, driver):
    gpu.configure(kernels={"work": {"ns": 32_000, "warm_ns": 16_000, "persists": True}})
    assert rig.time() == 32_000
    assert driver.cuCtxResetPersistingL2Cache() == 0
    for expected in (32_000, 16_000):
        rig.flush()
        assert rig.time() == expected


def test_a_kernel_overlaps_only_a_kernel_directly_before_it(rig):
    gpu.configure(kernels={"work": {"ns": 32_000, "overlap_ns": 3200}})
    assert rig.time(lambda: (rig.launch(), rig.record(), rig.launch())) == 64_000
    with rig.held():
        rig.launch()
        rig.launch()
    hold, first, second = gpu.launches()[-3:]
    assert (first.start_ns - hold.end_ns, second.start_ns - first.end_ns) == (0, -3200)
    assert second.end_ns - second.start_ns == 32_000


def test_dirty_lines_slow_the_next_flush_only(rig):
    gpu.configure(kernels={"work": {"write_back_ns": 6400}})
    rig.launch()
    assert rig.time(rig.flush) - rig.time(rig.flush) == 6400


def test_the_power_cap_slows_a_long_burst_and_nvml_lags(rig):
    def reading():
        clock = pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)
        return clock, pynvml.nvmlDeviceGetCurrentClocksEventReasons(card)

    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    cap = {"power_cap_after_ns": 80_000, "power_cap_clock_mhz": 990}
    gpu.configure(kernels={"work": {"ns": 32_000, "power_hungry": True}}, devices=[cap])
    assert (rig.time(), reading()) == (32_000, (1980, 0))
    time.sleep(0.001)
    assert rig.time(lambda: [rig.launch() for _ in range(5)]) == 3 * 32_000 + 2 * 64_000
    time.sleep(0.001)
    assert (rig.time(), reading()) == (32_000, (990, pynvml.nvmlClocksEventReasonSwPowerCap))
    time.sleep(0.5)
    assert reading() == (1980, 0)


def test_warm_up(rig):
    gpu.configure(kernels={"work": {"ns": 32_000, "warmup_launches": 2, "warmup_factor": 1.5}})
    assert [rig.time() for _ in range(3)] == [48_000, 48_000, 32_000]


def test_noise_has_the_given_size_and_follows_the_seed(rig):
    def sample():
        gpu.configure(kernels={"work": {"ns": 32_000, "noise": 0.05}}, seed=1)
        for _ in range(400):
            rig.launch()
        rig.stream.synchronize()
        return [launch.end_ns - launch.start_ns for launch in gpu.launches()[-400:]]

    durations = sample()
    assert statistics.stdev(durations) / 32_000 == pytest.approx(0.05, rel=0.15)
    assert sample() == durations


def test_a_low_clock_slows_kernels_but_not_spins(rig):
    gpu.configure(devices=[{"sm_clock_mhz": 990}])
    elapsed = cp.zeros(1, np.uint64)
    assert rig.time() == 64_000
    assert rig.time(lambda: rig.launch("spin_for", 6400)) == 6400
    assert rig.time(lambda: rig.launch("gpuperf_spin", 9600, elapsed.data.ptr)) == 9600
    assert elapsed.get()[0] == 9600


def test_bytes_move_in_stream_order(rig):
    values = cp.asarray(np.full(20_000, 7, "B"))
    values[100:].data.memset_async(0, 19_800)
    pinned = cp.cuda.PinnedMemory(values.size)
    seen = np.frombuffer((ctypes.c_char * values.size).from_address(pinned.ptr), "B")
    with rig.held():
        values.data.copy_to_host_async(pinned.ptr, values.size)
        assert not seen.any()
    assert seen.tolist() == [7] * 100 + [0] * 19_800 + [7] * 100
