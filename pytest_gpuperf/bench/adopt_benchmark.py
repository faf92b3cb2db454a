"""`--gpuperf-adopt=benchmark`: pytest-benchmark's fixture, and RAPIDS' `gpubenchmark`, on top of `gpu_bench`."""

import sys
from collections.abc import Generator
from typing import Any

import numpy as np
import pytest

from pytest_gpuperf.bench import flags, ids, rivals
from pytest_gpuperf.records.errors import GpuperfError

_FIXTURES = frozenset({"benchmark", "gpubenchmark"})
_FIGURES: dict[str, Any] = {"stddev": np.std, "total": np.sum, "rounds": len, "data": list, "iterations": lambda _: 1}
_FIGURES |= {"min": np.min, "max": np.max, "mean": np.mean, "median": np.median, "ops": lambda times: 1 / times.mean()}
_ADVICE = (
    "gpuperf: the host's clock timed `benchmark`, so launching and waiting are in its figures.\n"
    "Remove synchronize() and call gpu_bench to time only the GPU, which shows smaller slowdowns."
)


class Stats:
    """Serves both `stats["min"]` and `stats.stats.min`, in seconds. It is false where nothing was timed."""

    def __init__(self, gpu_bench: Any) -> None:
        self.stats, self._measurement, self._timed = self, gpu_bench.result, bool(gpu_bench.timed)

    def __bool__(self) -> bool:
        return self._timed

    def __getattr__(self, name: str) -> Any:
        if name not in _FIGURES:
            raise AttributeError(f"the adopted benchmark.stats has no {name!r}; it has {', '.join(_FIGURES)}")
        return _FIGURES[name](self._measurement.samples_s)

    get = __getitem__ = __getattr__


class Benchmark:
    """The `benchmark` fixture. Like pytest-benchmark's, it reads the host's clock and leaves the caches warm."""

    enabled = False  # in place of the original's property

    def __init__(self, item: pytest.Item, gpu_bench: Any) -> None:
        self.name, self.fullname, self.params = item.name, item.nodeid, ids.parameters(item) or None
        self.group = next((marker.kwargs.get("group") for marker in item.iter_markers("benchmark")), None)
        self.enabled, self.disabled = gpu_bench.timed, not gpu_bench.timed
        self.extra_info: dict[str, Any] = {}
        self.stats: Stats | None = None
        self._item, self._gpu_bench = item, gpu_bench

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        option, group = self._item.config.getoption, str(self.group) if self.group else None
        timer, cache = option("gpuperf_timer") or "wall", option("gpuperf_cache") or "warm"
        defaults = {"timer": timer, "cache": cache, "sync": True, "group": group}
        settings = {name: value for name, value in defaults.items() if rivals.marked(self._item, name) is None}
        result = self._gpu_bench.options(**settings)(function, *args, **kwargs)
        self.stats = Stats(self._gpu_bench)
        return result

    def pedantic(
        self,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        *_: int,
        **__: int,
    ) -> Any:
        """Measure `target` with one setup before each call and one teardown after it. Counts of rounds are ignored."""
        if not setup and not teardown:
            return self(target, *args, **(kwargs or {}))
        called, given = False, None

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal called
            called = True
            return target(*args, **kwargs)

        def end_round() -> None:
            nonlocal called, given
            if given and called and teardown:
                teardown(*given[0], **given[1])
            called, given = False, None

        def begin_round() -> object:
            nonlocal given
            if called or not given:  # gpu_bench may prepare twice for one call
                end_round()
                if (fresh := setup and setup()) and (args or kwargs):
                    raise TypeError("pedantic takes no args or kwargs if its setup returns the arguments")
                positional, keywords = fresh or (args, kwargs or {})
                given = tuple(positional), dict(keywords)
            return given

        self._gpu_bench = self._gpu_bench.options(setup=begin_round)
        result = self(call)
        end_round()
        return result

    def store_extra_info(self) -> None:
        """Hand over the facts. pytest-benchmark takes any value, so one that cannot be stored becomes text."""
        for key, value in self.extra_info.items():
            try:
                self._gpu_bench.extra_info[str(key)] = value
            except GpuperfError:
                self._gpu_bench.extra_info[str(key)] = ascii(value)


class BenchmarkHooks:
    def __init__(self) -> None:
        self._served: list[Benchmark] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "benchmark(group): pytest-benchmark's marker, of which the group is used")

    @pytest.fixture
    def benchmark(self) -> None:
        """pytest-benchmark's fixture, measured by gpu_bench."""

    @pytest.fixture
    def gpubenchmark(self) -> None:
        """rapids-pytest-benchmark's fixture, measured by gpu_bench."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Benchmark | None:
        """Serve both names in place of any definition, such as a project's alias or fallback, that is no wrapper."""
        wraps = _FIXTURES.intersection(fixturedef.argnames) and "rapids_pytest" not in fixturedef.func.__module__
        if wraps or fixturedef.scope != "function" or fixturedef.argname not in _wanted(request.node):
            return None
        # Where pytest-benchmark is loaded, it insists on an instance of its own class.
        original = getattr(sys.modules.get("pytest_benchmark.fixture"), "BenchmarkFixture", object)
        kind = type("Benchmark", (Benchmark, original), {})
        self._served.append(kind(request.node, request.getfixturevalue("gpu_bench")))
        request.addfinalizer(self._served.clear)
        fixturedef.cached_result = self._served[-1], fixturedef.cache_key(request), None
        return self._served[-1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _wanted(item):
            flags.give_fixture(item)
            item.keywords["gpuperf_adopt"] = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            for fixture in self._served:
                fixture.store_extra_info()

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        by_wall = flags.early(config, "backend") in ("cuda", "auto") and not config.getoption("gpuperf_timer")
        passed = terminalreporter.stats.get("passed", ())
        if by_wall and flags.measuring(config) and any("gpuperf_adopt" in report.keywords for report in passed):
            terminalreporter.line(_ADVICE)


def _wanted(item: pytest.Item) -> frozenset[str]:
    return _FIXTURES.intersection(getattr(item, "fixturenames", ())).difference(ids.parameters(item))
