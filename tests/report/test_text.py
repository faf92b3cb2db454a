from pytest_gpuperf.report.text import WIDTH, aligned, table


def test_wide_characters_take_two_columns_and_figures_stay_as_written():
    lines = aligned([["name", "time"], ["漢字漢", "1e3"], ["a\nb", "007"]], "lr")
    assert lines == ["name    time", "------  ----", "漢字漢   1e3", "a        007", "b"]


def test_a_long_name_is_wrapped_to_the_page_and_loses_nothing():
    heading, _, *lines = table(["name", "time"], [["x" * 150, "5 us"]], "lr").split("\n")
    assert len(heading) == WIDTH
    assert "".join(line.split()[0] for line in lines) == "x" * 150


def test_a_cell_steers_neither_the_terminal_nor_a_ci_runner():
    lines = aligned([["\x1b[31m\r", "1"], ["::error::x", "##[error]"]], "ll", ruled=False)
    assert [line.split() for line in lines] == [[r"\x1b[31m\r", "1"], [r"\x3a:error::x", r"##\x5berror]"]]
