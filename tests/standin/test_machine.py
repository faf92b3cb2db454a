"""What a fresh process finds: devices, NVML, other processes and the NVTX listener."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import standin
from standin.build import toolkit

pytestmark = pytest.mark.skipif(standin.unsupported() is not None, reason=str(standin.unsupported()))
UUID = "01234567-00ab-cdef-0123-456789abcdef"
PRELUDE = """
import ctypes, os, subprocess, sys, uuid
from pynvml import *
cuda = ctypes.CDLL("libcuda.so.1")

def cuda_uuid(ordinal):
    raw = ctypes.create_string_buffer(16)
    return cuda.cuDeviceGetUuid_v2(raw, ordinal) or str(uuid.UUID(bytes=raw.raw))

def refusal(call, *arguments):
    try:
        call(*arguments)
    except NVMLError as error:
        return type(error).__name__.removeprefix("NVMLError_")
"""


def run(script, variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("visible", ["1", f"GPU-{UUID}", "GPU-0123", "1,7,0"])
def test_visible_devices_reorder_cuda_but_not_nvml(visible):
    script = f"""
        assert (cuda_uuid(0), cuda_uuid(1)) == ("{UUID}", 101)
        nvmlInit()
        assert nvmlDeviceGetCount() == 2
        assert nvmlDeviceGetIndex(nvmlDeviceGetHandleByUUID("GPU-{UUID}")) == 1
    """
    run(script, standin.environment(devices=[{}, {"uuid": UUID}]) | {"CUDA_VISIBLE_DEVICES": visible})


def test_no_device():
    assert run("print(cuda.cuInit(0))", standin.environment(devices=[])) == "100"


def test_a_mig_instance_has_the_memory_and_its_card_has_the_sensors():
    script = f"""
        nvmlInit()
        assert refusal(nvmlDeviceGetHandleByUUID, "GPU-" + cuda_uuid(0)) == "NotFound"
        instance = nvmlDeviceGetHandleByUUID("MIG-" + cuda_uuid(0))
        card = nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
        assert nvmlDeviceGetUUID(card) == "GPU-{UUID}"
        assert nvmlDeviceGetMemoryInfo(instance).total == 40 << 30
        assert refusal(nvmlDeviceGetMemoryInfo, card) == "NoPermission"
        assert refusal(nvmlDeviceGetPowerUsage, instance) == "InvalidArgument"
        assert refusal(nvmlDeviceGetPowerUsage, card) is None
        assert refusal(nvmlDeviceGetUtilizationRates, card) == "NotSupported"
    """
    run(script, standin.environment(devices=[{"uuid": UUID, "mig": "3g.40gb"}]))


def test_nvml_follows_the_settings():
    script = """
        from standin import gpu
        nvmlInit()
        card = nvmlDeviceGetHandleByPciBusId("00000000:18:00.0")
        assert gpu.nvml_threads() == set()
        gpu.configure(devices=[{"sm_clock_mhz": 1200, "throttle": 0x20}])
        assert nvmlDeviceGetClockInfo(card, NVML_CLOCK_SM) == 1200 < nvmlDeviceGetMaxClockInfo(card, NVML_CLOCK_SM)
        assert nvmlDeviceGetCurrentClocksEventReasons(card) == 0x20
        assert nvmlDeviceGetTemperatureV(card, NVML_TEMPERATURE_GPU) == 88
        assert gpu.nvml_threads() == {os.getpid()}
        assert refusal(nvmlDeviceGetComputeRunningProcesses, card) == "NotSupported"
        gpu.configure(nvml_missing={"nvmlDeviceGetPowerUsage": NVML_ERROR_FUNCTION_NOT_FOUND})
        assert refusal(nvmlDeviceGetPowerUsage, card) == "FunctionNotFound"
    """
    missing = ["nvmlDeviceGetComputeRunningProcesses"]
    run(script, standin.environment(devices=[{"temperature_c": 88}], nvml_missing=missing))


def test_an_old_driver_without_nvml():
    script = "print(refusal(nvmlInit), hasattr(cuda, 'cuFuncGetParamInfo'))"
    assert run(script, standin.environment(nvml=False, param_info=False)) == "DriverNotLoaded False"


def test_processes_are_listed_while_they_have_a_context():
    script = """
        nvmlInit()
        def pids(index):
            return {process.pid for process in nvmlDeviceGetComputeRunningProcesses(nvmlDeviceGetHandleByIndex(index))}

        assert cuda.cuInit(0) == 0
        assert (pids(0), len(pids(1))) == (set(), 2)
        code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cudaSetDevice(0), flush=True); input()"
        with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert int(child.stdout.readline()) == 0
            assert pids(0) == {child.pid}
            assert cuda.cudaSetDevice(0) == 46
            child.kill()
        assert cuda.cudaSetDevice(0) == 0
        assert pids(0) == {os.getpid()}
    """
    run(script, standin.environment(devices=[{"exclusive": True}, {"other_processes": 2}]))


def test_each_process_draws_its_own_factor_from_the_seed():
    script = """
        import cupy
        from standin import gpu
        kernel = cupy.RawKernel('extern "C" __global__ void work() {}', "work")
        kernel((1,), (1,), ())
        kernel((1,), (1,), ())
        cupy.cuda.Device().synchronize()
        (duration,) = {launch.end_ns - launch.start_ns for launch in gpu.launches()}
        print(duration)
    """
    machine, twin = (standin.environment(default_ns=100_000, process_noise=0.1, seed=3) for _ in range(2))
    first = run(script, machine)
    assert run(script, machine) != first
    assert run(script, twin) == first


def test_the_listener_logs_ranges_and_names(tmp_path):
    log = tmp_path / "nvtx é.jsonl"
    script = f"""
        import nvtx
        with nvtx.annotate('a "range"', domain="gpuperf", payload=7):
            interop = ctypes.CDLL({str(toolkit() / "lib" / "libnvtx3interop.so.1")!r})
            interop.nvtxNameCudaStreamA(ctypes.c_void_p(1 << 40), "流".encode())
            interop.nvtxNameCudaDeviceW(1, "é流🚀")
    """
    run(script, standin.environment(nvtx_log=log))
    expected = [
        {"event": "push", "domain": "gpuperf", "message": 'a "range"', "payload": 7},
        {"event": "name", "kind": "stream", "handle": 1 << 40, "name": "流"},
        {"event": "name", "kind": "device", "handle": 1, "name": "é流🚀"},
        {"event": "pop", "domain": "gpuperf"},
    ]
    for line, fields in zip(log.read_bytes().splitlines(), expected, strict=True):
        assert json.loads(line).items() >= fields.items()


def test_a_misspelt_setting_is_refused():
    with pytest.raises(TypeError, match="warm_us"):
        standin.environment(kernels={"work": {"warm_us": 1}})


@pytest.mark.parametrize("cupti", [False, True])
def test_cupti_python_is_found_only_when_asked_for(cupti):
    script = "from importlib.util import find_spec; print(find_spec('cupti') is not None)"
    assert run(script, standin.environment(cupti=cupti)) == str(cupti)


def test_a_child_can_use_cuda_only_if_it_was_forked_before_cuda_started():
    script = """
        def in_child():
            return os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(cuda.cuInit(0)), 0)[1])

        count = ctypes.byref(ctypes.c_int())
        print(cuda.cuDeviceGetCount(count), in_child(), cuda.cuInit(0), cuda.cuDeviceGetCount(count), in_child())
    """
    assert run(script, standin.environment()) == "3 0 0 0 3"
