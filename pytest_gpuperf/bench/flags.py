"""The command-line options and ini keys. This is loaded at every start of pytest, so it imports nothing of ours."""

import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import pytest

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

# Each is `--gpuperf-NAME` on the command line and `gpuperf_NAME` in the ini file.
VALUES = {
    "save": ("NAME", "measure, and store the results as the baseline NAME"),
    "append": ("NAME", "measure, and add the results to the history of NAME under this commit"),
    "compare": ("NAME", "measure, and compare with NAME, which must exist; NAME@main... is as of the merge base"),
    "runs": ("N", "separate processes to measure in (default: 5 when saving, else 1)"),
    "threshold": ("PERCENT", "the smallest slowdown that counts (default: 3%)"),
    "tail_threshold": ("PERCENT", "also fail when the 99th percentile grows by this much"),
    "host_threshold": ("PERCENT", "also fail when the host's time to launch grows by this much"),
    "memory_threshold": ("PERCENT", "the growth in peak device memory that fails (default: 10% and 1 MiB)"),
    "fail_on": ("VERDICTS", "the verdicts that fail, or none (default: regressed,incomparable)"),
    "allow": (
        "CASES",
        "pass although nothing was shown: no-baseline, inconclusive, skipped, nothing-compared, no-reference, no-code",
    ),
    "tag": ("TAG", "compare only with entries saved under this tag, such as a runner pool or a library version"),
    "backend": ("NAME", "cuda (default), host, compile or auto"),
    "arch": ("ARCHS", "what to compile for, such as sm_80,sm_90 (default: the GPU's, or else sm_90)"),
    "device": ("N", "the CUDA device to measure on, counted among the visible ones"),
    "timer": ("NAME", "events (default), graph, cupti, cupti-sum or wall"),
    "cache": ("MODE", "cold (default) flushes L2 before each launch; warm does not"),
    "load": ("MODE", "rested (default) measures in short bursts; sustained keeps the GPU busy for max_time first"),
    "max_time": ("DURATION", "the cap on sampling one benchmark in one process (default: 1s)"),
    "child_timeout": ("DURATION", "how long another process may spend in one test (default: 10min)"),
    "rank_timeout": ("DURATION", "under torchrun, how long the ranks may go without meeting (default: 2min)"),
    "storage": ("DIR", "the folder or fsspec URL of the baselines (default: .gpuperf at the project's root)"),
    "json": ("PATH", "measure, and write this run's results with every launch"),
    "trace": ("PATH", "measure, and write a Chrome trace of a few launches of each benchmark"),
    "markdown": ("PATH", "measure, and write Markdown for a pull request; $GITHUB_STEP_SUMMARY is appended to"),
    "html": ("PATH", "measure, and write a self-contained page with plots"),
    "csv": ("PATH", "measure, and write a row for each benchmark"),
    "action_json": ("PATH", "measure, and write github-action-benchmark's customSmallerIsBetter JSON"),
    "annotations": ("WHEN", "mark failures for GitHub: auto (default, in GitHub Actions), always or never"),
}
SWITCHES = {
    "prune": "when saving, remove the entries of benchmarks that no longer exist",
}
ONLY_WHEN_MEASURING = ("runs", "threshold", "tail_threshold", "host_threshold", "memory_threshold", "fail_on", "prune")
_OUTPUTS = ("json", "trace", "markdown", "html", "csv", "action_json")
_START_MEASURING = ("gpuperf", *(f"gpuperf_{name}" for name in ("save", "append", "compare", *_OUTPUTS)))


def flag(name: str) -> str:
    return f"--gpuperf-{name.replace('_', '-')}"


def typed(config: pytest.Config, option: str) -> bool:
    """On this command line, and not in `addopts`, which also holds for every other kind of run."""
    return any(str(arg).partition("=")[0] == option for arg in config.invocation_params.args)


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpuperf", "GPU performance regression tests")
    group.addoption("--gpuperf", action="store_true", help="measure, and compare with the baseline named 'baseline'")
    group.addoption(
        "--gpuperf-profile", action="store_true", help="launch each benchmark a few times, untimed, for nsys or ncu"
    )
    for name, (metavar, text) in VALUES.items():
        group.addoption(flag(name), metavar=metavar, help=text.replace("%", "%%"))
        parser.addini(f"gpuperf_{name}", f"default for {flag(name)}", default=None)
    for name, text in SWITCHES.items():
        group.addoption(flag(name), action="store_const", const=True, help=text)
        parser.addini(f"gpuperf_{name}", f"default for {flag(name)}", type="bool", default=None)


def measuring(config: pytest.Config) -> bool:
    asked = any(config.getoption(name) not in (None, False) for name in _START_MEASURING)
    return asked or config.pluginmanager.has_plugin(CHILD_PLUGIN)


def given(config: pytest.Config, name: str) -> Any:
    """On the command line or in the ini file, unchecked. It works even before conftest.py is loaded."""
    key = f"gpuperf_{name}"
    return vars(config.option).get(key) or vars(config.known_args_namespace).get(key) or config.getini(key)


def early_device(config: pytest.Config) -> int:
    """The device option as far as it is known before collection; 0 if it is absent or bad."""
    try:
        return max(0, int(given(config, "device") or 0))
    except (TypeError, ValueError, pytest.UsageError):
        return 0


def early_backend(config: pytest.Config) -> str:
    try:
        return str(given(config, "backend") or "cuda")
    except (TypeError, ValueError, pytest.UsageError):  # told once the options are read
        return "cuda"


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


def asks_for_fixture(item: pytest.Item) -> bool:
    """Whether the test or one of its fixtures visibly calls `getfixturevalue("gpu_bench")`."""
    if "request" not in getattr(item, "fixturenames", ()):
        return False
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    functions = [getattr(item, "function", None), *(each.func for found in definitions for each in found)]
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]  # type: ignore[union-attr]
    return any("gpu_bench" in code.co_consts and "getfixturevalue" in code.co_names for code in codes)
