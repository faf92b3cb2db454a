import pytest

from factories import benchmark, run, state
from pytest_gpuperf.gate.interference import interference
from pytest_gpuperf.records.device import Conditions, DeviceState, HostState

CAPPED = {"throttle_reasons": ("power cap",), "sm_clock_mhz": 1500}
HOT = {"throttle_reasons": ("software thermal",), "sm_clock_mhz": 1800}
BRAKED = {"throttle_reasons": ("power brake",)}


def cause(before, now, noise=0.2):
    return interference(benchmark(each_run={"conditions": before}), run(conditions=now, noise=noise))


def card(fields):
    return Conditions(during=state(**fields), idle=state())


@pytest.mark.parametrize(
    ("before", "now", "factor", "phrase"),
    [
        ({}, HOT, 1.1, "software thermal, SM clock 1980 -> 1800 MHz"),
        ({}, CAPPED, 1.32, "power cap"),
        (HOT, HOT | {"sm_clock_mhz": 900}, 2, "1800 -> 900 MHz"),
        (CAPPED, CAPPED | {"sm_clock_mhz": 1200, "power_limit_w": 400}, 1.25, "power cap"),
        ({}, HOT | {"sm_clock_mhz": 1980, "memory_clock_mhz": 873}, 3, "software thermal"),
        ({}, BRAKED, 2, "power brake"),
        ({}, HOT | {"sm_clock_mhz": None}, 2, "software thermal"),
        ({}, {"other_processes": 1}, 2, "1 more process at work on the GPU"),
        ({"other_processes": 1}, {"other_processes": 3}, 3, "2 more processes"),
        ({}, HOT | {"other_processes": 1}, 2.2, "MHz) and 1 more process"),
    ],
)
def test_what_differs_from_the_baseline_has_a_bound(before, now, factor, phrase):
    found = cause(card(before), card(now))
    assert found.factor == pytest.approx(factor)
    assert phrase in found.text


@pytest.mark.parametrize(
    ("before", "now"),
    [
        pytest.param(CAPPED, CAPPED | {"sm_clock_mhz": 1200}, id="always at the power cap"),
        pytest.param(HOT, HOT, id="as hot as ever"),
        pytest.param(HOT, HOT | {"sm_clock_mhz": 1785}, id="one clock step"),
        pytest.param(BRAKED, BRAKED, id="as braked as ever"),
        pytest.param({}, HOT | {"sm_clock_mhz": 1980}, id="a reason that cost no speed"),
        pytest.param({}, {"sm_clock_mhz": 1000}, id="an idle clock"),
        pytest.param({"other_processes": 1}, {"other_processes": 1}, id="the same neighbour"),
        pytest.param({"other_processes": None}, {"other_processes": 1}, id="neighbours were unknown"),
    ],
)
def test_what_explains_no_slowdown_is_no_interference(before, now):
    assert cause(card(before), card(now)) is None


@pytest.mark.parametrize(
    ("idle", "noise", "excused"),
    [
        pytest.param(state(utilization_pct=60), 0.2, True, id="at work"),
        pytest.param(state(utilization_pct=0), 0.2, False, id="only holds memory"),
        pytest.param(state(utilization_pct=None), 0.2, False, id="utilisation unknown"),
        pytest.param(None, 0.2, False, id="only our own work was seen"),
        pytest.param(state(utilization_pct=60), 0.002, False, id="every launch is slower alike"),
    ],
)
def test_a_neighbour_is_an_excuse_only_with_evidence(idle, noise, excused):
    now = Conditions(before=state(other_processes=1), during=state(other_processes=1), idle=idle)
    assert (cause(card({}), now, noise) is not None) == excused


def test_a_power_cap_left_over_from_the_test_before_is_no_excuse():
    assert cause(card({}), Conditions(before=state(**CAPPED), during=state(**CAPPED))) is None


@pytest.mark.parametrize("unknown", [Conditions(), Conditions(during=DeviceState())])
def test_a_card_that_tells_nothing_excuses_nothing(unknown):
    assert cause(card({}), unknown) is None


@pytest.mark.parametrize(
    ("reference_ns", "waiting", "factor"),
    [(51_000, 0.0, None), (75_000, None, 1.5), (50_000, 0.5, 2), (75_000, 0.5, 3)],
)
def test_a_busier_host_is_a_slower_loop_or_a_wait_for_a_processor(reference_ns, waiting, factor):
    before, now = HostState(reference_ns=50_000, waiting=0.0), HostState(reference_ns=reference_ns, waiting=waiting)
    found = cause(Conditions(host=before), Conditions(host=now))
    assert (found and found.factor) == pytest.approx(factor)
