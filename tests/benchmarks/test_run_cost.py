import pytest
import run_cost


@pytest.mark.slow
def test_three_regressions_share_their_processes_and_repeat_no_ordinary_test():
    counts = run_cost.trial(run_cost.CASES[-1], seed=0)
    measuring = counts["process"] - 1
    assert 2 <= measuring <= 4
    assert (counts["ordinary"], counts["fixture"]) == (1, measuring + 1)
    assert counts["measured"] + counts["called"] == 30 * measuring
    assert counts["measured"] <= 30 + 3 * (measuring - 1)
