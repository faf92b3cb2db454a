import numpy as np
import pytest

import reports
from pytest_gpuperf.report.history import PLAIN, history_tables, pasts
from pytest_gpuperf.report.markdown import markdown


def past(*times_us):
    (found,) = pasts(reports.history(*times_us)).values()
    return found


@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize(
    ("levels", "label"), [((100, 130, 100), "no net change"), ((100, 40, 70), "faster"), ((100, 80, 130), "slower")]
)
def test_the_label_agrees_with_the_first_and_the_latest_figure(levels, label, each):
    found = past(*np.repeat(levels, each))
    assert found.label in (label, "steady" if label == "no net change" else label)


def test_a_change_at_the_latest_commit_comes_first():
    latest, stepped = past(*[100] * 11, 150), past(*[100] * 6, *[200] * 6)
    assert (latest.label, [event.brief for event in latest.moves()]) == ("slower", ["latest change +50.0%"])
    assert latest.urgency < stepped.urgency < past(*[100] * 12).urgency


@pytest.mark.parametrize("processes", [1, 5])
def test_noise_between_processes_is_not_stated_as_a_step(processes):
    times = 100 * np.random.default_rng(0).lognormal(0, 0.05, (60, 12, processes))
    events = [event for series in times for event in past(*map(tuple, series)).moves()]
    assert [event.text for event in events if event.brief.startswith("step")] == []


def test_a_compiled_kernel_shows_its_resources_and_the_commit_that_changed_them():
    text = history_tables(pasts(reports.compiled_history(0, 0, 16, 16)), PLAIN)
    assert "0 B -> 16 B" in text
    assert "regressed at c02" in text


def test_the_markdown_of_a_baseline_shows_its_history():
    history = reports.history(*[100] * 4, *[120] * 4)
    text = markdown(reports.report([], history[-1:], baseline=None), recorded=lambda: history)
    assert "History of 1 benchmark" in text
    assert "step of +20.0% (100 us -> 120 us) at c04" in text
