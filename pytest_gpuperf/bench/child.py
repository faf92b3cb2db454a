"""Makes a pytest process a child, before other plugins act on the arguments that it shares with its parent."""

import os
import sys
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.measure.protocol import EVENTS, REQUEST_VARIABLE, Event, Request

# These options, of pytest and of common plugins, are for the parent alone.
_SWITCHED_OFF: dict[str, object] = {
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
    "looponfail": False,
    "cacheclear": False,
    "lf": False,
    "failedfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "maxfail": 0,
    "cov_source": [],
    "usepdb": False,
    "trace": False,
    "capture": "fd",  # under -s, the parent prints what was captured
    **flags.OUTPUTS_OF_OTHERS,
}


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    # Taken out of the environment, so that a pytest which a test starts is nobody's child.
    if request_file := os.environ.pop(REQUEST_VARIABLE, None):
        early_config.pluginmanager.register(Child(early_config, Path(request_file)), flags.CHILD_PLUGIN)
    return (yield)


class Child:
    """This process's line to its parent."""

    def __init__(self, config: pytest.Config, request_file: Path) -> None:
        self.request = msgspec.json.decode(request_file.read_bytes(), type=Request)
        self._events = request_file.with_name(EVENTS).open("ab")
        config.add_cleanup(self._events.close)
        if self.request.fallback_import_path:
            sys.path.append(self.request.fallback_import_path)
        flags.switch_off(config.known_args_namespace, _SWITCHED_OFF)  # capturing and pytest-cov start from these

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        flags.switch_off(config.option, _SWITCHED_OFF | self.request.options)
        if self.request.tests:
            config.option.continue_on_collection_errors = True  # in a file that the parent's --lf left out
        return (yield)

    def send(self, event: Event) -> None:
        self._events.write(msgspec.json.encode(event) + b"\n")
        self._events.flush()
