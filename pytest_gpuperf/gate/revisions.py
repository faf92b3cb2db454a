"""How far the figure of unchanged code can move between two revisions of the timing method.

Revision 1 queued eight launches behind each hold, and did not keep the GPU rested. The bounds come from its
recordings on an H200, in benchmarks/results/h200.
"""

from pytest_gpuperf.gate.interference import state_of
from pytest_gpuperf.records.benchmark import Benchmark

BATCH_SHIFT_S = 1e-6  # a launch's place in a batch of eight moved its reading by up to 0.8 us
BATCH_SHIFT_SHARE = 0.02  # and a call of 20 kernels read this much higher in a batch than alone
POWER_CAP_SHARE = 0.3  # the cap took the clock from 1,980 to 1,550 MHz
EVENTS_FLOOR_S = 4e-6  # a cold graph's figure now includes what a pair of events adds, which revision 1 subtracted
WRITE_BACK_S = 30e-6  # and no longer the writing back of dirty lines: a whole L2 takes up to this long
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache
USUAL_BYTES_PER_S = 1e12  # for a GPU whose bandwidth is unknown
UNBOUNDED = 1e6


def differ(old: Benchmark, new: Benchmark) -> bool:
    return old.method.revision != new.method.revision


def margin(old: Benchmark, new: Benchmark) -> float:
    """The relative change, in the direction that the time moved, that the change of method alone could make."""
    if not differ(old, new):
        return 0.0
    earlier, later = sorted((old, new), key=lambda side: side.method.revision)
    shorter_s = max(min(old.median_s, new.median_s), 1e-9)
    cold_graph = (earlier.method.timer, earlier.method.cache) == ("graph", "cold")
    if later.median_s > earlier.median_s:
        return ((EVENTS_FLOOR_S if cold_graph else BATCH_SHIFT_S) + _hidden_host_s(later)) / shorter_s
    if was_wrongly_unheld(earlier, later):
        return UNBOUNDED
    shift_s = WRITE_BACK_S if cold_graph else BATCH_SHIFT_S
    return shift_s / shorter_s + (POWER_CAP_SHARE if _met_power_cap(earlier) else BATCH_SHIFT_SHARE)


def was_wrongly_unheld(earlier: Benchmark, later: Benchmark) -> bool:
    """Revision 1 took a full launch queue, or a wait in the first few calls only, for a call that synchronises."""
    return earlier.method.revision == 1 < later.method.revision and earlier.unheld == "synchronises" and later.held


def _hidden_host_s(later: Benchmark) -> float:
    """Revision 1 did not wait for the flush, so the host could queue an unheld launch while the flush still ran."""
    if later.held:
        return 0.0
    flush_s = FLUSH_BYTES / (later.environment.peak_bytes_per_s or USUAL_BYTES_PER_S)
    return min(flush_s, later.host_s or flush_s)


def _met_power_cap(benchmark: Benchmark) -> bool:
    return any("power cap" in (state.throttle_reasons or ()) for run in benchmark.runs if (state := state_of(run)))
