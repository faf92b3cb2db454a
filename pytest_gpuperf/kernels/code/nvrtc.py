"""Compiles a RawKernel as CuPy would, for any architecture and with no driver, and reads off its resources."""

import dataclasses
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.code import occupancy, reader, sources
from pytest_gpuperf.kernels.code.cubin import Cubin
from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.footprint import Code, Resources

_INSTALL = "install pytest-gpuperf with its cuda12 or cuda13 extra: pip install 'pytest-gpuperf[cuda13]'"
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65_535, 65_535)

# What translate_cucomplex puts before the source.
_COMPLEX_HEADERS = ("complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h")
_DEBUG = {"-G", "--device-debug"}
_LINE_INFO = {"-lineinfo", "--generate-line-info"}
_LINKED = {"-dc", "--device-c", "-rdc=true", "--relocatable-device-code=true", "-dlto", "--dlink-time-opt"}

# As under CuPy, no header lies beside the source, so a quoted include does not search the working folder.
_FOLDER, _FILE = "/dev/null/", "source.cu"


@dataclass(frozen=True)
class Compiled:
    resources: Resources
    parameter_sizes: list[int] | None
    """In bytes; None where the cubin does not say."""


@dataclass(frozen=True)
class _Program:
    code: str
    options: tuple[str, ...]
    name_expressions: tuple[str, ...]
    digest: str


@dataclass(frozen=True)
class _Build:
    cubin: Cubin
    reports: dict[str, str]
    """What ptxas said about each kernel and the functions that it calls, by the kernel's symbol."""
    symbols: dict[str, str]
    """The symbol of each name expression."""


def nvrtc_version() -> str:
    return ".".join(map(str, _nvrtc().getVersion()))


def check_architecture(arch: str) -> str:
    """Spell an architecture as NVRTC does, and refuse one that it does not know."""
    nvrtc = _nvrtc()
    known = []
    for number in nvrtc.getSupportedArchs():
        known.append(Architecture(number))
        if number >= 90:
            known.append(Architecture(number, "a"))
        if number >= 100 and nvrtc.getVersion() >= (12, 9):
            known.append(Architecture(number, "f"))
    with suppress(GpuperfError):
        if (architecture := Architecture.parse(arch)) in known:
            return str(architecture)
    listed = ", ".join(map(str, known))
    raise GpuperfError(f"NVRTC {nvrtc_version()} has no architecture called {arch!r}; it knows {listed}")


def compile_kernel(source: Any, launch: Launch, arch: str) -> Compiled:
    """The resources of `launch.kernel`, from a `cupy.RawKernel` or `RawModule`. A launch that cannot run is refused."""
    arch = check_architecture(arch)
    program = _program(source, launch.kernel)
    build, symbol = _built(program, launch.kernel, arch)
    resources = _resources(build.reports.get(symbol, ""), program, launch, arch, build.cubin.max_threads(symbol))
    _check_launch(launch, resources, arch)
    return Compiled(resources, build.cubin.parameter_sizes(symbol))


def machine_code(source: Any, name: str, arch: str) -> dict[str, Code]:
    """By name; empty without the `code` extra. The source itself has no file, and goes by the kernel's name."""
    if not reader.available():
        return {}
    arch, program = check_architecture(arch), _program(source, name)
    build, symbol = _built(program, name, arch)
    cubin = build.cubin
    if _DEBUG.isdisjoint(program.options) and _LINE_INFO.isdisjoint(program.options):
        located = _built(dataclasses.replace(program, options=(*program.options, "-lineinfo")), name, arch)[0].cubin
        if located.outline(symbol) == cubin.outline(symbol):  # line information may change the code
            cubin = located
    code = reader.read_all(cubin.image, [symbol])[symbol]
    own = f"{re.sub(r'<.*', '', name).rpartition('::')[2]}.cu"
    for files in code.source_lines.values():
        if _FILE in files:
            files[own] = files.pop(_FILE)
    return {name: code}


def _built(program: _Program, name: str, arch: str) -> tuple[_Build, str]:
    """The build, and the kernel's symbol in it."""
    try:
        build = _build(program, arch)
    except _CompileError as error:
        raise GpuperfError(f"{name} does not compile for {arch}:\n{error}") from None
    symbol = build.symbols.get(name, name)
    if symbol not in build.cubin.functions:
        raise _no_such_kernel(name, build)
    return build, symbol


def _nvrtc() -> Any:
    try:
        from cupy.cuda import nvrtc
    except ImportError:
        raise BackendUnavailableError(f"compiling kernels needs CuPy and NVRTC; {_INSTALL}") from None
    try:
        nvrtc.getVersion()
    except RuntimeError:
        raise BackendUnavailableError(f"CuPy cannot load NVRTC; {_INSTALL}") from None
    return nvrtc


def _program(source: Any, name: str) -> _Program:
    refusal = f"the resources of {name} cannot be worked out without a GPU"
    if source.code is None:
        raise GpuperfError(f"{refusal}: its module is loaded from {source.file_path}. Give RawModule its code=")
    if source.backend != "nvrtc":
        raise GpuperfError(f"{refusal}: it has backend={source.backend!r}, and only 'nvrtc' is supported")
    if _LINKED.intersection(source.options):
        raise GpuperfError(f"{refusal}: it is relocatable device code, whose figures are settled when it is linked")
    name_expressions, jitify, translate_cucomplex = _private_settings(source)
    if jitify:
        raise GpuperfError(f"{refusal}: it has jitify=True, which CuPy has deprecated. Include CCCL's headers instead")
    code, options = source.code, tuple(source.options)
    if translate_cucomplex:
        code = re.sub(r"(?m)^([ \t]*#\s*include\s*<)\s*cuComplex\.h\s*>", r"\1cupy/cuComplex_bridge.h>", code)
        code = "".join(f"#include <cupy/{header}>\n" for header in _COMPLEX_HEADERS) + "#line 1\n" + code
    if os.environ.get("CUPY_CUDA_COMPILE_WITH_DEBUG") == "1":
        options += ("--device-debug", "--generate-line-info")
    return _Program(code, options, name_expressions or (), sources.digest(code, options))


def _private_settings(source: Any) -> tuple[tuple[str, ...] | None, bool, bool]:
    """The name expressions, `jitify` and `translate_cucomplex`, which CuPy shows only to pickle."""
    import cupy

    with suppress(AttributeError, LookupError, TypeError):
        if isinstance(source, cupy.RawKernel):
            state = source.__getstate__()
            return state["name_expressions"], state["jitify"], state["translate_cucomplex"]
        match source.__reduce__():  # Cython lists the fields in alphabetical order
            case (_, _, (str(), str(), bool(), None, bool(jitify), _, _, tuple(), bool(translate_cucomplex), *_)):
                return source.name_expressions, jitify, translate_cucomplex
    raise _unknown_cupy()


def _unknown_cupy() -> GpuperfError:
    """Warn, and make the error. A guess at CuPy's options could describe other code than the code that runs."""
    frameworks.warn_of_change("CuPy", "a RawKernel's spills and source lines are unknown, and its code needs CUPTI")
    return GpuperfError("cannot tell how this version of CuPy would compile the kernel; install CuPy 14.2")


class _CompileError(Exception):
    """NVRTC's log."""


@lru_cache(maxsize=256)
def _build(program: _Program, arch: str) -> _Build:
    nvrtc = _nvrtc()
    options = _options(program, arch)
    handle = nvrtc.createProgram(program.code, _FOLDER + _FILE, (), ())
    try:
        for expression in program.name_expressions:
            nvrtc.addNameExpression(handle, expression)
        nvrtc.compileProgram(handle, options)
        _, *parts = re.split(r"Compiling entry function '([^']+)'", nvrtc.getProgramLog(handle))
        return _Build(
            cubin=Cubin(nvrtc.getCUBIN(handle) + b"\0"),  # CuPy takes the last byte for a terminator, and drops it
            reports=dict(zip(parts[::2], parts[1::2], strict=True)),
            symbols={name: nvrtc.getLoweredName(handle, name) for name in program.name_expressions},
        )
    except RuntimeError as error:  # NVRTC's errors, and CuPy's when an option leaves it no cubin
        log = re.sub(r"(?m)^ptxas (info|\s+\.).*\n", "", nvrtc.getProgramLog(handle).replace("\0", ""))
        raise _CompileError(log.replace(_FOLDER, "").strip() or str(error)) from None
    finally:
        nvrtc.destroyProgram(handle)


def _options(program: _Program, arch: str) -> tuple[str, ...]:
    try:
        from cupy._core import core

        options = core.assemble_cupy_compiler_options(program.options)  # the C++ standard and the include paths
        if hasattr(core, "add_cupy_include_dirs"):  # from CuPy 14.3, the paths are a step of their own
            options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
    except (ImportError, AttributeError, TypeError):
        raise _unknown_cupy() from None
    except RuntimeError:
        raise BackendUnavailableError(f"CuPy cannot find the CUDA headers; {_INSTALL}") from None
    as_cupy = (*options, "-ftz=true", f"-arch={arch}", "--device-as-default-execution-space")
    # A hit in NVRTC's own cache would skip ptxas, and with it the report.
    return (*as_cupy, "--ptxas-options=-v", *(["--no-cache"] if _nvrtc().getVersion() >= (12, 9) else []))


def _no_such_kernel(name: str, build: _Build) -> GpuperfError:
    expressions = {symbol: expression for expression, symbol in build.symbols.items()}
    others = ", ".join(sorted(expressions.get(symbol, symbol) for symbol in build.reports))
    return GpuperfError(
        f"the source has no kernel called {name}{f' (it has {others})' if others else ''}. "
        'Declare it extern "C", or list it in the name_expressions of a RawModule'
    )


def _resources(report: str, program: _Program, launch: Launch, arch: str, max_threads: int | None) -> Resources:
    used = re.search(r"Used (\d+) registers.*", report)
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report)
    if not used or not frames:
        raise GpuperfError(f"NVRTC {nvrtc_version()} compiled {launch.kernel}, but did not report its resources")
    sizes = {label: int(size) for size, label in re.findall(r"(\d+) bytes ([a-z ]*[a-z])", used[0])}
    registers, shared_bytes = int(used[1]), sizes.get("smem", 0)  # ptxas leaves out the sizes that are zero
    resident = occupancy.occupancy(arch, registers, shared_bytes, launch.shared_mem, prod(launch.block))
    share, limiter = resident or (None, None)
    # Functions that were not inlined follow their kernel. In a debug build they stand apart, and belong to none.
    attributable = _DEBUG.isdisjoint(program.options)
    return Resources(
        registers=registers,
        static_shared_bytes=shared_bytes,
        dynamic_shared_bytes=launch.shared_mem,
        local_bytes=sizes.get("cumulative stack size", int(frames[0][0])),
        spill_store_bytes=sum(int(stores) for _, stores, _ in frames) if attributable else None,
        spill_load_bytes=sum(int(loads) for _, _, loads in frames) if attributable else None,
        max_threads=max_threads,
        occupancy=share,
        limiter=limiter,
        source=program.digest,
    )


def _check_launch(launch: Launch, resources: Resources, arch: str) -> None:
    refusal = f"{launch.kernel} cannot launch on {arch}"
    for name, sizes, most in (("block", launch.block, _MAX_BLOCK), ("grid", launch.grid, _MAX_GRID)):
        if any(size > limit for size, limit in zip(sizes, most, strict=False)):
            raise GpuperfError(f"{refusal}: a {name} of {sizes} is beyond CUDA's limit of {most}")
    by_registers = occupancy.warps_by_registers(resources.registers) * occupancy.WARP_THREADS
    for allowed, cause in (
        (resources.max_threads, "its __launch_bounds__ allow"),
        (occupancy.MAX_BLOCK_THREADS, "CUDA allows"),
        (by_registers, f"its {resources.registers} registers a thread leave room for"),
    ):
        if allowed is not None and (threads := prod(launch.block)) > allowed:
            raise GpuperfError(f"{refusal}: a block of {launch.block} has {threads} threads, but {cause} {allowed}")
    limits = occupancy.multiprocessor(arch)
    if limits and resources.static_shared_bytes + launch.shared_mem > limits.block_shared_bytes:
        raise GpuperfError(
            f"{refusal}: shared_mem={launch.shared_mem} and its {resources.static_shared_bytes} static bytes "
            f"are more than the {limits.block_shared_bytes} bytes of shared memory that a block can have"
        )
