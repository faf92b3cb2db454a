"""Each of the doctor's checks, on a stand-in that is healthy and on one that is not. Device 1 is a MIG instance."""

import platform
from contextlib import ExitStack
from importlib import metadata

import cupy
import pynvml
import pytest
from filelock import FileLock

from pytest_gpuperf.device import lock, nvml
from pytest_gpuperf.doctor import device as device_checks
from pytest_gpuperf.doctor import probes, worker
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.kernels.cuda.backend import CudaBackend
from pytest_gpuperf.kernels.cuda.timers.context import current_context
from pytest_gpuperf.kernels.cuda.timers.equipment import L2Flush
from pytest_gpuperf.records.device import DeviceState
from standin import gpu

HEALTHY = {"sm_clock_mhz": 1980, "throttle": 0, "other_processes": 0, "utilization": 0, "exclusive": False}


@pytest.fixture(autouse=True)
def healthy(monkeypatch):
    chase = {"gpuperf_chase": {"ns": 90_000, "warm_ns": 40_000}}
    gpu.configure(devices=[HEALTHY], kernels=chase, event_floor_ns=3000, timer_step_ns=32, serialize_launches=False)
    monkeypatch.setattr(probes, "_RAMP_S", 0)
    monkeypatch.setattr(probes, "_BUSY_NS", 1000)
    monkeypatch.setattr(probes, "_REPEATS", 3)
    monkeypatch.setattr(device_checks, "UTILIZATION_WINDOW_S", 0)
    monkeypatch.setattr(platform, "release", lambda: "6.8.0-generic")


@pytest.fixture
def refuse(monkeypatch):
    def not_supported(*args):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    return lambda *names: [monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", not_supported) for name in names]


def check(name, device=0):
    with ExitStack() as stack:
        found = worker.Checks(device, stack).check(name)
    assert found.remedy or found.status in ("ok", "skipped")
    return found


def expect(name, status, words="", device=0):
    found = check(name, device)
    assert found.status == status, found
    assert words in " ".join([found.text, found.remedy or "", *found.commands])
    return found


def test_nvrtc(monkeypatch):
    expect("nvrtc", "ok", "NVRTC 13")

    def missing():
        raise RuntimeError("Failure finding libnvrtc.so")

    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", missing)
    expect("nvrtc", "failed", "pip install 'pytest-gpuperf[cuda13]'")


def test_two_wheels_of_cupy(monkeypatch):
    monkeypatch.setattr(metadata, "packages_distributions", lambda: {"cupy": ["cupy-cuda13x", "cupy-cuda12x"]})
    expect("cupy", "warning", "pip uninstall cupy-cuda12x cupy-cuda13x")


def test_versions(monkeypatch):
    expect("versions", "ok")
    monkeypatch.setattr(cupy.cuda.driver, "get_build_version", lambda: 14000)
    expect("versions", "failed", "too old for this CuPy")


def test_launch_waits_for_no_other_measurement(monkeypatch):
    expect("launch", "ok")
    monkeypatch.setattr(worker, "_LOCK_TRIES", 1)
    with FileLock(lock.gpu_lock(CudaBackend().device().card)):
        expect("launch", "failed", "Another gpuperf run")


def test_hold(monkeypatch):
    assert expect("hold", "ok").readings["timed_out_after_s"] >= 0.05
    monkeypatch.setattr(probes, "HOLD_TIMEOUTS_S", (0.01, 0.01))
    gpu.configure(serialize_launches=True)
    expect("hold", "failed", "CUDA_LAUNCH_BLOCKING")


@pytest.mark.parametrize(
    ("floor_ns", "step_ns", "status"),
    [(3000, 32, "ok"), (3072, 1024, "ok"), (4096, 4096, "warning"), (30_000, 32, "warning")],
)
def test_timer(floor_ns, step_ns, status):
    gpu.configure(event_floor_ns=floor_ns, timer_step_ns=step_ns)
    readings = expect("timer", status, 'timer="cupti", or timer="graph" with cache="warm"').readings
    assert readings["step_ns"] == step_ns
    assert readings["floor_ns"] == pytest.approx(floor_ns, abs=step_ns)


def test_a_timer_that_cannot_be_calibrated(monkeypatch):
    monkeypatch.setattr(probes, "try_timer", lambda context: None)
    expect("timer", "failed", "overloaded")


@pytest.mark.parametrize(("step_ns", "status"), [(32, "ok"), (1024, "ok"), (262_144, "failed")])
def test_durations(step_ns, status):
    gpu.configure(timer_step_ns=step_ns)
    spins = expect("durations", status).readings["spins"]
    assert [spin["true_ns"] for spin in spins] == list(probes.SPINS_NS)


def test_flush(monkeypatch):
    readings = expect("flush", "ok").readings
    assert readings["flushed_ns"] - readings["warm_ns"] == pytest.approx(50_000, abs=64)
    monkeypatch.setattr(L2Flush, "__call__", lambda self: None)
    expect("flush", "failed", "leaves about 100%")


def test_a_cache_that_makes_no_difference():
    gpu.configure(kernels={"gpuperf_chase": 40_000})
    expect("flush", "warning", "cannot be told apart")


@pytest.mark.parametrize(
    ("others", "busy_pct", "status", "words"),
    [
        (0, 1, "ok", "0 other processes"),
        (2, 0, "warning", "2 other processes"),
        (1, 10, "warning", "10% busy"),
        (1, 90, "failed", "90% busy"),
        (0, 90, "failed", "outside this container"),
    ],
)
def test_processes(others, busy_pct, status, words):
    gpu.configure(devices=[{"other_processes": others, "utilization": busy_pct}])
    expect("processes", status, words)


def test_the_load_of_a_process_that_has_just_ended_does_not_count(monkeypatch):
    gpu.configure(devices=[{"utilization": 100}])
    monkeypatch.setattr(device_checks.clock, "sleep", lambda seconds: gpu.configure(devices=[{"utilization": 0}]))
    expect("processes", "ok")


def test_mig():
    expect("mig", "ok")
    expect("mig", "warning", "MIG instance", device=1)
    expect("nvml", "ok", "not utilisation", device=1)
    instance = nvml.Gpu.find(driver.device_uuid(1))
    command = device_checks.clocks(instance, [DeviceState(sm_clock_mhz=1410)]).commands[0]
    assert f"-i {pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(1))} " in command


def test_compute_mode(monkeypatch):
    expect("compute mode", "ok")
    gpu.configure(devices=[{"exclusive": True}])
    found = expect("compute mode", "warning", "--compute-mode=DEFAULT")
    assert "a run fails if importing its tests puts something on the GPU" in found.text
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda handle: pynvml.NVML_COMPUTEMODE_PROHIBITED)
    expect("compute mode", "failed", "No process")


def test_system(monkeypatch):
    expect("system", "ok")
    monkeypatch.setattr(probes, "has_watchdog", lambda ordinal: True)
    expect("system", "warning", "watchdog")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetVirtualizationMode", lambda _: pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)
    expect("system", "warning", "virtual GPU")
    monkeypatch.setattr(platform, "release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    expect("system", "warning", "WSL")
    assert expect("clocks", "ok", "Windows administrator").commands[0].startswith("nvidia-smi")


@pytest.mark.parametrize(("mhz", "status", "locked"), [(1980, "ok", 1485), (1200, "ok", 1200), (345, "warning", 1485)])
def test_clocks(mhz, status, locked):
    gpu.configure(devices=[{"sm_clock_mhz": mhz}])
    expect("clocks", status, f"--lock-gpu-clocks={locked},{locked}")


def test_the_clock_to_lock_is_one_that_the_gpu_supports(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetSupportedGraphicsClocks", lambda handle, memory: [1980, 1492, 1477, 900])
    expect("clocks", "ok", "--lock-gpu-clocks=1477,1477")


@pytest.mark.parametrize(("later_mhz", "status"), [(1965, "ok"), (1700, "warning")])
def test_a_clock_that_moves_under_load(monkeypatch, later_mhz, status):
    clocks = iter([1980] * 8 + [later_mhz] * 8)
    monkeypatch.setattr(probes, "keep_busy", lambda context: gpu.configure(devices=[{"sm_clock_mhz": next(clocks)}]))
    expect("clocks", status)


def test_idle_clocks_are_left_before_any_is_read(monkeypatch):
    gpu.configure(devices=[{"sm_clock_mhz": 345, "throttle": 0x1}])
    monkeypatch.setattr(probes, "leave_idle_clocks", lambda context: gpu.configure(devices=[HEALTHY]))
    expect("clocks", "ok", "steady at 1980 MHz")


@pytest.mark.parametrize(
    ("mask", "status", "words"),
    [
        (0x1 | 0x2 | 0x400, "ok", "not throttled"),
        (0x4, "warning", "power cap"),
        (0x8000, "warning", "reason 0x8000"),
        (0x48, "failed", "hardware thermal"),
    ],
)
def test_throttling(mask, status, words):
    gpu.configure(devices=[{"throttle": mask}])
    expect("throttling", status, words)


def test_a_brake_in_one_reading_is_no_throttling(monkeypatch):
    masks = iter([0x8] + [0] * 20)
    monkeypatch.setattr(probes, "keep_busy", lambda context: gpu.configure(devices=[{"throttle": next(masks)}]))
    expect("throttling", "ok")


def test_nvml_calls_that_do_not_answer(refuse):
    expect("nvml", "ok", "9 of 9")
    refuse("PowerUsage")
    assert expect("nvml", "ok", "not power.").readings["answers"]["power_w"] is False
    refuse("ClockInfo", "CurrentClocksEventReasons", "CurrentClocksThrottleReasons", "ComputeMode")
    refuse("ComputeRunningProcesses", "UtilizationRates")
    expect("nvml", "warning", "throttle reasons")
    for name in ("processes", "compute mode", "throttling"):
        expect(name, "skipped")
    expect("clocks", "skipped", "--lock-gpu-clocks=1485,1485")


def test_no_nvml(monkeypatch):
    monkeypatch.setattr(nvml, "started", lambda: False)
    expect("nvml", "warning", "does not start")
    expect("clocks", "skipped")
    expect("system", "ok")


def test_the_probes_leave_nothing_running():
    for name in ("hold", "clocks"):
        check(name)
        assert gpu.pending() == 0
        assert current_context().stream.done
