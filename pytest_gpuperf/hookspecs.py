"""Hooks for a conftest.py or another plugin. docs/reference/python-api.md has examples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import pytest

    from pytest_gpuperf.backends import Backend
    from pytest_gpuperf.records.result import Result

hookspec = pluggy.HookspecMarker("pytest")


@hookspec(firstresult=True)
def pytest_gpuperf_backend(config: pytest.Config, name: str) -> Backend | None:
    """Return the backend called `name`, or None if it is not yours. Asked once for each name in each process."""


@hookspec
def pytest_gpuperf_metadata(config: pytest.Config) -> Mapping[str, object] | None:
    """Return facts to store, as text, with every benchmark of this run."""


@hookspec(firstresult=True)
def pytest_gpuperf_verdict(item: pytest.Item, result: Result) -> str | None:
    """Return a verdict to replace the gate's, or None to keep it. Called after any confirmation."""


@hookspec
def pytest_gpuperf_report(config: pytest.Config, results: Sequence[Result]) -> None:
    """Called once at the end of a run that measured, in the user's process, with every result."""
