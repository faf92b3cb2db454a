"""Floating-point operations: how many a kernel did, from its counters, and how many a GPU can do."""

import re
from collections.abc import Mapping

_INSTRUCTIONS = re.compile(r"(?:sm|smsp)__sass_thread_inst_executed_op_([dfh](?:add|mul|fma))_pred_on\.sum(.*)")


def counted_flops(metrics: Mapping[str, float], suffix: str = "") -> float | None:
    """From the thread-instruction counters with that suffix. They leave out tensor cores."""
    counts = {
        found[1]: value
        for name, value in metrics.items()
        if (found := _INSTRUCTIONS.fullmatch(name)) and found[2] == suffix
    }
    return sum(value * (2 if "fma" in kind else 1) for kind, value in counts.items()) if counts else None


def peak_flops_per_s(capability: tuple[int, int] | None, sm_count: int | None, clock_hz: float | None) -> float | None:
    """In single precision: one fused multiply-add for each lane and cycle."""
    if not (capability and sm_count and clock_hz):
        return None
    lanes = 192 if capability[0] == 3 else 64 if capability in ((6, 0), (8, 0)) or capability[0] == 7 else 128
    return 2.0 * lanes * sm_count * clock_hz
