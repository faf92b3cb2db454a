"""From a stress test's readings to its report. No processes and no clocks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median, median_low

from pytest_gpuperf.device.nvml import CLOCK_TOLERANCE, HARMLESS_THROTTLING
from pytest_gpuperf.monitor.snapshot import Gpu
from pytest_gpuperf.monitor.stress.records import GpuStress, Plan, Rate, StressReport, Throughput, WorkerSpec
from pytest_gpuperf.records import units

EDGE_SHARE = 0.2  # of the test: its start and its end are this long
FEWEST_RATES = 3  # at each end, so that one stray rate is not the median
DRIFT_SHARE = 0.03  # the gate's default threshold: a runner that drifts by more can fail a build by itself
THROTTLED_SHARE = 0.05  # of the test: a change of clocks can raise a reason for a moment
SETTLE_SHARE = 0.5  # of the test: a clock that moves later has not been seen to hold
SMOOTHED_READINGS = 5  # a GPU at its power cap dithers between clocks from one reading to the next
WARM_UP_S = 30.0  # a heatsink takes about this long to warm

_LOADS = {
    "cpu": ("hashing", "B"),
    "compute": ("compute", "FLOP"),
    "memory": ("memory", "B"),
    "to_device": ("pcie to device", "B"),
    "to_host": ("pcie to host", "B"),
}
Trace = Sequence[tuple[float, Gpu]]


def report(
    plan: Plan,
    elapsed_s: float,
    traces: Mapping[int, Trace],
    rates: Sequence[tuple[WorkerSpec, Mapping[str, Sequence[Rate]]]],
    fault: str | None = None,
    notes: Sequence[str] = (),
) -> StressReport:
    gpus = tuple(_summary(trace, elapsed_s) for _, trace in sorted(traces.items()))
    flows = tuple(_throughputs(rates, elapsed_s))
    against = [f"It stopped after {elapsed_s:.1f} s: {fault}."] if fault else []
    short = dict.fromkeys(flow.device for flow in flows if flow.lost is None)
    doubts = [f"Too little work was timed on {', '.join(short)}; run it for longer."] if short else []
    if elapsed_s < plan.duration_s:
        doubts = [] if fault else [f"It was stopped after {elapsed_s:.1f} s of {plan.duration_s:g} s."]
    else:
        against += _unsteadiness(gpus, flows, elapsed_s)
    return StressReport(
        plan=plan,
        elapsed_s=round(elapsed_s, 3),
        verdict="unsteady" if against else "inconclusive" if doubts else "steady",
        reasons=tuple(against or doubts),
        notes=(*notes, *_notes(gpus, plan)),
        gpus=gpus,
        throughput=flows,
    )


def _unsteadiness(gpus: Sequence[GpuStress], flows: Sequence[Throughput], elapsed_s: float) -> Iterator[str]:
    """The power cap is not among the causes: a healthy GPU meets it under this load, and holds its speed."""
    for flow in flows:
        if flow.lost is not None and abs(flow.lost) > DRIFT_SHARE:
            how = "lost" if flow.lost > 0 else "gained"
            yield f"{flow.device} {flow.load} {how} {units.percent(abs(flow.lost))} from start to end."
    for gpu in gpus:
        for reason, held_s in gpu.throttled_by_s.items():
            if reason != "power cap" and held_s > THROTTLED_SHARE * elapsed_s:
                yield f"GPU {gpu.gpu} was held back by {reason} for {held_s:.1f} s."
        if gpu.settled is False:
            yield f"The clock of GPU {gpu.gpu} did not settle."


def _notes(gpus: Sequence[GpuStress], plan: Plan) -> Iterator[str]:
    for gpu in gpus:
        if gpu.throttled_by_s.get("power cap"):
            yield f"GPU {gpu.gpu} reached its power cap, so a heavy kernel's clock depends on what ran before it."
        if gpu.peak_temperature_c is None:
            yield f"GPU {gpu.gpu} does not report its temperature, so the test could not stop if it overheated."
    if gpus and plan.duration_s < WARM_UP_S:
        yield f"A GPU needs {WARM_UP_S:.0f} s or more to warm up; a shorter test can miss a cooling problem."


def _summary(trace: Trace, elapsed_s: float) -> GpuStress:
    readings = [gpu for _, gpu in trace]
    by_reason_s: defaultdict[str, float] = defaultdict(float)
    throttled_s, previous_s = 0.0, 0.0
    for at_s, gpu in trace:
        reasons = [reason for reason in gpu.throttle_reasons or () if reason not in HARMLESS_THROTTLING]
        for reason in reasons:
            by_reason_s[reason] += at_s - previous_s
        throttled_s += at_s - previous_s if reasons else 0.0
        previous_s = at_s
    settled, settle_s, final_mhz = _settling(trace, elapsed_s)
    return GpuStress(
        gpu=readings[-1].index,
        name=readings[-1].name,
        peak_temperature_c=max((gpu.temperature_c for gpu in readings if gpu.temperature_c is not None), default=None),
        slowdown_temperature_c=readings[-1].slowdown_temperature_c,
        peak_power_w=max((gpu.power_w for gpu in readings if gpu.power_w is not None), default=None),
        power_limit_w=readings[-1].power_limit_w,
        throttled_s=round(throttled_s, 3) if any(gpu.throttle_reasons is not None for gpu in readings) else None,
        throttled_by_s={reason: round(held_s, 3) for reason, held_s in by_reason_s.items()},
        settled=settled,
        settle_s=settle_s,
        final_clock_mhz=final_mhz,
    )


def _settling(trace: Trace, elapsed_s: float) -> tuple[bool | None, float | None, int | None]:
    clocks = [(at_s, gpu.sm_clock_mhz) for at_s, gpu in trace if gpu.sm_clock_mhz]
    ending = [mhz for at_s, mhz in clocks if at_s >= (1 - EDGE_SHARE) * elapsed_s]
    if not ending or len(clocks) < SMOOTHED_READINGS:
        return None, None, None
    final_mhz, reach, settle_s = median_low(ending), SMOOTHED_READINGS // 2, 0.0
    for index in range(len(clocks)):
        near = min(reach, index)  # the window stays centred at the start, where the clock leaves idle
        smoothed_mhz = median(mhz for _, mhz in clocks[index - near : index + near + 1])
        if abs(smoothed_mhz - final_mhz) > CLOCK_TOLERANCE * final_mhz:
            settle_s = clocks[min(index + 1, len(clocks) - 1)][0]
    settled = settle_s <= SETTLE_SHARE * elapsed_s
    return settled, round(settle_s, 3) if settled else None, final_mhz


def _throughputs(
    rates: Sequence[tuple[WorkerSpec, Mapping[str, Sequence[Rate]]]], elapsed_s: float
) -> Iterator[Throughput]:
    """The rates of a device's workers add up."""
    series: defaultdict[tuple[str, str], list[Sequence[Rate]]] = defaultdict(list)
    for spec, by_load in rates:
        for wanted in spec.loads:
            for load in ("to_device", "to_host") if wanted == "pcie" else (wanted,):
                series[spec.device, load].append(by_load.get(load, ()))
    for (device, load), workers in series.items():
        start = _total(workers, 0.0, EDGE_SHARE * elapsed_s)
        end = _total(workers, (1 - EDGE_SHARE) * elapsed_s, elapsed_s)
        lost = round(1 - end / start, 5) if start and end is not None else None
        name, unit = _LOADS[load]
        yield Throughput(device=device, load=name, unit=unit, start_per_s=start, end_per_s=end, lost=lost)


def _total(workers: Sequence[Sequence[Rate]], from_s: float, to_s: float) -> float | None:
    within = [[rate.per_s for rate in rates if from_s <= rate.at_s <= to_s] for rates in workers]
    return sum(map(median, within)) if all(len(rates) >= FEWEST_RATES for rates in within) else None
