"""Whether the driver, a GPU, CuPy and NVRTC are there and agree. Any of them may be missing, so none is assumed."""

import ctypes
import os
from importlib import metadata

from pytest_gpuperf.doctor.run import Finding, Status
from pytest_gpuperf.kernels.cuda.driver import TOO_OLD_FOR_CUDA_13, needs_cuda_12
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted

Version = tuple[int, int]

OLDEST_CUDA = 12  # CuPy 14 has no wheel for anything older
_NO_DEVICE = 100
_LIBRARY = "libcuda.so.1"
_INIT_REMEDIES = {
    34: "The library found is the toolkit's stub. Take its stubs folder out of LD_LIBRARY_PATH.",
    802: "On a machine with NVSwitch, start the nvidia-fabricmanager service.",
    803: "The driver's library and its kernel module differ. Reboot, or remove a stale cuda-compat package.",
    804: "This GPU does not support forward compatibility. Remove the cuda-compat package, or update the driver.",
}


def check_driver() -> Finding:
    version = _driver_version()
    if version is None:
        return Finding(
            "driver",
            Status.FAILED,
            f"There is no NVIDIA driver: {_LIBRARY} cannot be loaded.",
            "Install NVIDIA's driver, or start the container with --gpus all. Under WSL, install it in Windows. "
            "With no GPU, --gpuperf-backend=auto times callables on the host.",
        )
    return Finding(
        "driver", Status.OK, f"The driver supports CUDA {_dotted(version)}.", readings={"cuda": _dotted(version)}
    )


def check_gpu(ordinal: int) -> Finding:
    """Raises `GpuperfError` if there are GPUs and `ordinal` is not one of them."""
    library, count, device = ctypes.CDLL(_LIBRARY), ctypes.c_int(), ctypes.c_int()
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        remedy = _INIT_REMEDIES.get(status, "See whether nvidia-smi works, and look for Xid errors in dmesg.")
        return Finding("gpu", Status.FAILED, f"The driver does not start (CUDA error {status}).", remedy)
    if count.value == 0:
        remedy = "Try nvidia-smi -L. A GPU in MIG mode needs an instance, and a container needs --gpus all."
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            remedy = f"CUDA_VISIBLE_DEVICES is {visible!r}: unset it, or name a GPU that nvidia-smi -L lists."
        return Finding("gpu", Status.FAILED, "CUDA sees no GPU.", remedy)
    if ordinal >= count.value:
        raise GpuperfError(f"there is no device {ordinal}: CUDA sees {counted(count.value, 'GPU')}, numbered from 0")
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGet(ctypes.byref(device), ordinal)
    library.cuDeviceGetName(name, len(name), device)
    model = name.value.decode(errors="replace")
    text = f"Device {ordinal} of {count.value} is {model}."
    return Finding("gpu", Status.OK, text, readings={"model": model, "count": count.value})


def check_cupy(ordinal: int) -> Finding:
    driver = _driver_version()
    install = _install(12 if driver and (driver[0] == 12 or needs_cuda_12(ordinal)) else 13)
    try:
        import cupy
    except ImportError as error:
        cause = next(iter(str(error).strip(" =\n").splitlines()), "")
        return Finding("cupy", Status.FAILED, f"CuPy cannot be imported ({cause}).", "Install it.", (install,))
    text = f"CuPy {cupy.__version__} is built for CUDA {_dotted(_cupy_version())}."
    wheels = sorted(set(metadata.packages_distributions().get("cupy", ())))
    if len(wheels) > 1:
        text += f" {' and '.join(wheels)} are installed over each other."
        commands = (f"pip uninstall {' '.join(wheels)}", install)
        return Finding("cupy", Status.WARNING, text, "Keep only one.", commands, {"version": cupy.__version__})
    return Finding("cupy", Status.OK, text, readings={"version": cupy.__version__})


def check_nvrtc() -> Finding:
    try:
        version = _dotted(_nvrtc_version())
    except (RuntimeError, OSError, ImportError):
        text = "CuPy cannot load NVRTC, so no kernel can be compiled."
        return Finding("nvrtc", Status.FAILED, text, "Install it.", (_install(_cupy_version()[0]),))
    return Finding("nvrtc", Status.OK, f"NVRTC {version} loads.", readings={"version": version})


def check_versions(ordinal: int) -> Finding:
    driver = _driver_version()
    assert driver
    ptx = os.environ.get("CUPY_COMPILE_WITH_PTX", "0") not in ("", "0")
    return agreement(driver, _cupy_version(), _nvrtc_version(), ptx, needs_cuda_12(ordinal))


def agreement(driver: Version, cupy: Version, nvrtc: Version, ptx: bool, old_gpu: bool = False) -> Finding:
    """A driver runs machine code from any toolkit of its own major version or an older one, but no newer PTX."""
    readings: dict[str, object] = {"driver": _dotted(driver), "cupy": _dotted(cupy), "nvrtc": _dotted(nvrtc)}
    text = "The driver is for CUDA {driver}, CuPy for {cupy}, and NVRTC is {nvrtc}".format_map(readings)

    def failed(why: str, remedy: str, *commands: str) -> Finding:
        return Finding("versions", Status.FAILED, f"{text}: {why}.", remedy, commands, readings)

    if driver[0] < OLDEST_CUDA:
        return failed("the driver is too old", f"Update it to one for CUDA {OLDEST_CUDA} or later.")
    remove = f"pip uninstall cupy-cuda{cupy[0]}x"
    if old_gpu and cupy[0] > 12:
        return failed(TOO_OLD_FOR_CUDA_13, "Change CuPy to the one for CUDA 12.", remove, _install(12))
    if driver[0] < cupy[0]:
        return failed("the driver is too old for this CuPy", "Update it, or change CuPy.", remove, _install(driver[0]))
    if nvrtc[0] != cupy[0]:
        return failed("NVRTC is from another major version", "Install the one that matches CuPy.", _install(cupy[0]))
    if nvrtc > driver and ptx:
        return failed("the driver cannot load PTX from a newer NVRTC", "Unset CUPY_COMPILE_WITH_PTX.")
    how = ", by minor version compatibility" if max(nvrtc, cupy) > driver else ""
    return Finding("versions", Status.OK, f"{text}: they agree{how}.", readings=readings)


def _driver_version() -> Version | None:
    number = ctypes.c_int()
    try:
        ctypes.CDLL(_LIBRARY).cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return _split(number.value)


def _cupy_version() -> Version:
    import cupy

    return _split(cupy.cuda.driver.get_build_version())


def _nvrtc_version() -> Version:
    import cupy

    major, minor = cupy.cuda.nvrtc.getVersion()
    return major, minor


def _install(major: int) -> str:
    return f"pip install 'pytest-gpuperf[{'cuda12' if major == 12 else 'cuda13'}]'"


def _split(number: int) -> Version:
    return number // 1000, number % 1000 // 10


def _dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
