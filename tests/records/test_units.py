import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.records import units


@pytest.mark.parametrize(("text", "fraction"), [("2.5%", 0.025), (" 3 % ", 0.03), (".5%", 0.005), ("+150%", 1.5)])
def test_percentages(text, fraction):
    assert units.parse_percent(text) == pytest.approx(fraction)


@pytest.mark.parametrize(("value", "advice"), [(5, "'5%'"), ("5", "'5%'"), (0.05, "'5%'")])
def test_a_bare_number_is_ambiguous(value, advice):
    with pytest.raises(GpuperfError, match=f"ambiguous.*{advice}"):
        units.parse_percent(value)


@pytest.mark.parametrize("value", ["", "0%", "-1%", "nan%", "inf%", "2,5%", "5%%", "five", True])
def test_bad_percentages(value):
    with pytest.raises(GpuperfError, match="percentage"):
        units.parse_percent(value)


@pytest.mark.parametrize("text", ["50us", "under 50 us", "<50 \u00b5s", "50\u03bcs", "0.05ms", "50000 ns"])
def test_durations(text):
    assert units.parse_duration(text) == pytest.approx(50e-6)


@pytest.mark.parametrize("value", [50, 5e-5, "50", "0us", "-1ms", "over 50 us", "50 m", "us"])
def test_bad_durations(value):
    with pytest.raises(GpuperfError, match="with a unit"):
        units.parse_duration(value)


@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(1e-9, 1e5))
def test_a_written_duration_reads_back_as_a_budget(seconds):
    assert units.parse_duration(units.duration(seconds)) == pytest.approx(seconds, rel=1e-3)


def test_figures_as_people_read_them():
    assert [units.duration(value) for value in (20.48e-6, 2.0)] == ["20.48 us", "2 s"]
    assert (units.rate(3.35e12, "B"), units.size(48 * 1024)) == ("3.35 TB/s", "48 KiB")
    assert [units.change(value) for value in (0.052, -0.0001, 1.5)] == ["+5.2%", "+0.0%", "+150%"]
    assert [units.counted(2, noun) for noun in ("run", "process", "launch")] == ["2 runs", "2 processes", "2 launches"]


def test_unknown_is_not_zero():
    written = units.duration(None), units.rate(None, "B"), units.size(None), units.percent(None), units.change(None)
    assert set(written) == {"n/a"}


@pytest.mark.parametrize(("names", "text"), [("", ""), ("ab", "a, b"), ("abcde", "a, b and 3 more")])
def test_a_long_list_ends_with_a_count(names, text):
    assert units.listed(list(names), most=2) == text
