"""What Nsight Compute's metrics mean, by their names and by the labels that its versions give them."""

import math
import re
from functools import cache

from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.readers.flops import counted_flops, peak_flops_per_s

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_CLOCK = "__cycles_elapsed.avg.per_second"
_FFMA = "sass_thread_inst_executed_op_ffma_pred_on"
_ATTRIBUTE = "device__attribute_"
_LEAST_PCT = 5  # below this, a share that is printed with two decimals is too coarse to give the peak
_METRICS: dict[str, tuple[str | None, *tuple[str, ...]]] = {  # short name: base unit or None for any, then spellings
    "duration": ("s", "gpu__time_duration.sum", "gpu__time_duration.avg", "Duration"),
    "compute_pct": (
        "%",
        "sm__throughput" + _OF_PEAK,
        "Compute (SM) Throughput",
        "Compute (SM) [%]",
        "SM [%]",
        "SOL SM",
    ),
    "memory_pct": ("%", "gpu__compute_memory_throughput" + _OF_PEAK, "Memory Throughput", "Memory [%]"),
    "dram_pct": (
        "%",
        "gpu__dram_throughput" + _OF_PEAK,
        "dram__throughput" + _OF_PEAK,
        "DRAM Throughput",
        "SOL DRAM",
        "SOL FB",
    ),
    "dram_bytes_per_s": ("byte/s", "dram__bytes.sum.per_second", "Memory Throughput", "DRAM Bandwidth"),
    "read_per_s": ("byte/s", "dram__bytes_read.sum.per_second"),
    "written_per_s": ("byte/s", "dram__bytes_write.sum.per_second"),
    "bytes": ("byte", "dram__bytes.sum"),
    "read": ("byte", "dram__bytes_read.sum"),
    "written": ("byte", "dram__bytes_write.sum"),
    "peak_bytes_per_cycle": ("byte/cycle", "dram__bytes.sum.peak_sustained"),
    "peak_fma_per_cycle": (None, f"sm__{_FFMA}.sum.peak_sustained"),
    "peak_flops_per_cycle": (None, f"derived__sm__{_FFMA}_x2"),
    "dram_hz": ("hz", "dram" + _CLOCK, "DRAM Frequency", "Memory Frequency"),
    "sm_hz": ("hz", "gpc" + _CLOCK, "sm" + _CLOCK, "smsp" + _CLOCK, "SM Frequency"),
    "achieved_occupancy_pct": ("%", "sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "theoretical_occupancy_pct": ("%", "sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
    "limit_registers": (None, "launch__occupancy_limit_registers", "Block Limit Registers"),
    "limit_shared": (None, "launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"),
    "limit_warps": (None, "launch__occupancy_limit_warps", "Block Limit Warps"),
    "limit_blocks": (None, "launch__occupancy_limit_blocks", "Block Limit SM"),
    "waves": (None, "launch__waves_per_multiprocessor", "Waves Per SM"),
    "l1_hit_pct": ("%", "l1tex__t_sector_hit_rate.pct", "L1/TEX Hit Rate", "L1 Hit Rate"),
    "l2_hit_pct": ("%", "lts__t_sector_hit_rate.pct", "L2 Hit Rate"),
    "registers": (None, "launch__registers_per_thread", "Registers Per Thread"),
    "static_shared": ("byte", "launch__shared_mem_per_block_static", "Static Shared Memory Per Block"),
    "dynamic_shared": ("byte", "launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block"),
    "grid": (None, "launch__grid_size", "Grid Size"),
    "block": (None, "launch__block_size", "Block Size"),
    **{f"{kind}_{axis}": (None, f"launch__{kind}_dim_{axis}") for kind in ("grid", "block") for axis in "xyz"},
    "sm_count": (None, "launch__sm_count", "# SMs", _ATTRIBUTE + "multiprocessor_count"),
    "major": (None, _ATTRIBUTE + "compute_capability_major"),
    "minor": (None, _ATTRIBUTE + "compute_capability_minor"),
    "clock_khz": (None, _ATTRIBUTE + "clock_rate"),
    "memory_khz": (None, _ATTRIBUTE + "memory_clock_rate"),
    "bus_bits": (None, _ATTRIBUTE + "global_memory_bus_width"),
    "warp_size": (None, _ATTRIBUTE + "warp_size"),
}
_AS_PRINTED = [name for name in _METRICS if name.endswith("_pct") or name.startswith(("limit_", "waves"))]

Values = dict[str, float]


@cache
def meanings(metric: str) -> dict[str | None, str]:
    """The short name for each unit: `Memory Throughput` is a share in one section, and a rate in another."""
    name = found[1] if (found := re.search(r"[ (\[](\w+__[\w.]+)[)\]]?$", metric)) else metric
    if doubled := re.fullmatch(r"derived__(smsp__sass_thread_inst_executed_op_.fma_pred_on)_x2", name):
        return {None: f"twice {doubled[1]}.sum.per_cycle_elapsed"}
    if "__sass_thread_inst_executed_op_" in name and name.endswith((".sum", ".per_cycle_elapsed")):
        return {None: name}
    return {unit: key for key, (unit, *spellings) in _METRICS.items() if name in spellings}


def resources(values: Values) -> dict[str, int | None]:
    found = {"registers": values.get("registers"), "shared_bytes": _sum(values, "static_shared", "dynamic_shared")}
    return {name: None if value is None or value >= 2**31 else round(value) for name, value in found.items()}


def counters(values: Values, gpu: Device) -> dict[str, float | None]:
    seconds = values.get("duration")
    moved = values.get("bytes", _sum(values, "read", "written"))
    rate = values.get("dram_bytes_per_s", _sum(values, "read_per_s", "written_per_s"))
    if rate is None and moved is not None and seconds:
        rate = moved / seconds
    peak = _product(values.get("peak_bytes_per_cycle"), values.get("dram_hz"))
    if not peak and rate and values.get("dram_pct", 0) >= _LEAST_PCT:
        peak = rate * 100 / values["dram_pct"]
    per_cycle = values.get("peak_flops_per_cycle", _product(2, values.get("peak_fma_per_cycle")))
    return {name: values.get(name) for name in _AS_PRINTED} | {
        "dram_bytes_per_s": rate,
        "bytes": _product(rate, seconds) if moved is None else moved,
        "flops": _flops(values),
        "peak_bytes_per_s": peak,
        "peak_flops_per_s": _product(per_cycle, values.get("sm_hz"))
        or peak_flops_per_s(gpu.compute_capability, gpu.sm_count, values.get("sm_hz")),
    }


def device(name: str | None, capability: tuple[int, int] | None, values: Values) -> Device:
    def whole(key: str) -> int | None:
        return int(values.get(key, 0)) or None

    if major := whole("major"):
        capability = (major, whole("minor") or 0)
    return Device(
        name=name,
        compute_capability=capability,
        sm_count=whole("sm_count"),
        peak_bytes_per_s=_product(2 * 1000 / 8, whole("memory_khz"), whole("bus_bits")),
        peak_flops_per_s=peak_flops_per_s(capability, whole("sm_count"), _product(1000, whole("clock_khz"))),
        warp_size=whole("warp_size"),
    )


def _flops(values: Values) -> float | None:
    if (total := counted_flops(values)) is not None:
        return total
    halved = {name.removeprefix("twice "): value / 2 for name, value in values.items() if name.startswith("twice ")}
    return _product(counted_flops(halved | values, ".per_cycle_elapsed"), values.get("sm_hz"), values.get("duration"))


def _sum(values: Values, *keys: str) -> float | None:
    return sum(values[key] for key in keys) if all(key in values for key in keys) else None


def _product(*factors: float | None) -> float | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None
