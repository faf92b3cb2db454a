import threading

from factories import state
from pytest_gpuperf.device import poller
from pytest_gpuperf.records.device import Conditions, DeviceState


def test_readings_are_taken_before_during_and_after_on_another_thread():
    threads, several = [], threading.Event()

    def read():
        threads.append(threading.current_thread())
        if len(threads) == 3:
            several.set()
        return state(temperature_c=len(threads))

    polling = poller.Poller(read)
    assert several.wait(60)
    seen = polling.finish()
    assert 1 == seen.before.temperature_c < seen.during.temperature_c < seen.after.temperature_c
    assert threading.current_thread() not in threads
    assert polling.finish() == seen


def test_a_gpu_that_never_answers_does_not_stop_the_benchmark(monkeypatch):
    monkeypatch.setattr(poller, "TIMEOUT_S", 0.01)
    recovered = threading.Event()
    try:
        assert poller.Poller(lambda: recovered.wait(60)).finish() == Conditions()
    finally:
        recovered.set()


def test_brief_throttling_and_a_passing_neighbour_survive_the_summary():
    brief = state(sm_clock_mhz=900, throttle_reasons=("power cap",), other_processes=1)
    assert poller.typical([state(), brief, state()]) == state(throttle_reasons=("power cap",), other_processes=1)


def test_unknown_is_not_zero():
    assert poller.typical([]) is None
    assert poller.typical([DeviceState(), DeviceState(power_w=80), DeviceState()]) == DeviceState(power_w=80)
