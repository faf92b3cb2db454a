"""Judges what `probes.py` reads of the hold, the event timer and the flush."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from pytest_gpuperf.doctor.run import Finding, Status
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    from pytest_gpuperf.kernels.cuda.timers.context import Calibration

EARLY_TIMEOUT_SHARE = 0.5  # a busy host only lengthens the wait, and no drift between two clocks halves it
HIGH_FLOOR_NS = 15_000  # events add about 3 us to a kernel on bare metal, and more under WSL
COARSEST_STEP_NS = 1_100  # an A100's events step by 1,024 ns, and it is a healthy GPU
DEVICE_TICK_NS = 1_100  # the clock that a kernel reads may move only once a microsecond
JITTER_NS = 2_000  # the floor moves with the clocks, and a kernel that stores its result takes a little longer to end
CLOSE_SHARE = 0.005  # the accuracy that the event timer aims for, beyond its floor
WRONG_SHARE = DEFAULT_THRESHOLD  # an error as large as the usual threshold could decide a verdict
VISIBLE_FACTOR = 1.1  # a load from memory takes 1.5 to 3 times one from L2, so less than this shows nothing
COOL_SHARE = 0.8  # of the gap between warm and coldest; the larger sweep also evicts address translations
WARM_SHARE = 0.5  # under this, most of what a kernel read survives the flush

_FOR_SHORT_KERNELS = 'timer="cupti", or timer="graph" with cache="warm"'  # a cold graph includes the events' floor
_STOP_OTHER_WORK = "Stop other work on the GPU and detach any profiler or debugger, then run this again."


@dataclass(frozen=True)
class HoldReading:
    serialised: bool
    """Launching the hold did not return until it had timed out."""
    holds: bool
    releases: bool
    timeout_s: float
    timed_out_after_s: float | None


@dataclass(frozen=True)
class SpinReading:
    true_ns: float
    """By the device's own clock, as the kernel read it."""
    error_ns: float


@dataclass(frozen=True)
class CacheReading:
    warm_ns: float
    flushed_ns: float
    coldest_ns: float


def hold(reading: HoldReading) -> Finding:
    def failed(text: str, remedy: str) -> Finding:
        return Finding("hold", Status.FAILED, text, remedy, readings=asdict(reading))

    otherwise = 'Until then, only timer="wall" and sync=True work here.'
    if reading.serialised:
        return failed(
            "Each launch waits for its kernel, so the host's time would count as the GPU's.",
            "Unset CUDA_LAUNCH_BLOCKING, and run outside ncu, compute-sanitizer and cuda-gdb.",
        )
    if not reading.releases:
        return failed(
            "The blocking kernel does not see the host release it.",
            f"Use a GPU that can read mapped host memory; confidential computing prevents it. {otherwise}",
        )
    if not reading.holds:
        return failed("Work behind the blocking kernel ran before it was released.", f"{_STOP_OTHER_WORK} {otherwise}")
    waited_s, timeout = reading.timed_out_after_s, units.duration(reading.timeout_s)
    if waited_s is None or waited_s < EARLY_TIMEOUT_SHARE * reading.timeout_s:
        ending = "did not end by itself" if waited_s is None else f"ended after {units.duration(waited_s)}"
        return failed(
            f"A blocking kernel with a timeout of {timeout} {ending}.",
            f"{_STOP_OTHER_WORK} If it persists, the device's clock is wrong: update the driver. {otherwise}",
        )
    text = f"The blocking kernel works, and a timeout of {timeout} ends it after {units.duration(waited_s)}."
    return Finding("hold", Status.OK, text, readings=asdict(reading))


def timer(calibration: "Calibration | None") -> Finding:
    if calibration is None:
        text = "No launch could be queued before the blocking kernel timed out."
        return Finding("timer", Status.FAILED, text, "The host is overloaded: give this process a core of its own.")
    readings, step_ns = asdict(calibration), calibration.step_ns
    text = f"Events add {_ns(calibration.floor_ns)} to a kernel, " + (
        f"and step by {step_ns:,} ns." if step_ns else "and their step is too coarse to measure."
    )
    if step_ns is None or step_ns > COARSEST_STEP_NS or calibration.floor_ns > HIGH_FLOOR_NS:
        remedy = f"That hides changes in short kernels. Time those with {_FOR_SHORT_KERNELS}."
        return Finding("timer", Status.WARNING, text, remedy, readings=readings)
    shortest_ns = max(calibration.floor_ns, step_ns / DEFAULT_THRESHOLD)
    advice = f"For kernels under about {_ns(shortest_ns)}, prefer {_FOR_SHORT_KERNELS}."
    return Finding("timer", Status.OK, text, advice, readings=readings)


def durations(spins: Sequence[SpinReading], calibration: "Calibration | None") -> Finding:
    """A reading may lie anywhere from the truth to the truth plus the floor, give or take both clocks' steps."""
    floor_ns, step_ns = (calibration.floor_ns, calibration.step_ns or 0) if calibration else (HIGH_FLOOR_NS, 0)
    slack_ns = min(step_ns, COARSEST_STEP_NS) + DEVICE_TICK_NS + JITTER_NS

    def beyond(spin: SpinReading) -> float:
        return (max(spin.error_ns - floor_ns, -spin.error_ns) - slack_ns) / max(spin.true_ns, 1)

    readings: dict[str, object] = {"spins": [asdict(spin) for spin in spins]}
    worst = max(spins, key=beyond)
    if beyond(worst) <= CLOSE_SHARE:
        span = f"{_ns(spins[0].true_ns)} to {_ns(spins[-1].true_ns)}"
        text = f"Kernels of {span} read within {_ns(max(abs(spin.error_ns) for spin in spins))} of their true length."
        return Finding("durations", Status.OK, text, readings=readings)
    text = f"A kernel of {_ns(worst.true_ns)} reads as {_ns(worst.true_ns + worst.error_ns)}."
    # Beside a very short kernel, a few microseconds say more about the floor than about the timer.
    wrong = any(beyond(spin) > WRONG_SHARE and abs(spin.error_ns) > floor_ns + HIGH_FLOOR_NS for spin in spins)
    return Finding("durations", Status.FAILED if wrong else Status.WARNING, text, _STOP_OTHER_WORK, readings=readings)


def flush(reading: CacheReading) -> Finding:
    text = (
        f"A chain of loads takes {_ns(reading.warm_ns)} warm, {_ns(reading.flushed_ns)} after the flush "
        f"and {_ns(reading.coldest_ns)} after a far larger one"
    )
    remedy = 'Gate with cache="warm", or on inputs several times the size of L2.'
    if reading.coldest_ns <= VISIBLE_FACTOR * reading.warm_ns:
        status, verdict = Status.WARNING, "warm and cold cannot be told apart"
        remedy = f"{_STOP_OTHER_WORK} If it persists, the flush is unproven here. {remedy}"
    else:
        share = (reading.flushed_ns - reading.warm_ns) / (reading.coldest_ns - reading.warm_ns)
        if share >= COOL_SHARE:
            return Finding("flush", Status.OK, f"{text}: the flush empties L2.", readings=asdict(reading))
        status = Status.FAILED if share < WARM_SHARE else Status.WARNING
        verdict = f"the flush leaves about {min(1, 1 - share):.0%} of the data in L2"
    return Finding("flush", status, f"{text}: {verdict}.", remedy, readings=asdict(reading))


def _ns(duration_ns: float) -> str:
    return units.duration(duration_ns * 1e-9)
