import pytest

from factories import benchmark, run, state
from pytest_gpuperf.gate.interference import interference
from pytest_gpuperf.records.device import Conditions, DeviceState, HostState

CAPPED = {"throttle_reasons": ("power cap",), "sm_clock_mhz": 1500}
HOT = {"throttle_reasons": ("software thermal",), "sm_clock_mhz": 1800}
BRAKED = {"throttle_reasons": ("power brake",)}


def cause(before, now):
    return interference(benchmark(each_run={"conditions": before}), run(conditions=now))


def card(fields):
    return Conditions(during=state(**fields))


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
        ({}, {"other_processes": 1}, 2, "1 more process on the card"),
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
    ("start", "disturbed"),
    [
        pytest.param({"utilization_pct": 0, "other_processes": 1}, False, id="only holds memory"),
        pytest.param({"utilization_pct": 60, "other_processes": 1}, True, id="was working"),
        pytest.param({"utilization_pct": None, "other_processes": 1}, True, id="unknown"),
        pytest.param({"utilization_pct": 0, "other_processes": 0}, True, id="came later"),
    ],
)
def test_a_neighbour_counts_unless_it_was_seen_idle(start, disturbed):
    now = Conditions(before=state(**start), during=state(other_processes=1))
    assert (cause(card({}), now) is not None) == disturbed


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
