import pytest

from pytest_gpuperf.kernels.cuda.timers import rest


def pauses(launch_s, idle_s, launches, capped=False):
    now_s, taken = [0.0], []

    def pause(duration_s):
        taken.append(duration_s)
        now_s[0] += duration_s

    bursts = rest.Bursts(pause, lambda: now_s[0])
    bursts.start(capped)
    for _ in range(launches):
        bursts.pause_if_due()
        now_s[0] += idle_s + launch_s
        bursts.count(launch_s)
    return taken


def test_short_kernels_leave_the_gpu_idle_enough_without_pauses():
    assert pauses(10e-6, 80e-6, 100_000) == [rest.FIRST_PAUSE_S]


def test_long_kernels_work_a_third_of_the_time():
    assert sum(pauses(1e-3, 0, 1000)) == pytest.approx(2.0, rel=0.03)


def test_a_launch_longer_than_a_burst_is_followed_by_a_bounded_pause():
    assert pauses(2.0, 0, 3)[1:] == [rest.LONGEST_PAUSE_S] * 2


def test_a_gpu_at_its_power_cap_rests_longer_first():
    assert pauses(1e-3, 0, 1, capped=True) == [rest.CAPPED_PAUSE_S]


def wakings(clocks_mhz, rated_mhz, benchmarks=1):
    """For each benchmark, how many pauses it took and the clock that it got. Each pause moves on to the next clock."""
    taken, found = [], []
    clock = rest.Clock(taken.append, lambda: clocks_mhz[min(len(taken), len(clocks_mhz) - 1)], rated_mhz)
    for _ in range(benchmarks):
        before, clock_mhz = len(taken), clock.wake()
        found.append((len(taken) - before, clock_mhz))
    return found


def test_a_gpu_at_its_working_clock_does_not_wait():
    assert wakings([1965], rated_mhz=1980) == [(0, 1965)]


def test_a_low_clock_is_waited_out_although_it_looks_steady():
    assert wakings([210, 210, 210, 1200, 1980], rated_mhz=1980) == [(4, 1980)]


@pytest.mark.parametrize("rated_mhz", [0, 1500])
def test_a_clock_that_rises_past_the_rated_one_is_followed(rated_mhz):
    assert wakings([1700, 1900, 1920], rated_mhz) == [(2, 1920)]


def test_a_locked_clock_is_waited_for_once():
    assert wakings([1050], rated_mhz=1980, benchmarks=2) == [(rest.MOST_WAKING_PAUSES, 1050), (0, 1050)]
