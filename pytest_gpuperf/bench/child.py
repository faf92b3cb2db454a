"""The child's side: run the tests that the parent asks for, and nothing that belongs to the parent."""

import os
import sys
import weakref
from collections.abc import Generator
from pathlib import Path
from typing import NoReturn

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
    **flags.OUTPUTS_OF_OTHERS,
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
        self._keys: dict[pytest.Item, str] = {}
        if self.request.fallback_import_path:
            sys.path.append(self.request.fallback_import_path)
        flags.switch_off(
            config.known_args_namespace, _SWITCHED_OFF
        )  # pytest-cov starts from these, before the options are final

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        flags.switch_off(config.option, _SWITCHED_OFF)
        if self.request.tests:
            config.option.continue_on_collection_errors = True  # in a file that the parent's --lf left out
        return (yield)

    def select(self, session: pytest.Session, collected: list[pytest.Item], project: Project) -> None:
        wanted = self.request.tests
        if wanted is None:
            session.items[:] = filter(flags.is_benchmark, session.items)
        else:  # the parent has done the selecting, so what a plugin deselected here comes back
            items = {ids.test_key(project, item): item for item in (*collected, *session.items)}
            session.items[:] = [items[test] for test in wanted if test in items]
        self._keys = {item: ids.test_key(project, item) for item in session.items}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        (self.folder / STARTED).write_text(self._keys[item], encoding="utf-8")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if self.request.keep_fixtures and nextitem is None:
            item.session._setupstate.stack.clear()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # for the parent, since this process exits before pytest's summary
            print(report.longreprtext)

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
        if self.request.tests:
            _exit_now()
        return result


def _exit_now() -> NoReturn:
    """Without the session's last hooks or `atexit`, which may remove what the parent still uses."""
    weakref.finalize._exitfunc()  # type: ignore[attr-defined]  # removes this process's own temporary folders
    sys.stdout.flush()
    os._exit(0)
