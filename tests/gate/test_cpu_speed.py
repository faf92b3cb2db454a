"""The figures are like those of a virtual machine whose core is shared for seconds at a time."""

import pytest

from factories import benchmark, run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.device import Conditions, HostState, Target


def measured(*runs):
    """Each run is its time and its reference loop's, in microseconds."""
    made = tuple(
        run(us * 1000, origin="extra" if index else "main", conditions=Conditions(host=host))
        for index, (us, reference_us) in enumerate(runs)
        if (host := HostState(reference_ns=reference_us * 1000, waiting=0.0))
    )
    return benchmark(target=Target("host", "CPU"), runs=made)


COMPUTING = measured((38, 52), (63, 84), (62, 81), (39, 54), (39, 53))
SLEEPING = measured((100, 52), (100, 84), (101, 81), (100, 54), (101, 53))


@pytest.mark.parametrize(
    ("old", "new", "regressed"),
    [
        (COMPUTING, measured((76, 53), (73, 49), (123, 83)), True),
        (COMPUTING, measured((62, 82), (63, 84), (61, 81)), False),
        (SLEEPING, measured((100, 35), (101, 36), (100, 35)), False),
        (SLEEPING, measured((200, 52), (201, 53), (200, 54)), True),
    ],
    ids=["doubled", "slower core", "faster core changes nothing", "doubled sleep"],
)
def test_a_change_is_judged_at_equal_speed_only_if_the_benchmark_follows_it(old, new, regressed):
    result = Gate([old], frozenset()).judge(new)
    assert (result.verdict == "regressed") is regressed
    assert ("restated" in [note.code for note in result.notes]) is (old is COMPUTING)
