"""What Triton knows about a call's kernels. It is watched in launches that are not timed, and is never imported."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.frameworks.steps import Log, touched_bytes, watching_method
from pytest_gpuperf.kernels.frameworks.triton_writes import read_and_written
from pytest_gpuperf.records.footprint import Choice, Choices, LaunchGroup

_DIGEST_LENGTH = 8
_NO_LAUNCHES = "its kernels' spills, warps and stages are not recorded"
_NO_CHOICES = "its autotuner's choices are neither recorded nor repeated in a confirmation"

MakeCall = Callable[[], object]
"""Makes the user's call once, and waits for it."""


@contextmanager
def _losing(loss: str) -> Iterator[None]:
    """Guard our use of Triton's private names. The user's own call stays outside, so that its errors are raised."""
    try:
        yield
    except (AttributeError, LookupError, TypeError):
        frameworks.warn_of_change("Triton", loss)


@contextmanager
def watching(log: Log) -> Iterator[list[LaunchGroup]]:
    """Log each launch, and list it. Triton's own launch hook is told neither the grid nor the compiled kernel."""
    found: list[LaunchGroup] = []
    tuned: set[str] = set()

    def launch(kernel: Any, grid: Any, stream: object, *args: Any) -> None:
        with _losing(_NO_LAUNCHES):
            kernel._init_handles()  # registers and spills are known once it is loaded
            found.append(work_of(kernel, grid))
            read, written = (sum(map(touched_bytes, side)) for side in read_and_written(kernel, args))
            log.add("launch", kernel.name, read, written)
            log.use("compilation", kernel.name, getattr(kernel.src, "fn", None), _form(kernel.src, tuned))

    def tune(tuner: Any, *args: Any, **kwargs: Any) -> None:
        """Which configuration wins is a matter of noise, so what follows from it makes no other form."""
        with _losing(_NO_CHOICES):
            tuned.update(*(config.kwargs for config in tuner.configs), getattr(tuner.fn, "values", ()))

    with ExitStack() as stack:
        if sys.modules.get("triton"):
            with _losing(_NO_LAUNCHES):
                kernels = sys.modules["triton.compiler.compiler"].CompiledKernel
                stack.enter_context(watching_method(kernels, "launch_metadata", launch))
            with _losing(_NO_CHOICES):
                stack.enter_context(watching_method(sys.modules["triton.runtime.autotuner"].Autotuner, "run", tune))
        yield found


def _form(source: Any, ignored: set[str]) -> dict[str, str]:
    """Return what a kernel was specialised for: each argument's type, any constant value, and its alignment."""
    form = {}
    for index, parameter in enumerate(getattr(getattr(source, "fn", None), "params", ())):
        facts = [
            value for table in (source.constants, source.attrs) for path, value in table.items() if path[0] == index
        ]
        if parameter.name not in ignored:
            name = f"{parameter.name} constexpr" if parameter.is_constexpr else parameter.name
            form[name] = repr((source.signature.get(parameter.name), facts))
    return form


def work_of(kernel: Any, grid: Any) -> LaunchGroup:
    metadata = kernel.metadata
    return LaunchGroup(
        name=kernel.name,
        count=1,
        grid=(*map(int, grid), 1, 1)[:3],
        block=(metadata.num_warps * metadata.target.warp_size, 1, 1),
        registers=kernel.n_regs,
        shared_bytes=metadata.shared,
        spills=kernel.n_spills,
        num_warps=metadata.num_warps,
        num_stages=metadata.num_stages,
    )


@dataclass(frozen=True)
class _Decision:
    """An entry in an autotuner's cache, and the configurations that it could hold."""

    tuner: Any
    key: object
    configs: dict[str, Any]
    choice: Choice


class _Lookups(dict[object, Any]):
    """An autotuner's cache that notes the key in use, which the autotuner computes and does not keep."""

    key: object = None

    def __getitem__(self, key: object) -> Any:
        self.key = key
        return super().__getitem__(key)


def choices(launch: MakeCall) -> Choices:
    return tuple(decision.choice for decision in _decisions(launch))


@contextmanager
def choosing(launch: MakeCall, wanted: Choices) -> Iterator[None]:
    """Within it, each kernel runs as wanted, unless its source or its configurations are others by now."""
    launch()  # it may be the call that imports Triton
    with ExitStack() as stack:
        for decision, choice in zip(_decisions(launch), wanted, strict=False):
            own, cache = decision.choice, decision.tuner.cache
            same = (own.kernel, own.offered, own.source) == (choice.kernel, choice.offered, choice.source)
            if same and choice.config in decision.configs:
                stack.callback(cache.__setitem__, decision.key, cache[decision.key])
                cache[decision.key] = decision.configs[choice.config]
        yield


def _decisions(launch: MakeCall) -> list[_Decision]:
    found: dict[tuple[int, object], _Decision] = {}
    original: Any = None

    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(getattr(tuner, "cache", None), dict):
            frameworks.warn_of_change("Triton", _NO_CHOICES)
            return original(tuner, *args, **kwargs)
        cache, lookups = tuner.cache, _Lookups(tuner.cache)
        tuner.cache = lookups
        try:
            result = original(tuner, *args, **kwargs)
        finally:
            tuner.cache = cache
            cache.update(lookups)
        with _losing(_NO_CHOICES):
            if len(tuner.configs) > 1 and (id(tuner), lookups.key) not in found:  # one configuration is no choice
                found[id(tuner), lookups.key] = _decision(tuner, lookups.key, args, kwargs)
        return result

    with _losing(_NO_CHOICES):
        tuners = sys.modules["triton.runtime.autotuner"].Autotuner if sys.modules.get("triton") else None
        original = tuners and tuners.run
    if original:
        with patch.object(tuners, "run", run):
            launch()
    return list(found.values())


def _decision(tuner: Any, key: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Decision:
    with patch.object(tuner, "nargs", dict(zip(tuner.arg_names, args, strict=False))):
        configs = {config_text(config): config for config in tuner.prune_configs(kwargs)}
    function = tuner.fn
    while not hasattr(function, "src") and hasattr(function, "fn"):  # through `heuristics` and other wrappers
        function = function.fn
    choice = Choice(
        kernel=tuner.base_fn.__name__,
        config=config_text(tuner.cache[key]),
        offered=_digest(repr((sorted(configs), list(tuner.keys)))),
        source=_digest(getattr(function, "src", "")),
    )
    return _Decision(tuner, key, configs, choice)


def config_text(config: Any) -> str:
    """The same in every process, so a function among the values goes by its name and not by its address."""
    values = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return " ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in values.items())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
