"""A call's footprint, gathered in launches of its own after the timed ones."""

import ctypes
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import prod
from statistics import median_low
from typing import Any

import cupy
from msgspec.structs import replace

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import cupti, triton
from pytest_gpuperf.kernels.code import nvrtc, sources
from pytest_gpuperf.kernels.code.occupancy import occupancy
from pytest_gpuperf.kernels.launch import compiled
from pytest_gpuperf.kernels.memory import memory_use
from pytest_gpuperf.kernels.timeline import launch_unheld
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity, Footprint, Work
from pytest_gpuperf.records.resources import Resources

RECORDED_LAUNCHES = 3  # the middle one then stands clear of a slow first launch under CUPTI
MOST_WORK = 8  # entries kept, and the length of each name, so that a baseline stays small
_LONGEST_NAME = 72


def architecture() -> str:
    return f"sm_{cupy.cuda.Device().compute_capability}"


def of_kernel(source: Any, launch: Launch) -> Footprint:
    """From the driver, which knows the code that really ran."""
    kernel = compiled(source, launch.kernel)
    registers, shared, local = kernel.num_regs, kernel.shared_size_bytes, kernel.local_size_bytes
    share, limiter = occupancy(architecture(), registers, shared, launch.shared_mem, prod(launch.block)) or (None, None)
    spills: tuple[int | None, int | None] = (None, None) if local else (0, 0)
    if local:  # spills lie in local memory, and only the compiler's log tells them from arrays there
        with suppress(GpuperfError):
            logged = nvrtc.compile_kernel(source, launch, architecture()).resources
            spills = logged.spill_store_bytes, logged.spill_load_bytes
    resources = Resources(
        registers=registers,
        static_shared_bytes=shared,
        dynamic_shared_bytes=launch.shared_mem,
        local_bytes=local,
        spill_store_bytes=spills[0],
        spill_load_bytes=spills[1],
        max_threads=None,
        occupancy=share,
        limiter=limiter,
        source=sources.digest(kernel.code, tuple(kernel.options)) if kernel.code else None,
    )
    return Footprint(resources=resources, registers=registers, peak_bytes=0, allocations=0, kernels=1, copies=0)


def of_callable(call: Call) -> Footprint:
    footprint, work = memory_use(call), _by_name(triton.launches(lambda: launch_unheld(call, 1)))
    if launches := _recorded(call):
        kernels = [each for each in launches[-1] if each.kind == "kernel"]
        footprint = replace(
            footprint,
            registers=max((each.registers or 0 for each in kernels), default=None),
            kernels=len(kernels),
            copies=len(launches[-1]) - len(kernels),
        )
        work = {
            name: replace(work.get(name, each), count=each.count, duration_ns=_duration_ns(name, launches))
            for name, each in _by_name(map(_work, launches[-1])).items()
        }
    longest = sorted(work.values(), key=lambda each: (-(each.duration_ns or 0), each.name))[:MOST_WORK]
    return replace(footprint, work=tuple(replace(each, name=_readable(each.name)) for each in longest))


def _recorded(call: Call) -> list[list[Activity]] | None:
    if not cupti.installed():
        return None
    try:
        with cupti.recording() as recorder:
            windows = launch_unheld(call, RECORDED_LAUNCHES, recorder.now)
            return cupti.by_launch(windows, *recorder.drain())
    except GpuperfError:  # unknown, which a limit on kernels then objects to
        return None


def _work(made: Activity) -> Work:
    return Work(
        name=made.name,
        count=1,
        grid=made.grid,
        block=made.block,
        registers=made.registers,
        shared_bytes=made.shared_bytes,
    )


def _by_name(launches: Iterable[Work]) -> dict[str, Work]:
    """The launch with the most threads stands for its name: which one is the longest can be a matter of noise."""
    named = defaultdict(list)
    for each in launches:
        named[each.name].append(each)
    return {
        name: replace(max(made, key=lambda each: prod((*(each.grid or ()), *(each.block or ())))), count=len(made))
        for name, made in named.items()
    }


def _duration_ns(name: str, launches: Sequence[Sequence[Activity]]) -> int:
    return median_low(sum(each.end_ns - each.start_ns for each in made if each.name == name) for made in launches)


def _readable(name: str) -> str:
    """Demangled and cut short, yet still distinct."""
    text = _demangled(name).removeprefix("void ")
    if len(text) <= _LONGEST_NAME:
        return text
    return f"{text[: _LONGEST_NAME - 9]}...{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return name
    demangle.restype = ctypes.c_void_p
    if not (address := demangle(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text
