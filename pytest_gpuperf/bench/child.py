"""The child's side: run the tests that the parent asks for, and nothing that belongs to the parent."""

import os
import sys
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from pytest_gpuperf.bench import flags, ids
from pytest_gpuperf.bench.items import REPORT_ATTRIBUTE
from pytest_gpuperf.measure.ab.libraries import loaded_libraries
from pytest_gpuperf.measure.protocol import ENDING, OUTCOMES, REQUEST_VARIABLE, STARTED, ExitInfo, Request
from pytest_gpuperf.store.project import Project

# The child gets its parent's arguments. These options, of pytest and of common plugins, it must not act on.
_SWITCHED_OFF: dict[str, object] = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "maxfail": 0,
    "reruns": 0,
    "cov_source": [],
    "usepdb": False,
    "trace": False,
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


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    # Taken out of the environment, so that a pytest which a test starts is nobody's child.
    if request_file := os.environ.pop(REQUEST_VARIABLE, None):
        early_config.pluginmanager.register(ChildHooks(early_config, request_file), flags.CHILD_PLUGIN)
    return (yield)


class ChildHooks:
    def __init__(self, config: pytest.Config, request_file: str) -> None:
        self.folder = Path(request_file).parent
        self.request = msgspec.json.decode(Path(request_file).read_bytes(), type=Request)
        self._parent = os.getppid()
        self._keys: dict[pytest.Item, str] = {}
        if self.request.fallback_import_path:
            sys.path.append(self.request.fallback_import_path)
        _switch_off(config.known_args_namespace)  # pytest-cov starts from these, before the options are final

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        _switch_off(config.option)
        if self.request.tests:
            config.args = list(dict.fromkeys(self.request.tests.values()))
            config.option.pyargs = False
        return (yield)

    def select(self, session: pytest.Session, collected: list[pytest.Item], project: Project) -> None:
        wanted = self.request.tests
        if wanted is None:
            session.items[:] = filter(flags.is_benchmark, session.items)
        else:  # the parent has done the selecting, so what a plugin deselected here comes back
            items = dict.fromkeys([*session.items, *collected])
            session.items[:] = [item for item in items if ids.test_key(project, item) in wanted]
        self._keys = {item: ids.test_key(project, item) for item in session.items}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if os.getppid() != self._parent:
            pytest.exit("the process that asked for these measurements has ended")
        (self.folder / STARTED).write_text(self._keys[item], encoding="utf-8")
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if outcome := getattr(report, REPORT_ATTRIBUTE, None):
            with (self.folder / OUTCOMES).open("a", encoding="utf-8", newline="\n") as file:
                file.write(outcome + "\n")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        collected = not session.testsfailed
        result = yield
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        ending = ExitInfo(
            modules={name: file for name, file in files.items() if isinstance(file, str)},
            prefix=sys.prefix,
            base_prefix=sys.base_prefix,
            import_path=tuple(map(str, sys.path)),
            collected=collected,
            libraries=loaded_libraries() if self.request.list_libraries else None,
        )
        (self.folder / ENDING).write_bytes(msgspec.json.encode(ending))
        return result


def _switch_off(options: Namespace) -> None:
    vars(options).update({name: value for name, value in _SWITCHED_OFF.items() if hasattr(options, name)})
