"""What every start of pytest needs to know: our flags, whether the run measures, and which tests are benchmarks."""

import os
import warnings
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import pytest

from pytest_gpuperf.options import MODES, OPTIONS, OUTPUTS
from pytest_gpuperf.records.errors import GpuperfError

if TYPE_CHECKING:
    from pytest_gpuperf.ranks.place import Place

CHILD_PLUGIN = "gpuperf-child"
CHECKED_ATTRIBUTE = "gpuperf_checked"
"""On the report of a test whose kernels were compiled and not launched."""
PLACE: "pytest.StashKey[Place]" = pytest.StashKey()
"""Present in a rank."""
# What pytest and common plugins write, each with the value that switches it off. Only one process of a run may.
OUTPUTS_OF_OTHERS: dict[str, object] = {
    "debug": None,
    "pastebin": None,
    "log_file": os.devnull,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "allure_report_dir": None,
    "benchmark_save": None,
    "benchmark_autosave": None,
    "benchmark_json": None,
    "store_durations": False,
}


def typed(config: pytest.Config, option: str) -> bool:
    """On this command line, and not in `addopts`, which also holds for every other kind of run."""
    return any(str(arg).partition("=")[0] == option for arg in config.invocation_params.args)


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuperf", "GPU performance regression tests")
    group.addoption("--gpuperf", action="store_true", help="measure, and compare with the baseline named 'baseline'")
    group.addoption(
        "--gpuperf-profile", action="store_true", help="launch each benchmark a few times, untimed, for nsys or ncu"
    )
    for option in OPTIONS.values():
        if option.metavar:
            group.addoption(option.flag, metavar=option.metavar, help=option.argparse_help)
            parser.addini(option.key, f"default for {option.flag}", default=None)
        else:
            group.addoption(option.flag, action="store_const", const=True, help=option.argparse_help)
            parser.addini(option.key, f"default for {option.flag}", type="bool", default=None)


def measuring(config: pytest.Config) -> bool:
    if config.getoption("gpuperf") or config.pluginmanager.has_plugin(CHILD_PLUGIN):
        return True
    return any(config.getoption(option.key) is not None for option in (*MODES, *OUTPUTS) if option.metavar)


def ini_value(config: pytest.Config, key: str) -> object:
    """Return what the ini file that pytest read holds for a key, unchecked."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of a TOML list, which pytest 10 refuses as below
            return config.getini(key)
    except (TypeError, ValueError, pytest.UsageError):  # a TOML number or list, where pytest wants text
        from pytest_gpuperf.store.project import find_project

        return find_project(config.inipath.parent if config.inipath else config.rootpath).settings.get(key)


def early(config: pytest.Config, name: str, strict: bool = False) -> Any:
    """Read an option before the tests are collected. Unless `strict`, a bad value gives the default for now."""
    option = OPTIONS[name]
    given = vars(config.option).get(option.key) or vars(config.known_args_namespace).get(option.key)
    try:
        return option.read(given or ini_value(config, option.key) or None, option.flag if given else option.key)
    except GpuperfError as error:
        if strict:
            raise pytest.UsageError(f"gpuperf: {error}") from None
        return option.read(None, option.flag)


def switch_off(options: Namespace, values: dict[str, object]) -> None:
    vars(options).update({name: value for name, value in values.items() if hasattr(options, name)})


def runs_no_test(config: pytest.Config) -> bool:
    idle = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "help", "markers")
    return any(config.getoption(name, False) for name in idle)


def is_benchmark(item: pytest.Item) -> bool:
    """Whether the test runs in the measuring processes. One that uses the fixture is marked as it is collected."""
    return item.get_closest_marker("gpuperf") is not None


def uses_fixture(item: pytest.Item) -> bool:
    return "gpu_bench" in getattr(item, "fixturenames", ())


def give_fixture(item: pytest.Item) -> None:
    """Have `gpu_bench` set up first for a test that does not name it."""
    if not uses_fixture(item):
        item.fixturenames.insert(0, "gpu_bench")  # type: ignore[attr-defined]


def asks_for_fixture(item: pytest.Item) -> bool:
    """Whether the test or one of its fixtures visibly calls `getfixturevalue("gpu_bench")`."""
    if "request" not in getattr(item, "fixturenames", ()):
        return False
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    functions = [getattr(item, "function", None), *(each.func for found in definitions for each in found)]
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]  # type: ignore[union-attr]
    return any("gpu_bench" in code.co_consts and "getfixturevalue" in code.co_names for code in codes)
