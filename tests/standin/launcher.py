"""The environment that puts a process, and its children, on the stand-in."""

import contextlib
import importlib.util
import os
import shutil
import sys
import time

from standin.settings import encode

DAY_S = 24 * 3600


def unsupported():
    """Why the stand-in cannot run here, or None if it can."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return "the stand-in GPU needs x86-64 Linux"
    if shutil.which("gcc") is None:
        return "the stand-in GPU needs gcc"
    from standin.build import toolkit

    if importlib.util.find_spec("cupy") is None or toolkit() is None:
        return "the stand-in GPU needs CuPy and the CUDA 13 headers: pip install -e '.[dev]'"
    return None


def environment(*, frameworks=False, code=True, **config):
    """Variables to add to a process's environment. Each call makes a new machine, with its own process list."""
    # Imported here because processes that only want `standin.gpu` should not pay for it.
    from standin.build import CACHE, build, toolkit

    encoded = encode(config)
    folder = build()
    driver = folder / ("driver" if config.get("param_info", True) else "old-driver")
    variables = {
        "STANDIN_CONFIG": encoded,
        "STANDIN_CUPTI": int(bool(config.get("cupti"))),
        "STANDIN_CODE": int(code),
        "STANDIN_PROCESSES": _new_process_list(CACHE / "processes"),
        "PYTHONPATH": _prepend(folder / "python", "PYTHONPATH"),
        "LD_LIBRARY_PATH": _prepend(driver, "LD_LIBRARY_PATH"),
        "CUDA_PATH": toolkit(),
        "CUPY_CACHE_DIR": CACHE / "cupy",
        # CuPy's CUB module has a CUDA runtime of its own, which is not redirected.
        "CUPY_ACCELERATORS": "",
    }
    if config.get("nvtx_log"):
        variables["NVTX_INJECTION64_PATH"] = driver / "libcuda.so.1"
    if frameworks:
        variables |= {
            # Torch links the CUDA runtime dynamically, so the stand-in only has to come first.
            "LD_PRELOAD": _prepend(driver / "libcuda.so.1", "LD_PRELOAD"),
            "TRITON_LIBCUDA_PATH": driver,
            "TRITON_CACHE_DIR": CACHE / "triton",
            "TORCHINDUCTOR_CACHE_DIR": CACHE / "inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": 1,
        }
    return {name: str(value) for name, value in variables.items()}


def _prepend(path, variable):
    return os.pathsep.join(filter(None, [str(path), os.environ.get(variable)]))


def _new_process_list(folder):
    folder.mkdir(exist_ok=True)
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - DAY_S:
                path.unlink()
    return folder / os.urandom(8).hex()
