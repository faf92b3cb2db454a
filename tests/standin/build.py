"""Compiles the stand-in, once for each version of its sources."""

import fcntl
import functools
import hashlib
import importlib.util
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
SOURCES = PACKAGE / "src"
CACHE = PACKAGE.parents[1] / "build" / "standin"
# An API's signature is fixed, so many parameters go unused.
COMPILE = [
    "gcc",
    "-c",
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-O1",
    "-g",
    "-fPIC",
    "-Wall",
    "-Wextra",
    "-Wno-unused-parameter",
]
LINK = ["gcc", "-shared", f"-Wl,-soname,libcuda.so.1,-Bsymbolic,-z,defs,--version-script={SOURCES / 'exports.map'}"]


def toolkit():
    """The folder that the CUDA wheels install into, if the headers are there."""
    spec = importlib.util.find_spec("nvidia")
    for location in spec.submodule_search_locations if spec else []:
        root = Path(location, "cu13")
        if all((root / "include" / name).exists() for name in ("cuda.h", "crt", "cupti.h", "nvrtc.h", "nvtx3")):
            return root
    return None


@functools.cache
def build():
    """Return a folder with `driver/` and `old-driver/` for the loader's path, and `python/` for Python's."""
    digest = hashlib.sha256(bytes(PACKAGE))
    for path in [PACKAGE / "build.py", *sorted(SOURCES.iterdir())]:
        digest.update(path.read_bytes())
    folder = CACHE / digest.hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            staging = CACHE / "staging"
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            _populate(staging)
            staging.rename(folder)
    return folder


def _populate(folder):
    compiler = [*COMPILE, "-isystem", toolkit() / "include"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: _run([*compiler, source], folder), SOURCES.glob("*.c")))
    objects = sorted(folder.glob("*.o"))
    _link(folder / "driver", objects)
    _link(folder / "old-driver", [path for path in objects if path.stem not in ("param_info", "context_events")])
    for path in objects:
        path.unlink()
    (folder / "python").mkdir()
    (folder / "python" / "standin").symlink_to(PACKAGE)
    (folder / "python" / "sitecustomize.py").symlink_to(PACKAGE / "startup.py")


def _link(folder, objects):
    """One library answers to every name, so that CUDA, CUPTI and NVML see the same devices."""
    folder.mkdir()
    _run([*LINK, *objects, "-o", "libcuda.so.1", "-lm", "-ldl", "-pthread"], folder)
    for alias in ("libcuda.so", "libnvidia-ml.so.1"):
        (folder / alias).symlink_to("libcuda.so.1")


def _run(command, folder):
    subprocess.run(command, cwd=folder, check=True)
