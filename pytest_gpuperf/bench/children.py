"""How the user's pytest starts its children: as it was started itself, and one for each GPU under xdist."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType

import pytest

from pytest_gpuperf.bench import rivals
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.measure.launcher import Launcher, launcher_for_each_gpu
from pytest_gpuperf.measure.series import Share
from pytest_gpuperf.process import Interrupts
from pytest_gpuperf.records.errors import GpuperfError

# A plugin with one of these hooks can change which benchmarks there are, or what they do.
_SHAPING_HOOKS = (
    "pytest_addoption",
    "pytest_collect_file",
    "pytest_generate_tests",
    "pytest_fixture_setup",
    "pytest_pyfunc_call",
    "pytest_runtest_setup",
    "pytest_runtest_call",
    "pytest_gpuperf_backend",
    "pytest_gpuperf_metadata",
)


def own_launcher(config: pytest.Config) -> Launcher:
    """Made before the tests are collected, which may change the environment and the import path."""
    plugins = config.invocation_params.plugins or ()
    names = [each if isinstance(each, str) else each.__name__ for each in plugins if _is_importable(each)]  # type: ignore[attr-defined]
    return Launcher(
        args=(*(f"-p{name}" for name in names), *map(str, config.invocation_params.args)),
        cwd=config.invocation_params.dir,
        environment=dict(os.environ),
        interrupts=Interrupts(),
        python=(sys.executable, *subprocess._args_from_interpreter_flags()),  # type: ignore[attr-defined]
        import_path=tuple(map(str, sys.path)),
    )


def check_plugins(config: pytest.Config, benchmarks: Iterable[pytest.Item]) -> None:
    """Refuse a plugin object from `pytest.main` that the benchmarks depend on, since no other process can have it."""
    needed = {*_SHAPING_HOOKS, *(name for item in benchmarks for name in getattr(item, "fixturenames", ()))}
    for plugin in config.invocation_params.plugins or ():
        if not _is_importable(plugin) and (found := sorted(needed & set(dir(plugin)))):
            raise GpuperfError(
                f"benchmarks run in processes of their own, which cannot be given the plugin {plugin!r} with its "
                f"{found[0]}. Put that in a conftest.py, or in a module whose name you give to pytest.main"
            )


def shares(
    config: pytest.Config, options: Options, launcher: Launcher, items: Mapping[str, pytest.Item]
) -> list[Share]:
    """Deal the benchmarks out to as many GPUs as there are xdist workers. A test stays with its reference."""
    launchers, workers = [launcher], getattr(config, "workerinput", {}).get("workercount", 1)
    if workers > 1 and items and options.device is None and options.settings.backend in ("cuda", "auto"):
        launchers = launcher_for_each_gpu(launcher)[:workers]
    numbers: dict[pytest.Item, int] = {}
    tests: list[list[str]] = [[] for _ in launchers]
    for test, item in items.items():
        number = numbers.setdefault(rivals.reference_of(item) or item, len(numbers))
        tests[number % len(launchers)].append(test)
    on_gpu = workers if driver.holds_gpu() else 0  # importing the tests may have allocated on device 0
    return [Share(each, tests[index], 0 if index else on_gpu) for index, each in enumerate(launchers)]


def _is_importable(plugin: object) -> bool:
    return isinstance(plugin, str) or (isinstance(plugin, ModuleType) and plugin.__name__ != "__main__")
