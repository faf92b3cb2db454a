"""Logs what a call does: its launches, copies, waits and compilations. It is the same log with a GPU and without."""

import cProfile
import inspect
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePath
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

from pytest_gpuperf.records.footprint import Step, StepKind

_LIBRARIES = {"torch", "triton", "numpy", "cupy", "cupyx", "cupy_backends", "pytest_gpuperf", "pytest", "_pytest"}
_LIBRARIES |= {"pluggy", *sys.stdlib_module_names}
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+)_at_(\d+)")

Form = frozenset[tuple[str, str]]
"""What one compilation of a function is specialised for, by argument."""


def is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def users_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame and is_library(frame):
        frame = frame.f_back
    return frame


def place(code: CodeType, line: int) -> str:
    return f"{PurePath(code.co_filename).name}:{line}"


def _here() -> str | None:
    return place(frame.f_code, frame.f_lineno) if (frame := users_frame()) else None


def touched_bytes(tensor: Any) -> int:
    """Return the size of a PyTorch tensor, in which an expanded dimension counts once."""
    if not hasattr(tensor, "stride"):
        return 0
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride or not size)
    return int(math.prod(sizes) * tensor.element_size())


class Log:
    """Of one call."""

    def __init__(self) -> None:
        self.has_views = False
        """Whether it made a view. That is no step, but it shows that a call with none was really watched."""
        self._totals: dict[tuple[StepKind, str, str | None], list[int]] = defaultdict(lambda: [0, 0, 0])
        self._forms: dict[tuple[StepKind, str], dict[tuple[object, Form], str | None]] = defaultdict(dict)

    def add(self, kind: StepKind, name: str, read_bytes: int = 0, written_bytes: int = 0, at: str = "") -> None:
        totals = self._totals[kind, name, at or _here()]
        totals[:] = totals[0] + 1, totals[1] + read_bytes, totals[2] + written_bytes

    def use(self, kind: StepKind, name: str, compiled: object, form: Mapping[str, str], at: str = "") -> None:
        """Note that compiled code ran. Counting these, and not the compiler's runs, leaves every cache out of it."""
        self._forms[kind, name].setdefault((compiled, frozenset(form.items())), at or _here())

    def steps(self, earlier: "Log") -> tuple[Step, ...]:
        """Return the log as it is stored. What the `earlier` call did not use had to be compiled for this one."""
        found = [
            Step(kind=kind, name=name, place=at, count=count, read_bytes=read, written_bytes=written)
            for (kind, name, at), (count, read, written) in self._totals.items()
        ]
        for (kind, name), used in self._forms.items():
            forms, at = [form for _, form in used], next(iter(used.values()))
            varying = tuple(sorted({each for each, _ in frozenset.union(*forms) - frozenset.intersection(*forms)}))
            found.append(Step(kind=kind, name=name, place=at, count=len(used), varying=varying))
            if earlier._forms and (fresh := used.keys() - earlier._forms.get((kind, name), {}).keys()):
                found.append(Step(kind="recompilation", name=name, place=at, count=len(fresh)))
        return tuple(found)


def watching_method(owner: object, name: str, note: Callable[..., None]) -> Any:
    """Return a context in which `note` is given the arguments of each call of a method or function, before it runs."""
    original = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return original(*args, **kwargs)

    return patch.object(owner, name, watched)


@contextmanager
def watching_cupy(log: Log) -> Iterator[None]:
    """Log CuPy's copies and waits. Its kernels are launched from C, where only CUPTI or a dry run can see them."""

    def read(array: Any, *args: Any, blocking: bool = True, **kwargs: Any) -> None:
        log.add("copy to the host", ".get()", read_bytes=array.nbytes)
        if blocking:
            log.add("wait", ".get()")

    def make(source: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(source, sys.modules["numpy"].ndarray):
            log.add("copy from the host", "cupy.array()", written_bytes=source.nbytes)

    def write(array: Any, *args: Any, **kwargs: Any) -> None:
        log.add("copy from the host", ".set()", written_bytes=array.nbytes)

    def wait(*args: Any) -> None:
        if sys._getframe(2).f_code.co_name != "watched":  # or else it is a part of `.get()`, which has been logged
            log.add("wait", "synchronize()")

    with ExitStack() as stack:
        if hasattr(cupy := sys.modules.get("cupy"), "ndarray"):
            assert cupy
            stack.enter_context(watching_method(cupy.ndarray, "get", read))
            stack.enter_context(watching_method(cupy.ndarray, "set", write))
            stack.enter_context(watching_method(cupy._core, "array", make))
            stack.enter_context(watching_method(cupy.cuda.Stream, "synchronize", wait))
            stack.enter_context(watching_method(cupy.cuda.Event, "synchronize", wait))
            stack.enter_context(watching_method(cupy.cuda.runtime, "deviceSynchronize", wait))
        yield


@contextmanager
def watching_graphs(log: Log) -> Iterator[None]:
    """Log the functions that `torch.compile` has rewritten, as they run. It resumes after a graph break in one."""
    if not (dynamo := sys.modules.get("torch._dynamo.utils")):
        yield
        return
    profile = cProfile.Profile(subcalls=False, builtins=False)
    with suppress(ValueError):  # another profiler is at work
        profile.enable()
    try:
        yield
    finally:
        profile.disable()
        for code in (entry.code for entry in profile.getstats() if isinstance(entry.code, CodeType)):
            if resumed := _RESUMED.fullmatch(code.co_name):
                log.add("graph break", resumed[1], at=place(code, int(resumed[2])))
            elif code in dynamo.orig_code_map:
                log.use("graph", code.co_name, id(code), {}, at=place(code, code.co_firstlineno))
