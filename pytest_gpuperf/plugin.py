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
    from pytest_gpuperf.bench.measuring import PlainRun


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.declare(parser)


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """A conftest.py may compile a kernel or ask about the GPU as it is imported, before the options are parsed."""
    if any(arg.startswith("--gpuperf") for arg in args) or early_config.pluginmanager.has_plugin(flags.CHILD_PLUGIN):
        from pytest_gpuperf.kernels.compile_cache import track_headers

        track_headers()
    if flags.early_backend(early_config) == "compile":
        from pytest_gpuperf.bench.dry_imports import DryImports

        early_config.pluginmanager.register(DryImports(early_config))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from pytest_gpuperf.bench.rank_options import take_place

        take_place(config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpuperf(**settings): settings for this test's gpu_bench measurements")
    if flags.measuring(config) or flags.early_device(config) or flags.PLACE in config.stash:
        _role(config)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if any(flags.is_benchmark(item) for item in items):
        _role(config)


@pytest.fixture
def gpu_bench(request: pytest.FixtureRequest) -> GpuBench:
    """Times a RawKernel (`gpu_bench.kernel(...)`) or any callable (`gpu_bench(fn, ...)`) under `--gpuperf`."""
    return _role(request.config).items.fixture(request.node)


def _role(config: pytest.Config) -> PlainRun:
    from pytest_gpuperf.bench.roles import role

    return role(config)
