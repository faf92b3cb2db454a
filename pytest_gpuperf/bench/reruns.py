"""What carries over when a plugin such as pytest-rerunfailures runs a test again."""

from collections.abc import Sequence

import pytest

from pytest_gpuperf.bench.recorder import BenchmarkRecorder

_FAILED = pytest.StashKey[BenchmarkRecorder]()
_VERDICT_STANDS = (
    "A rerun did not show this again, but the verdict stands: the gate has already measured it as often as its rule "
    "allows, and retrying until it passes would let real slowdowns through."
)


def keep_failed_verdict(item: pytest.Item, recorder: BenchmarkRecorder) -> None:
    """A verdict that failed an earlier attempt replaces this attempt's, unless this one fails the gate too."""
    if any(result.fails for _, result in recorder.results):
        item.stash[_FAILED] = recorder
    elif earlier := item.stash.get(_FAILED, None):
        recorder.results = earlier.results
        recorder.errors.append(_VERDICT_STANDS)


def set_properties(item: pytest.Item, properties: Sequence[tuple[str, object]]) -> None:
    """In place of an earlier attempt's, which pytest keeps on the item."""
    names = {name for name, _ in properties}
    item.user_properties[:] = [*(pair for pair in item.user_properties if pair[0] not in names), *properties]
