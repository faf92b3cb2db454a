import pytest

from pytest_gpuperf.monitor.snapshot import Gpu
from pytest_gpuperf.monitor.stress import verdict
from pytest_gpuperf.monitor.stress.records import Plan, Rate, WorkerSpec
from pytest_gpuperf.monitor.view.frame import panel_text
from pytest_gpuperf.monitor.view.pages import stress_report

TIMES_S = [tenth / 10 for tenth in range(1, 301)]
SPEC = WorkerSpec(device="GPU 0", loads=("compute",), duration_s=30)


def judged(rate=lambda at_s: 100.0, workers=1, elapsed_s=30.0, fault=None, **readings):
    """Each reading is a function of the time."""
    readings = {"sm_clock_mhz": lambda at_s: 1500, "throttle_reasons": lambda at_s: ()} | readings
    times_s = [at_s for at_s in TIMES_S if at_s <= elapsed_s]
    trace = [(at_s, Gpu(index=0, **{name: read(at_s) for name, read in readings.items()})) for at_s in times_s]
    rates = {"compute": [Rate("compute", at_s, rate(at_s)) for at_s in times_s if rate(at_s)]}
    return verdict.report(Plan(duration_s=30), elapsed_s, {0: trace}, [(SPEC, rates)] * workers, fault)


def test_a_healthy_gpu_at_its_power_cap_is_steady():
    report = judged(
        sm_clock_mhz=lambda at_s: 1980 if at_s < 4 else 1400 if round(10 * at_s) % 7 == 0 else 1500,
        throttle_reasons=lambda at_s: ("power cap", "application clocks") if at_s > 4 else ("application clocks",),
        temperature_c=lambda at_s: 70 - round(abs(at_s - 20)),
        power_w=lambda at_s: 700 if at_s == 4 else 690,
    )
    (card,) = report.gpus
    assert (report.verdict, report.reasons) == ("steady", ())
    assert (card.peak_temperature_c, card.peak_power_w, card.final_clock_mhz) == (70, 700, 1500)
    assert (card.throttled_s, card.settle_s) == (26, 4)
    assert "reached its power cap" in panel_text(stress_report(report, None))


@pytest.mark.parametrize(("end", "said"), [(98, None), (96, "lost 4.0%"), (110, "gained 10.0%")])
def test_throughput_is_compared_from_start_to_end(end, said):
    report = judged(rate=lambda at_s: 1 if at_s == 1 else 100 if at_s < 15 else end, workers=2)
    assert (report.throughput[0].start_per_s, report.throughput[0].end_per_s) == (200, 2 * end)
    assert report.reasons == ((f"GPU 0 compute {said} from start to end.",) if said else ())
    assert report.verdict == ("unsteady" if said else "steady")


@pytest.mark.parametrize(("from_s", "outcome"), [(29.5, "steady"), (20, "unsteady")])
def test_lasting_thermal_throttling_is_unsteady(from_s, outcome):
    report = judged(throttle_reasons=lambda at_s: ("software thermal",) if at_s > from_s else ())
    assert (report.verdict, report.gpus[0].throttled_s) == (outcome, 30 - from_s)


def test_a_clock_that_keeps_falling_never_settles():
    report = judged(sm_clock_mhz=lambda at_s: round(1900 - 15 * at_s))
    assert report.reasons == ("The clock of GPU 0 did not settle.",)
    assert "never" in panel_text(stress_report(report, None))


def test_what_the_gpu_does_not_give_is_unknown():
    (card,) = judged(sm_clock_mhz=lambda at_s: None, throttle_reasons=lambda at_s: None).gpus
    assert (card.peak_temperature_c, card.peak_power_w, card.throttled_s, card.settled) == (None,) * 4


def test_a_test_that_is_cut_short_or_times_too_little_is_never_steady():
    assert judged(elapsed_s=10).verdict == "inconclusive"
    assert judged(rate=lambda at_s: 100 if at_s < 20 else None).verdict == "inconclusive"
    assert judged(elapsed_s=10, fault="GPU 0 has fallen off the bus").verdict == "unsteady"
