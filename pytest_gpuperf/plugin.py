"""pytest's hooks and the fixture's registration. The rest is imported only once a benchmark turns up."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pytest

from pytest_gpuperf import (
    clock,  # noqa: F401 (binds the real clocks before a conftest.py can freeze them)
    hookspecs,
)
from pytest_gpuperf.bench import flags

if TYPE_CHECKING:
    from pytest_gpuperf.bench.fixture import GpuBench
    from pytest_gpuperf.bench.items import ItemHooks
    from pytest_gpuperf.bench.reporting import Reporting

_RUNNER: pytest.StashKey[ItemHooks | Reporting] = pytest.StashKey()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.declare(parser)


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """A conftest.py may compile a kernel or ask about the GPU as it is imported, before the options are parsed."""
    plugins = early_config.pluginmanager
    if asked := any(arg.startswith("--gpuperf") for arg in args) or plugins.has_plugin(flags.CHILD_PLUGIN):
        from pytest_gpuperf.kernels.code.sources import track_headers

        track_headers()
    if flags.early(early_config, "backend") == "compile":
        from pytest_gpuperf.bench.dry_imports import DryImports

        plugins.register(DryImports(early_config))
    # The ini key alone leaves a plain run to the tools that the suite was written for.
    adopted = flags.early(early_config, "adopt", strict=True) or ()
    if "benchmark" in adopted and (asked or not hasattr(early_config.known_args_namespace, "benchmark_disable")):
        from pytest_gpuperf.bench.adopt_benchmark import BenchmarkHooks

        plugins.register(BenchmarkHooks())
    if "do_bench" in adopted and asked:
        from pytest_gpuperf.bench.adopt_do_bench import DoBenchHooks

        plugins.register(DoBenchHooks(early_config))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from pytest_gpuperf.bench.rank_options import take_place

        take_place(config)


def pytest_configure(config: pytest.Config) -> None:
    """Choose the role. A run that measures has one process that reports, and children that measure."""
    config.addinivalue_line("markers", "gpuperf(**settings): a benchmark, with the settings of its measurements")
    if child := config.pluginmanager.get_plugin(flags.CHILD_PLUGIN):
        from pytest_gpuperf.bench.measuring import Measuring

        config.stash[_RUNNER] = Measuring(config, child).items
    elif flags.measuring(config) and not flags.runs_no_test(config):
        from pytest_gpuperf.bench.reporting import Reporting

        config.stash[_RUNNER] = Reporting(config)
    elif flags.early(config, "device") or flags.PLACE in config.stash:
        _runner(config)


def pytest_itemcollected(item: pytest.Item) -> None:
    if (flags.uses_fixture(item) or flags.asks_for_fixture(item)) and not flags.is_benchmark(item):
        item.add_marker("gpuperf")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if any(map(flags.is_benchmark, items)):
        _runner(config)


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    if report.passed and getattr(report, flags.CHECKED_ATTRIBUTE, False):
        return "passed", "c", "CHECKED (not timed)"
    return None


@pytest.fixture
def gpu_bench(request: pytest.FixtureRequest) -> GpuBench:
    """Times a RawKernel (`gpu_bench.kernel(...)`) or any callable (`gpu_bench(fn, ...)`) under `--gpuperf`."""
    return _runner(request.config).fixture(request.node)


def _runner(config: pytest.Config) -> ItemHooks | Reporting:
    """What serves the fixture. In a run that does not measure, it calls each benchmark once, in this process."""
    if _RUNNER not in config.stash:
        from pytest_gpuperf.bench.context import Context
        from pytest_gpuperf.bench.items import ItemHooks

        config.stash[_RUNNER] = ItemHooks(Context(config), None)
    return config.stash[_RUNNER]
