"""What NVML and the host say about a GPU's fitness for gating."""

import platform
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

import msgspec
import pynvml

from pytest_gpuperf import clock
from pytest_gpuperf.device import nvml
from pytest_gpuperf.device.nvml import CLOCK_TOLERANCE, HARMLESS_THROTTLING, Gpu, try_call
from pytest_gpuperf.doctor.run import Finding, Status
from pytest_gpuperf.records.device import DeviceState
from pytest_gpuperf.records.units import counted

UTILIZATION_WINDOW_S = 1.1  # NVML averages utilisation over up to a second
BUSY_PCT = 30  # a desktop's compositor stays under this; a neighbour above it lands in most benchmarks
IDLE_PCT = 5  # under this, whatever else has the GPU open is not using it
LOW_CLOCK_SHARE = 0.35  # of the peak: idle clocks lie under this, and the base clocks of GPUs that are sold over it
LOCK_SHARE = 0.75  # of the peak: a starting point that most GPUs hold under heavy load without meeting a limit
HARDWARE_LIMITS = {"hardware slowdown", "hardware thermal", "power brake"}  # these halve the clock or more
# Without these, the gate cannot tell a disturbed run from a slower kernel.
ESSENTIAL = ("sm_clock_mhz", "throttle_reasons", "other_processes")

_CLOCK_STEP_MHZ = 15
_CALLS = {
    "sm_clock_mhz": "SM clock",
    "memory_clock_mhz": "memory clock",
    "temperature_c": "temperature",
    "power_w": "power",
    "power_limit_w": "power limit",
    "throttle_reasons": "throttle reasons",
    "utilization_pct": "utilisation",
    "memory_used_mib": "memory use",
    "other_processes": "process list",
}
_WITHOUT_NVML = "Gating still works, but throttling or another process may be mistaken for a regression."


def answers(gpu: Gpu | None) -> Finding:
    if gpu is None:
        text = "NVML does not list this GPU." if nvml.started() else "NVML does not start."
        remedy = "See whether nvidia-smi works. A container needs utility in NVIDIA_DRIVER_CAPABILITIES."
        return Finding("nvml", Status.WARNING, text, f"{remedy} {_WITHOUT_NVML}")
    state = msgspec.structs.asdict(gpu.state(0))
    silent = [name for name in _CALLS if state[name] is None]
    driver = nvml.driver_version()
    readings: dict[str, object] = {"driver": driver, "answers": {name: name not in silent for name in _CALLS}}
    text = f"Driver {driver or 'n/a'} answers {len(_CALLS) - len(silent)} of {len(_CALLS)} queries"
    text += f", but not {', '.join(_CALLS[name] for name in silent)}." if silent else "."
    if set(silent) & set(ESSENTIAL):
        remedy = f"WSL, virtual GPUs and old drivers withhold these. {_WITHOUT_NVML}"
        return Finding("nvml", Status.WARNING, text, remedy, readings=readings)
    return Finding("nvml", Status.OK, text, readings=readings)


def neighbours(gpu: Gpu, own_processes: int) -> Finding:
    """Due before this process launches anything. A container may hide processes, but not their load."""
    state = gpu.state(own_processes)
    if (state.utilization_pct or 0) >= IDLE_PCT:
        clock.sleep(UTILIZATION_WINDOW_S)
        state = gpu.state(own_processes)
    others, busy_pct = state.other_processes, state.utilization_pct
    if others is None and busy_pct is None:
        return Finding("processes", Status.SKIPPED, "NVML reports neither a process list nor utilisation.")
    readings: dict[str, object] = {"other_processes": others, "utilization_pct": busy_pct}
    listed = "no process list" if others is None else counted(others, "other process")
    text = f"NVML shows {listed}" + ("." if busy_pct is None else f", and the GPU is {busy_pct}% busy.")
    if not others and (busy_pct or 0) < IDLE_PCT:
        return Finding("processes", Status.OK, text, readings=readings)
    status = Status.FAILED if (busy_pct or 0) >= BUSY_PCT else Status.WARNING
    remedy = "Work from another process takes turns with a benchmark. Stop it, or gate on another GPU."
    if not others:
        remedy += " It may be outside this container."
    return Finding("processes", status, text, remedy, (f"nvidia-smi -i {_address(gpu)}",), readings)


def mig(gpu: Gpu) -> Finding:
    if gpu.instance is gpu.parent:
        return Finding("mig", Status.OK, "This is a whole GPU.", readings={"instance": False})
    return Finding(
        "mig",
        Status.WARNING,
        "This is a MIG instance. It shares clocks and power with instances whose work cannot be seen from here.",
        "Lock the clocks, or keep the other instances idle. Each MIG profile has its own baseline.",
        readings={"instance": True},
    )


def sharing(gpu: Gpu) -> Finding:
    """Benchmarks run in fresh processes, which cannot have the GPU to themselves if their parent has opened it."""
    mode = try_call("nvmlDeviceGetComputeMode", gpu.parent, then=int)
    if mode is None:
        return Finding("compute mode", Status.SKIPPED, "NVML does not report the compute mode.")
    if mode == pynvml.NVML_COMPUTEMODE_DEFAULT:
        return Finding("compute mode", Status.OK, "Several processes may open the GPU.")
    commands = (f"sudo nvidia-smi -i {_address(gpu)} --compute-mode=DEFAULT",)
    if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return Finding(
            "compute mode", Status.FAILED, "No process may open the GPU.", "Set the default compute mode.", commands
        )
    text = "Only one process may open the GPU, so a run fails if importing its tests puts something on the GPU."
    return Finding("compute mode", Status.WARNING, text, "Set the default compute mode.", commands)


def system(gpu: Gpu | None, watchdog: bool) -> Finding:
    mode = try_call("nvmlDeviceGetVirtualizationMode", gpu.parent, then=int) if gpu else None
    causes = {
        "Under WSL, Windows schedules the GPU.": _under_wsl(),
        "This is a virtual GPU, which takes turns with other guests.": mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
        "A display's watchdog is on, so the GPU may also be drawing a desktop.": watchdog,
    }
    if found := [cause for cause, present in causes.items() if present]:
        remedy = "Expect more noise. Measure it, and set the threshold to what it allows."
        return Finding("system", Status.WARNING, " ".join(found), remedy, ("gpuperf noise",))
    return Finding("system", Status.OK, "No display, WSL or virtual GPU appears to share the GPU.")


def clocks(gpu: Gpu, loaded: Sequence[DeviceState]) -> Finding:
    """From readings under load, since an idle GPU's clock says nothing. NVML does not say whether it is locked."""
    seen = [state.sm_clock_mhz for state in loaded if state.sm_clock_mhz]
    peak = nvml.max_clock_mhz(gpu.parent)
    usual = median_low(seen) if seen else None
    readings: dict[str, object] = {"sm_clock_mhz": usual, "max_sm_clock_mhz": peak}
    remedy, commands = _locking(gpu, peak, usual)
    if usual is None:
        return Finding("clocks", Status.SKIPPED, "NVML does not report the SM clock.", remedy, commands, readings)
    of_peak = f", of at most {peak} MHz" if peak else ""
    if max(seen) - min(seen) > CLOCK_TOLERANCE * usual:
        status, text = Status.WARNING, f"Under a light load the SM clock moves from {min(seen)} to {max(seen)} MHz"
    elif peak and usual < LOW_CLOCK_SHARE * peak:
        status, text = Status.WARNING, f"Under a light load the SM clock stays at only {usual} MHz"
    else:
        status, text = Status.OK, f"Under a light load the SM clock is steady at {usual} MHz"
    return Finding("clocks", status, f"{text}{of_peak}.", remedy, commands, readings)


def throttling(gpu: Gpu, loaded: Sequence[DeviceState]) -> Finding:
    """A reason counts if most readings have it: a change of clocks can raise one for a moment."""
    known = [state.throttle_reasons for state in loaded if state.throttle_reasons is not None]
    if not known:
        return Finding("throttling", Status.SKIPPED, "NVML does not report throttle reasons.")
    counts = Counter(reason for reasons in known for reason in reasons)
    lasting = sorted(reason for reason, count in counts.items() if 2 * count > len(known))
    last = loaded[-1]
    readings: dict[str, object] = {"reasons": lasting, "temperature_c": last.temperature_c, "power_w": last.power_w}
    heat = "" if last.temperature_c is None else f", at {last.temperature_c} C"
    if not (harmful := [reason for reason in lasting if reason not in HARMLESS_THROTTLING]):
        return Finding(
            "throttling", Status.OK, f"The GPU is not throttled under a light load{heat}.", readings=readings
        )
    return Finding(
        "throttling",
        Status.FAILED if HARDWARE_LIMITS.intersection(harmful) else Status.WARNING,
        f"Even a light load is held back by {', '.join(harmful)}{heat}.",
        "Check the GPU's cooling, power supply and power limit, or lock its clocks lower.",
        (f"nvidia-smi -i {_address(gpu)} -q -d PERFORMANCE,TEMPERATURE,POWER",),
        readings,
    )


def _locking(gpu: Gpu, peak: int | None, usual: int | None) -> tuple[str | None, tuple[str, ...]]:
    if not (reference := peak or usual):
        return None, ()
    wanted = LOCK_SHARE * reference
    if usual and usual >= LOW_CLOCK_SHARE * reference:  # it may be locked lower already
        wanted = min(wanted, usual)
    memory = nvml.max_clock_mhz(gpu.parent, pynvml.NVML_CLOCK_MEM)
    supported = try_call("nvmlDeviceGetSupportedGraphicsClocks", gpu.parent, memory or 0, then=list) or []
    mhz = max((clock for clock in supported if clock <= wanted), default=int(wanted - wanted % _CLOCK_STEP_MHZ))
    windows = _under_wsl()
    contained = any(Path(marker).exists() for marker in ("/.dockerenv", "/run/.containerenv"))
    where = " in a Windows administrator's terminal" if windows else " on the container's host" if contained else ""
    command = f"{'' if windows else 'sudo '}nvidia-smi -i {_address(gpu)}"
    return (
        f"Heavy kernels can lower the clock. To lock it, run the first command{where}, and save the baseline again. "
        "That affects every user of the GPU. The second command undoes it.",
        (f"{command} --lock-gpu-clocks={mhz},{mhz}", f"{command} --reset-gpu-clocks"),
    )


def _address(gpu: Gpu) -> str:
    """The whole GPU as nvidia-smi knows it. An index would differ from CUDA's, and between a container and its host."""
    return (
        try_call("nvmlDeviceGetUUID", gpu.parent, then=str)
        or try_call("nvmlDeviceGetPciInfo", gpu.parent, then=lambda pci: str(pci.busId))
        or "UUID"
    )


def _under_wsl() -> bool:
    return "microsoft" in platform.release().lower()
