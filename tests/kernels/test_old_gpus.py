"""A driver for CUDA 13 may run a GPU for which NVRTC 13 cannot compile."""

import os
import subprocess
from pathlib import Path

import pytest

ADVICE = """
    import sys, pytest
    from pytest_gpuperf.backends import BackendUnavailableError
    from pytest_gpuperf.doctor import toolchain
    from pytest_gpuperf.kernels.cuda.backend import CudaBackend

    def test_the_backend():
        with pytest.raises(BackendUnavailableError, match="below 7.5; install the cuda12 extra"):
            CudaBackend(0)
        CudaBackend(1)

    def test_the_doctor(monkeypatch):
        assert "[cuda12]" in toolchain.check_versions(0).commands[-1]
        assert toolchain.check_versions(1).status == "ok"
        monkeypatch.setitem(sys.modules, "cupy", None)
        assert "[cuda12]" in toolchain.check_cupy(0).commands[-1]
        assert "[cuda13]" in toolchain.check_cupy(1).commands[-1]
"""


def test_volta_is_sent_to_cuda_12_and_turing_is_not(project):
    project.write("test_advice.py", ADVICE)
    project.use_standin(devices=[{"compute_capability": 70}, {"compute_capability": 75}])
    project.pytest().assert_outcomes(passed=2)


@pytest.mark.parametrize(("capability", "extra"), [("6.1", 12), ("7.0", 12), ("7.5", 13), ("12.0", 13)])
def test_make_chooses_the_extra(tmp_path, capability, extra):
    smi = tmp_path / "nvidia-smi"
    smi.write_text(f'#!/bin/sh\nif [ $# = 0 ]; then echo "CUDA Version: 13.0"; else echo {capability}; fi\n')
    smi.chmod(0o755)
    command = ["make", "--dry-run", "demo", f"VENV={tmp_path / 'venv'}"]
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    assert f".[cuda{extra},code]" in subprocess.check_output(
        command, cwd=Path(__file__).parents[2], env=path, text=True
    )
