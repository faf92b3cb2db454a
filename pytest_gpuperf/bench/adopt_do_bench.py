"""`--gpuperf-adopt=do_bench`: Triton's `do_bench`, and the points of a `perf_report`, on top of `gpu_bench`."""

import ast
import inspect
import linecache
import math
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import pytest

from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import ValuesNeeded
from pytest_gpuperf.kernels.frameworks.dry_run.run import AfterImport
from pytest_gpuperf.records.credentials import hidden

_SETTINGS: dict[str, dict[str, str]] = {"do_bench": {}, "do_bench_cudagraph": {"timer": "graph", "cache": "warm"}}
_OF_THE_PLOT = ("show_plots", "print_data", "save_path", "return_df", "diff_col", "save_precision")
# A call that comes through a module or a function with one of these in its name is part of the code under test.
_TUNERS = ("autotun", "_inductor", "pytest_gpuperf.backends")
_UNGATED = "gpuperf: this do_bench is not gated. Call it in a perf_report, or in a test with @pytest.mark.gpuperf"
_COLLECTED = pytest.StashKey[tuple[list[object], list[str]]]()


@dataclass
class _Calls:
    """The calls of `do_bench` in one pass through a test. Without `gpu_bench` it is a rehearsal, which runs none."""

    gpu_bench: Any
    chosen: int | None = None
    """The number of the call that gets no name, or in a rehearsal another figure."""
    names: list[str] = field(default_factory=list)
    made_up: bool = False

    def times_ms(self, function: Callable[[], object], name: str, settings: dict[str, str]) -> Any:
        """Measure a call. Where nothing is timed, each gets its own figure, since scripts divide by differences."""
        chosen, name, self.made_up = len(self.names) == self.chosen, _numbered(name, self.names), False
        if self.gpu_bench is None:
            return [len(self.names) * (math.pi if chosen else 1.0)]
        bench = self.gpu_bench.options(name=None if chosen else name, **settings)
        if self.chosen is not None and not chosen:  # the plot does not show it, so it has no rivals
            bench._settings = replace(bench._settings, relative_to=None)
        bench(function)
        with suppress(ValuesNeeded, pytest.skip.Exception):
            return self.gpu_bench.result.samples_s * 1e3
        self.made_up = True
        return [float(len(self.names))]


class _Script(pytest.Module):
    """A file that was not written for pytest, so only its reports are tests."""

    def funcnamefilter(self, name: str) -> bool:
        return False

    classnamefilter = funcnamefilter


class DoBenchHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._item: pytest.Item | None = None
        self._calls: _Calls | None = None
        self._patches = pytest.MonkeyPatch()
        sys.meta_path.insert(0, finder := AfterImport(("triton.testing",), self._patch))
        config.add_cleanup(partial(sys.meta_path.remove, finder))
        config.add_cleanup(self._patches.undo)
        self._patch()

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, list[Any], list[Any]]:
        """Also collect the scripts that `python_files` leaves out."""
        found = yield
        is_script = file_path.suffix == ".py" and re.search(rb"(?m)^@[\w.]*perf_report\b", file_path.read_bytes())
        if is_script and not any(type(each) is pytest.Module for each in found):
            found.append(_Script.from_parent(parent, path=file_path))
        return found

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Module, obj: Any) -> Generator[None, object, object]:
        """Collect each plot of a report as a parametrised test. This is outermost, so that each has its own rivals."""
        made = yield
        if type(obj) is not getattr(sys.modules.get("triton.testing"), "Mark", None):
            return made
        reports, names = collector.stash.setdefault(_COLLECTED, ([], []))
        if obj in reports:
            return None
        reports.append(obj)
        items, single = [], hasattr(obj.benchmarks, "x_vals")
        for further in getattr(obj, "gpuperf_runs", [{}]):
            for plot in [obj.benchmarks] if single else obj.benchmarks:
                parts = [getattr(obj.fn, "__name__", "report"), "" if single else plot.plot_name, _id(further)]
                name = _numbered(".".join(filter(None, parts)).translate(str.maketrans("[]:", "()-")), names)
                test = self._test(obj.fn, plot, plot.args | further)
                with patch.object(collector.obj, name, test, create=True):
                    items += collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=test)
        return items

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and (flags.is_benchmark(item) or _reaches(item.function, item.path, [])):
            flags.give_fixture(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        gpu_bench = getattr(item, "funcargs", {}).get("gpu_bench")
        self._item, self._calls = item, _Calls(gpu_bench) if gpu_bench else None
        try:
            return (yield)
        except (AssertionError, ArithmeticError, ValueError) as error:
            own = Path(traceback.extract_tb(error.__traceback__)[-1].filename) == item.path
            if own and self._calls and self._calls.made_up:
                _ = self._calls.gpu_bench.result.median_s  # ends the test as one that needs real timings
            raise
        finally:
            self._item = self._calls = None

    def _patch(self) -> None:
        if testing := sys.modules.get("triton.testing"):
            for name, settings in _SETTINGS.items():
                self._patches.setattr(testing, name, self._do_bench(getattr(testing, name), settings))
            self._patches.setattr(testing.Mark, "run", self._run(testing.Mark.run))

    def _do_bench(self, original: Any, settings: dict[str, str]) -> Any:
        @wraps(original)
        def do_bench(*args: Any, **kwargs: Any) -> Any:
            stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if frame.f_globals is not globals())
            frames = list(takewhile(lambda frame: not _place(frame).startswith(("_pytest.", "unittest.")), stack))
            own = str(self._item and self._item.path)
            others = " ".join(_place(frame) for frame in frames if frame.f_globals.get("__file__") != own)
            if any(word in others for word in _TUNERS):
                return original(*args, **kwargs)
            if self._calls is None:
                warnings.warn(_UNGATED, pytest.PytestWarning, stacklevel=2)
                return original(*args, **kwargs)
            given = inspect.getcallargs(original, *args, **kwargs)
            call = partial(_without_gradients, given["fn"], given["grad_to_none"])
            times = self._calls.times_ms(call, _name(given["fn"], frames), settings)
            if (quantiles := given.get("quantiles")) is not None:
                return np.quantile(times, quantiles).squeeze().tolist()
            return (np.asarray if given["return_mode"] == "all" else getattr(np, given["return_mode"]))(times).tolist()

        return do_bench

    def _run(self, original: Any) -> Any:
        def run(report: Any, *args: Any, **kwargs: Any) -> Any:
            """Run nothing on import, in any process, and leave the report where pytest will collect it."""
            if self._item:
                return original(report, *args, **kwargs)
            further = {name: value for name, value in kwargs.items() if name not in _OF_THE_PLOT}
            vars(report).setdefault("gpuperf_runs", []).append(further)
            sys._getframe(1).f_globals[f"@report{id(report)}"] = report
            empty = type(report)(lambda **values: math.nan, report.benchmarks)
            return original(empty, return_df=True) if kwargs.get("return_df") else None

        return run

    def _test(self, function: Any, plot: Any, fixed: dict[str, Any]) -> Any:
        @wraps(function)
        def test(gpu_bench: Any, **values: Any) -> None:
            self._calls = _Calls(gpu_bench, self._plotted_call(partial(function, **values)))
            function(**values)
            if not gpu_bench.results:
                pytest.skip("this point of the report measures nothing with do_bench")

        names, cases = [*plot.x_names, plot.line_arg, *fixed], []
        for x in plot.x_vals:
            row = dict(zip(plot.x_names, x if isinstance(x, list | tuple) else [x] * len(plot.x_names), strict=True))
            for point in (row | {plot.line_arg: line} for line in plot.line_vals):
                cases.append(pytest.param(*point.values(), *fixed.values(), id=_id(point)))
        parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("gpu_bench", *names)]
        vars(test).update(__test__=True, __signature__=inspect.Signature(parameters))
        reference = {plot.line_arg: next(iter(plot.line_vals))} if len(plot.line_vals) > 1 else None
        return pytest.mark.gpuperf(relative_to=reference)(pytest.mark.parametrize(names, cases)(test))

    def _plotted_call(self, point: Callable[[], object]) -> int:
        """Find the first call whose figure changes what the point returns. That one stands for the point."""

        def rehearse(changed: int | None) -> tuple[str, int]:
            calls = self._calls = _Calls(None, changed)
            with suppress(Exception, ValuesNeeded):  # it may need a call's output, and a real error will come again
                return repr(point()), len(calls.names)
            return "", len(calls.names)

        usual, count = rehearse(None)
        return next((number for number in range(count) if count == 1 or rehearse(number)[0] != usual), 0)


def _without_gradients(function: Any, tensors: Any) -> object:
    for tensor in () if tensors is None else tensors:
        tensor.grad = None
    return function()


def _reaches(function: Any, test_file: Path, seen: list[object]) -> bool:
    """Whether a test names `do_bench`, itself or through helper functions from its own folder."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function in seen:
        return False
    if seen and not Path(function.__code__.co_filename).is_relative_to(test_file.parent):
        return function.__module__ == "triton.testing" and function.__name__ in _SETTINGS
    seen.append(function)
    names = set(_names_in(function.__code__))
    helpers = filter(inspect.isfunction, map(function.__globals__.get, names))
    return not names.isdisjoint(_SETTINGS) or any(_reaches(each, test_file, seen) for each in helpers)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _place(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')} {frame.f_code.co_name}"


def _name(function: Any, frames: list[FrameType]) -> str:
    """Name a call by what it times, the variables of the loops around it, and its helpers' plain arguments."""
    function = getattr(function, "func", function)
    name, values = getattr(function, "__name__", type(function).__name__), dict[str, Any]()
    if name == "<lambda>":
        starts = {(line, column) for line, _, column, _ in function.__code__.co_positions()}
        bodies = [node.body for node in _nodes(function.__code__.co_filename) if isinstance(node, ast.Lambda)]
        name = next((ast.unparse(body) for body in bodies if (body.lineno, body.col_offset) in starts), name)
    for frame in reversed(frames):
        local, code = frame.f_locals, frame.f_code
        for each in () if frame is frames[-1] else code.co_varnames[: code.co_argcount]:
            if isinstance(local.get(each), str | int | tuple):  # a float may be an earlier timing
                values[each] = local[each]
        for node in _nodes(code.co_filename):
            if getattr(node, "lineno", math.inf) <= frame.f_lineno <= node.end_lineno:
                for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
                    variables = [each.id for each in ast.walk(loop.target) if isinstance(each, ast.Name)]
                    values |= {each: local[each] for each in variables if each in local}
    return " ".join([name, *(f"{key}={_id({key: value})}" for key, value in values.items())])


@cache
def _nodes(file: str) -> list[Any]:
    return list(ast.walk(ast.parse("".join(linecache.getlines(file)))))


def _id(values: dict[str, Any]) -> str:
    texts = (ids.plain(hidden(name, value), objects=True) or type(value).__name__ for name, value in values.items())
    return "-".join(text.strip("'") for text in texts)


def _numbered(name: str, used: list[str]) -> str:
    """Note a use of a name, and number each after the first."""
    used.append(name)
    return name if used.count(name) == 1 else f"{name} #{used.count(name)}"
