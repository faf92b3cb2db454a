"""A call's footprint: its kernels and its memory, gathered in launches of its own after the timed ones."""

import gc
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from math import prod
from statistics import median_low
from typing import Any
from unittest.mock import patch

import cupy
import numpy as np
from msgspec.structs import replace

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.code import names, nvrtc, reader, sources
from pytest_gpuperf.kernels.code.cubin import DamagedError
from pytest_gpuperf.kernels.code.occupancy import occupancy
from pytest_gpuperf.kernels.cuda import cupti
from pytest_gpuperf.kernels.cuda.launch import compiled, other_devices, synchronize
from pytest_gpuperf.kernels.cuda.timeline import launch_unheld
from pytest_gpuperf.kernels.frameworks import steps, triton
from pytest_gpuperf.kernels.frameworks.cupy_pool import PoolWatch
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity, Code, Footprint, LaunchGroup, Resources, Step

RECORDED_LAUNCHES = 3  # the middle one then stands clear of a slow first launch under CUPTI
MOST_WORK = 8  # entries kept, so that a baseline stays small

LEAK_LAUNCHES = 3  # a cache that is still filling stops growing; a leak grows at every one of these


def architecture() -> str:
    return f"sm_{cupy.cuda.Device().compute_capability}"


def of_kernel(call: Call, source: Any, launch: Launch) -> Footprint:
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
    return Footprint(
        resources=resources,
        registers=registers,
        peak_bytes=0,
        allocations=0,
        kernels=1,
        copies=0,
        code=_own_code(call, source, launch.kernel),
        scalars=_scalars(call),
    )


def _own_code(call: Call, source: Any, name: str) -> dict[str, Code]:
    """Compiling it again gives the same code, with its source lines. What cannot be compiled here is left to CUPTI."""
    try:
        return nvrtc.machine_code(source, name, architecture())
    except GpuperfError:
        launches, modules = _recorded(call)
        symbols = [each.name for made in launches[-1:] for each in made if each.kind == "kernel"]
        return dict(zip([name], _launched_code(symbols, modules).values(), strict=False))


def of_callable(call: Call) -> Footprint:
    footprint, (logged, by_triton) = memory_use(call), _watched(call)
    work = _by_name(by_triton)
    launches, modules = _recorded(call)
    if launches:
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
    return replace(
        footprint,
        steps=logged,
        work=tuple(replace(each, name=names.readable(each.name)) for each in longest),
        code=_launched_code([each.name for each in longest], modules),
        scalars=_scalars(call),
    )


def _watched(call: Call) -> tuple[tuple[Step, ...] | None, list[LaunchGroup]]:
    """Return the steps of the second of two launches, and its Triton kernels. Setups and our own waits are left out."""
    function, logs, launched = call.function, list[steps.Log](), list[LaunchGroup]()

    def watched(*args: Any, **kwargs: Any) -> Any:
        nonlocal launched
        logs.append(log := steps.Log())
        with steps.watching_cupy(log), triton.watching(log) as launched, ExitStack() as stack:
            if frameworks.active_torch():
                from pytest_gpuperf.kernels.frameworks import torch_steps

                stack.enter_context(torch_steps.watching(log))
            return function(*args, **kwargs)

    try:
        with patch.object(call, "function", watched):
            launch_unheld(call, 2)
    except Exception:  # it has run unwatched, so it is the watching that it cannot bear
        return None, launched
    return logs[1].steps(logs[0]), launched


def _recorded(call: Call) -> tuple[list[list[Activity]], list[cupti.Module]]:
    """What each launch did, and the modules behind one more, whose times would be of no use."""
    if not cupti.installed():
        return [], []
    try:
        with cupti.recording() as recorder:
            windows = launch_unheld(call, RECORDED_LAUNCHES, recorder.now)
            launches = cupti.by_launch(windows, *recorder.drain())
            if not reader.available():
                return launches, []
            with recorder.modules() as modules:
                launch_unheld(call, 1)
            recorder.drain()
            return launches, modules
    except GpuperfError:  # unknown, which a limit on kernels then objects to
        return [], []


def _launched_code(symbols: Sequence[str], modules: Sequence[cupti.Module]) -> dict[str, Code]:
    """Kernels that share a name, as a Triton kernel's variants do, are numbered in the order of their launches."""
    reported = [module for module in modules if module.launched] or modules
    with ThreadPoolExecutor(reader.MOST_WORKERS) as pool:
        read = list(pool.map(partial(_read, symbols), reported))
    found = {}
    for symbol in sorted(symbols):
        variants = {code.digest: code for each in read if (code := each.get(symbol))}
        for number, code in enumerate(variants.values(), 1):
            found[names.readable(symbol) + (f" #{number}" if number > 1 else "")] = code
    return found


def _read(symbols: Sequence[str], module: cupti.Module) -> dict[str, Code]:
    try:
        return reader.read_all(module.cubin, symbols)
    except (DamagedError, struct.error):  # a module that is not a plain cubin leaves its kernels unknown
        return {}


def _scalars(call: Call) -> tuple[str, ...]:
    values = (*call.args, *(call.kwargs[name] for name in sorted(call.kwargs)))
    return tuple(str(value) for value in values if isinstance(value, int | float | np.number))


def _work(made: Activity) -> LaunchGroup:
    return LaunchGroup(
        name=made.name,
        count=1,
        grid=made.grid,
        block=made.block,
        registers=made.registers,
        shared_bytes=made.shared_bytes,
    )


def _by_name(launches: Iterable[LaunchGroup]) -> dict[str, LaunchGroup]:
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


def memory_use(call: Call) -> Footprint:
    """Measure the memory of one launch. The call must hold the result of an earlier one."""
    if not _is_visible(call):
        return Footprint()
    launch_unheld(call, 1)  # PyTorch frees cuBLAS's workspace with the timer's graph, and this makes it again
    torch, before = frameworks.active_torch(), _in_use()
    call.reset()
    synchronize(other_devices())
    if torch:
        torch.cuda.reset_peak_memory_stats()
        start = torch.cuda.memory_stats()
    with PoolWatch() as pool:
        call()
    synchronize(other_devices())
    peak, allocations = pool.peak, pool.allocations
    if torch:
        end = torch.cuda.memory_stats()
        peak += end["allocated_bytes.all.peak"] - start["allocated_bytes.all.current"]
        allocations += end["allocation.all.allocated"] - start["allocation.all.allocated"]
    return Footprint(peak_bytes=peak, allocations=allocations, leaked_bytes=_leak(call) if _in_use() > before else 0)


def _is_visible(call: Call) -> bool:
    """Say whether the call's memory comes from allocators that count it. Any other would read as none."""
    if torch := frameworks.active_torch():
        try:
            torch.cuda.reset_peak_memory_stats()
        except RuntimeError:  # a pluggable allocator, such as RMM's
            return False
    if frameworks.futures(call.result) or type(call.result).__module__.startswith("numba"):
        return False
    return isinstance(_current_pool(), cupy.cuda.MemoryPool)


def _current_pool() -> Any:
    return getattr(cupy.cuda.get_allocator(), "__self__", None)


def _leak(call: Call) -> int:
    """Arrays in a reference cycle are no leak, so the collector runs first. It is slow, and hence runs only here."""
    levels = []
    for _ in range(LEAK_LAUNCHES + 1):
        launch_unheld(call, 1)
        gc.collect()
        levels.append(_in_use())
    return max(0, min(after - before for before, after in pairwise(levels)))


def _in_use() -> int:
    torch = frameworks.active_torch()
    return int(_current_pool().used_bytes() + (torch.cuda.memory_allocated() if torch else 0))
