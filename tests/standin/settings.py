"""Checks settings, so that a misspelt one fails its test, and encodes them for the library."""

import json
import os

SETTINGS = {
    "cupti",
    "cupti_dropped",
    "cupti_silent",
    "cupti_skew_ns",
    "cupti_taken",
    "cupti_wrong_graph_ids",
    "default_ns",
    "devices",
    "event_floor_ns",
    "kernels",
    "launch_delay_ns",
    "nvml",
    "nvml_missing",
    "nvtx_log",
    "param_info",
    "persisting_l2",
    "process_noise",
    "queue_depth",
    "random_start",
    "seed",
    "serialize_launches",
    "timer_jitter",
    "timer_step_ns",
}
KERNEL_SETTINGS = {
    "fault",
    "first_launch_syncs",
    "noise",
    "ns",
    "overlap_ns",
    "persists",
    "power_hungry",
    "unrecorded",
    "untimed",
    "warm_ns",
    "warmup_factor",
    "warmup_launches",
    "write_back_ns",
}
DEVICE_SETTINGS = {
    "compute_capability",
    "exclusive",
    "idle_clock_mhz",
    "l2_bytes",
    "lost",
    "max_sm_clock_mhz",
    "memory_bytes",
    "memory_clock_mhz",
    "mig",
    "mig_siblings",
    "mig_uuid",
    "mps",
    "name",
    "nvml_delay_ns",
    "other_processes",
    "pcie_generation",
    "pcie_rx_kb_per_s",
    "pcie_tx_kb_per_s",
    "pcie_width",
    "power_cap_after_ns",
    "power_cap_clock_mhz",
    "power_limit_w",
    "power_w",
    "slowdown_c",
    "sm_clock_mhz",
    "speed",
    "temperature_c",
    "throttle",
    "utilization",
    "uuid",
    "wake_ns",
}
NVML_NOT_SUPPORTED = 3


def encode(config):
    _check(config, SETTINGS)
    for kernel in config.get("kernels", {}).values():
        if isinstance(kernel, dict):
            _check(kernel, KERNEL_SETTINGS)
    for device in config.get("devices", []):
        _check(device, DEVICE_SETTINGS)
    if "nvml_missing" in config:
        config = config | {"nvml_missing": _nvml_refusals(config["nvml_missing"])}
    return json.dumps(config, ensure_ascii=False, default=os.fspath)


def _check(given, known):
    if unknown := given.keys() - known:
        raise TypeError(f"unknown stand-in settings {sorted(unknown)}; choose from {sorted(known)}")


def _nvml_refusals(calls):
    """Map each call, under every versioned name that pynvml may use for it, to its error code."""
    codes = calls if isinstance(calls, dict) else dict.fromkeys(calls, NVML_NOT_SUPPORTED)
    return {name + version: code for name, code in codes.items() for version in ("", "_v2", "_v3")}
