from pathlib import Path

import pytest

from pytest_gpuperf.kernels.cuda.cupti import ApiCall, CuptiUnavailableError, by_launch
from pytest_gpuperf.records.footprint import Activity

OUR_CALL = ApiCall("cuCtxSynchronize", 900, 910, 9)


def kernel(start_ns):
    return Activity(kind="kernel", name="work", start_ns=start_ns, end_ns=start_ns + 10, correlation=1)


def test_recording(project):
    project.use_standin(cupti=True, code=True)
    project.check_inside(Path(__file__).parent / "inside" / "check_activity.py")


def test_no_records_at_all_are_not_a_call_without_kernels():
    with pytest.raises(CuptiUnavailableError, match="no record of any call"):
        by_launch([(100, 200)], [], [])


def test_work_without_its_call_is_unknown_unless_it_began_before_the_first_window():
    assert by_launch([(100, 200)], [OUR_CALL], [kernel(50)]) == [[]]
    with pytest.raises(CuptiUnavailableError, match="the call that submitted work"):
        by_launch([(100, 200)], [OUR_CALL], [kernel(150)])


def test_a_graph_launch_with_no_work_in_its_window_is_missed():
    calls = [ApiCall("cudaGraphLaunch", at, at + 5, 1) for at in (110, 310)]
    replayed = Activity(kind="kernel", name="work", start_ns=150, end_ns=160, correlation=1, in_graph=True)
    assert by_launch([(100, 200)], calls, [replayed]) == [[replayed]]
    with pytest.raises(CuptiUnavailableError, match="no complete record of a cudaGraphLaunch"):
        by_launch([(100, 200), (300, 400)], calls, [replayed])
