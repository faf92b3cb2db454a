"""What a backend provides. Measuring sits behind this interface, which knows nothing of pytest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from pytest_gpuperf import clock
from pytest_gpuperf.records.benchmark import Launch, Method, Unheld
from pytest_gpuperf.records.device import Conditions, Device
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError
from pytest_gpuperf.records.footprint import Activity, Choices, Footprint
from pytest_gpuperf.records.statistics import RunSummary

__all__ = [
    "Activity",
    "Backend",
    "BackendUnavailableError",
    "Call",
    "Conditions",
    "Device",
    "Footprint",
    "Launch",
    "Method",
    "Timer",
    "TimerOptions",
]


@dataclass(eq=False)
class Call:
    """A callable with its arguments, its untimed setup and its latest result."""

    function: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    setup: Callable[[], Any] | None = None
    convert: Callable[[tuple[Any, ...]], tuple[Any, ...]] = tuple
    """Checks the arguments and gives them the form that the function needs, outside the timing."""
    result: Any = None

    def __post_init__(self) -> None:
        self._takes_setups_value = not self.args
        self._converted: tuple[Any, ...] = ()
        self._from_setup: str | None = None
        self._launched = False

    def reset(self) -> None:
        """Get ready for another launch: free the last result, whose memory it can then use, and run any setup."""
        self.result = None
        if self.setup:
            self.prepare()

    def prepare(self) -> None:
        """Run the setup, if there is one. Due before the first launch, and before each one if there is a setup."""
        if self.setup and self._takes_setups_value:
            self.args = self._converted = ()  # so that what the last setup made is freed before the next makes more
        fresh = self.setup() if self.setup else None
        match fresh:
            case None:
                pass
            case (tuple() | list() as args, dict() as kwargs) if isinstance(fresh, tuple):
                self.args, self.kwargs = tuple(args), self.kwargs | kwargs
            case tuple():
                self.args = fresh
            case _ if self._takes_setups_value:
                self.args = (fresh,)
            case _:
                raise GpuperfError(
                    f"setup returned a {type(fresh).__name__}, and the call has arguments of its own. "
                    "Return a tuple to replace them, or None to keep them."
                )
        self._from_setup = None if fresh is None else type(fresh).__name__
        try:
            self._converted = self.convert(self.args)
        except Exception as error:
            self._mention_setup(error)
            raise

    def __call__(self) -> None:
        try:
            self.result = self.function(*self._converted, **self.kwargs)
        except Exception as error:
            self._mention_setup(error)
            raise
        if not self._launched:  # only once, since this method is timed
            self._refuse_lazy_result()
            self._launched = True

    def _refuse_lazy_result(self) -> None:
        if isinstance(self.result, CoroutineType):
            self.result.close()  # or Python warns that it was never awaited
        if isinstance(self.result, GeneratorType | AsyncGeneratorType | CoroutineType):
            raise GpuperfError(
                "the call returns a generator or a coroutine, whose work would not be timed. "
                "Wrap it in a function that runs it: lambda: list(fn()), or lambda: asyncio.run(fn())"
            )

    def _mention_setup(self, error: Exception) -> None:
        """Say where the arguments came from. `setup=lambda: x.zero_()` returns `x` without meaning to."""
        if self._from_setup is None:
            return
        text = f"The call's arguments are the {self._from_setup} that setup returned. If that is not meant, return None"
        if type(error) in (TypeError, GpuperfError):  # in the first line, which is all that a report shows
            error.args = (f"{error}. {text}",)
        else:
            error.add_note(f"gpuperf: {text}")


@dataclass(frozen=True)
class TimerOptions:
    timer: str | None = None
    """None asks for the backend's default."""
    cache: str = "cold"
    sync: bool = False
    load: str = "rested"


class Timer(ABC):
    """Times the launches of one `Call`, which has already run once."""

    method: Method
    unheld: Unheld | None = None
    """When this changes, the launches timed so far are of another kind, and sampling starts again."""
    discarded: int = 0
    floor_ns: int | None = None
    """What it reads for the shortest possible work."""
    step_ns: int | None = None
    dithered: bool = False
    """Whether launches are known to start anywhere within `step_ns`."""
    clock_mhz: int | None = None

    @abstractmethod
    def sample(self, most: int) -> Sequence[float]:
        """The durations, in nanoseconds, of between 1 and `most` further launches, all finished."""

    def conditions(self) -> Conditions:
        """The device's state around the launches; asked for once, after the last."""
        return Conditions()

    def controls(self) -> Mapping[str, float]:
        """Nanoseconds that fixed work took, by name, just before the launches. They excuse a slower machine."""
        return {}

    def host_ns(self) -> Sequence[int]:
        """For each launch that `sample` has returned, how long the call took to return; empty if unknown."""
        return ()

    def verify(self, summary: RunSummary) -> bool:
        """Whether the call did any work on the device. Raises `GpuperfError` if the figures miss some of it."""
        return True


class Backend(ABC):
    """A kind of device to measure on. Its constructor raises `BackendUnavailableError` where it cannot run."""

    name: str
    xp: ModuleType = np
    torch_device: str = "cpu"
    launches = True
    """False if it only compiles."""
    replaces_gpu = False
    """It stands in for a GPU that is absent: kernels are only compiled, and limits on a GPU's time do not apply."""

    @abstractmethod
    def device(self) -> Device:
        """The device that a launch made now would run on."""

    @abstractmethod
    def run(self, call: Call) -> None:
        """Prepare the call, launch it once untimed, and wait until its output is ready."""

    @abstractmethod
    def timer(self, call: Call, options: TimerOptions) -> AbstractContextManager[Timer]:
        """A timer for the call. Raises `GpuperfError` for options that it cannot honour."""

    def kernel(self, kernel: Any, launch: Launch) -> Call | None:
        """A call, still without arguments, that launches a RawKernel; None where kernels cannot run."""
        return None

    def inspect(self, call: Call, kernel: tuple[Any, Launch] | None) -> Footprint:
        """The facts that do not depend on noise, after the timed launches. It may launch the call again."""
        return Footprint()

    def choices(self, call: Call) -> Choices:
        """What autotuners have picked for the call's kernels. It may launch the call again."""
        return ()

    def choosing(self, call: Call, wanted: Choices) -> AbstractContextManager[object]:
        """Within it, the call's kernels run with the wanted configurations, where they still offer them."""
        return nullcontext()

    def profile(self, call: Call, launches: int) -> None:
        """Launch it a few times for a profiler to watch."""
        for _ in range(launches):
            self.run(call)

    def trace(self, call: Call, launches: int, name: str) -> tuple[list[Activity], str | None]:
        """The timeline of a few launches on the clock of `time.time_ns`, and a sentence on what it lacks."""
        found = []
        for _ in range(launches):
            start_ns = clock.epoch_ns()
            self.run(call)
            found.append(Activity(kind="range", name="launch", start_ns=start_ns, end_ns=clock.epoch_ns()))
        return found, None

    def architecture(self) -> str | None:
        """What kernels are compiled for on this device, such as "sm_90"."""
        return None

    def to_host(self, array: Any) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def annotate(self, message: str) -> AbstractContextManager[object]:
        """A range in a profiler's timeline."""
        return nullcontext()

    def fault(self) -> str | None:
        """The error that has left the device unusable for the rest of this process, if any."""
        return None
