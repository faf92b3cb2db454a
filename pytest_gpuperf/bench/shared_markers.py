"""Finds the `accept` tokens that a test shares with another, as when their marker is on a class or a module."""

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.records.ids import TestId

_TESTS = pytest.StashKey[dict[tuple[int, str], set[str]]]()


def count(item: pytest.Item) -> None:
    """Note a test as it is made, before any is deselected."""
    if flags.uses_fixture(item) or flags.asks_for_fixture(item):
        for marker in item.iter_markers("gpuperf"):
            _tests_under(marker, item).add(item.nodeid)


def tokens(item: pytest.Item) -> set[str]:
    """Return the tokens that the test has only from markers which cover another test with the same parameters."""
    own: set[str] = set()
    shared: set[str] = set()
    for marker in item.iter_markers("gpuperf"):
        found = shared if len(_tests_under(marker, item)) > 1 else own
        found.update(acceptance.tokens(marker.kwargs.get("accept") or ()))
    return shared - own


def _tests_under(marker: pytest.Mark, item: pytest.Item) -> set[str]:
    tests = item.config.stash.setdefault(_TESTS, {})
    return tests.setdefault((id(marker), TestId.parse(item.nodeid).case), set())
