"""The command as a whole. tests/doctor has each probe both ways, in one process."""

import json
import os

import pytest

from pytest_gpuperf.doctor import run as doctor_run

pytestmark = pytest.mark.slow

PATIENT = "--timeout=200s"
HEALTHY = {"kernels": {"gpuperf_chase": {"ns": 90_000, "warm_ns": 40_000}}, "event_floor_ns": 3000}
UUID = "GPU-12345678-0000-4000-8000-123456789abc"


@pytest.fixture
def doctor(gpuperf, project):
    """Runs the command in this process, and its checks in a child that has the project's machine."""

    def run(*args, env=None):
        wanted = project.environment(env)
        with pytest.MonkeyPatch.context() as patch:
            for name in os.environ.keys() - wanted.keys():
                patch.delenv(name)
            for name, value in wanted.items():
                patch.setenv(name, value)
            return gpuperf("doctor", PATIENT, *args)

    return run


def findings(done):
    return {finding["check"]: finding for finding in json.loads(done.output)["findings"]}


def having(status, done):
    return [name for name, finding in findings(done).items() if finding["status"] == status]


def with_module(project, name, source):
    return {"PYTHONPATH": str(project.write(f"shadow/{name}.py", source).parent)}


def test_a_warning_exits_0_and_the_clock_command_is_for_that_gpu_and_is_not_run(project, doctor):
    gpu = {"uuid": UUID, "max_sm_clock_mhz": 1410, "other_processes": 1}
    project.use_standin(**HEALTHY, devices=[{}, gpu])
    for name in ("nvidia-smi", "sudo"):
        project.write(f"bin/{name}", f"#!/bin/sh\n: > {project.path}/ran\n").chmod(0o755)
    done = doctor("--device=1", env={"PATH": f"{project.path / 'bin'}{os.pathsep}{os.environ['PATH']}"})
    assert done.status == 0
    assert "warning processes NVML shows 1 other process" in done.text
    assert f"nvidia-smi -i {UUID} --lock-gpu-clocks=1050,1050\n" in done.output
    assert all(f"ok {name} " in done.text for name in doctor_run.CHECKS.keys() - {"processes", "system"})
    assert "This machine is fit to gate on, with" in done.text
    assert not (project.path / "ran").exists()


def test_a_fault_in_one_probe_fails_and_hides_no_other(project, doctor):
    project.use_standin(kernels={"gpuperf_chase": {"fault": 700}})
    done = doctor("--json")
    assert (done.status, json.loads(done.output)["fit"]) == (1, False)
    assert list(findings(done)) == list(doctor_run.CHECKS)
    assert having("failed", done) == ["flush"]
    assert "illegal" in findings(done)["flush"]["text"].lower()
    assert findings(done)["flush"]["remedy"]
    assert findings(done)["clocks"]["readings"]["sm_clock_mhz"] == 1980


def test_a_probe_that_hangs_is_stopped(project, doctor, monkeypatch):
    project.use_standin(kernels={"gpuperf_chase": 10**12})
    monkeypatch.setattr(doctor_run, "PROBING_SHARE", 0.002)
    monkeypatch.setattr(doctor_run, "_STARTING", doctor_run.CHECKS.keys() - {"flush"})
    done = doctor("--json")
    assert having("failed", done) == ["flush"]
    assert "was stopped" in findings(done)["flush"]["text"]
    assert findings(done)["throttling"]["status"] == "ok"


def test_the_timeout_covers_all_the_checks(doctor):
    done = doctor("--json", "--timeout=1ms")
    assert done.status == 1
    assert having("ok", done) == []
    assert "--timeout" in findings(done)["cupy"]["remedy"]


def test_no_gpu_and_no_cupy_are_both_told(project):
    project.use_standin()
    crashed = with_module(project, "cupy", "raise ModuleNotFoundError(\"No module named 'cupy'\")")
    done = project.gpuperf("doctor", PATIENT, env=crashed | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.status == 1
    assert "CUDA sees no GPU. CUDA_VISIBLE_DEVICES is ''" in done.text
    assert "CuPy cannot be imported (No module named 'cupy')" in done.text
    assert "$ pip install 'pytest-gpuperf[cuda13]'" in done.text
    assert done.text.endswith("not fit to gate on. Failed: gpu, cupy.")
    assert "Traceback" not in done.output


def test_a_crash_in_cupy_leaves_the_checks_of_the_gpu(project, doctor):
    project.use_standin()
    done = doctor("--json", env=with_module(project, "cupy", "import os; os.kill(os.getpid(), 9)"))
    assert having("failed", done) == ["cupy"]
    assert "signal 9" in findings(done)["cupy"]["text"]
    assert having("ok", done) == ["driver", "gpu", "nvml", "processes", "mig", "compute mode"]


@pytest.mark.parametrize(("device", "message"), [(2, "CUDA sees 2 GPUs"), (-1, "numbered from 0")])
def test_a_device_that_does_not_exist_is_bad_usage(project, doctor, device, message):
    project.use_standin()
    done = doctor(f"--device={device}")
    assert done.status == 2
    assert message in done.text
