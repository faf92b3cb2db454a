import csv
import io

import pytest
from msgspec.structs import replace

import reports
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.report.csv import spreadsheet


def rows(report):
    return list(csv.DictReader(io.StringIO(spreadsheet(report).encode().decode("utf-8-sig"), newline="")))


def test_figures_are_plain_numbers_and_unknown_is_empty():
    (row,) = rows(reports.changed(a=50_000))
    assert (row["id"], row["verdict"], row["fails"], row["launches"]) == ("test_k.py::a", "improved", "0", "1000")
    assert float(row["median_s"]) == pytest.approx(50e-6, rel=0.01)
    assert float(row["change"]) == pytest.approx(-0.5, abs=0.01)
    assert row["bytes_per_s"] == row["registers"] == ""


def test_a_compiled_kernel_has_resources_and_no_time():
    (row,) = rows(reports.report([], [reports.compiled()]))
    assert (row["registers"], row["median_s"], row["runs"]) == ("32", "", "0")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "007", "1e5", "3/4", "TRUE", "mar-1", ".5"])
def test_what_a_spreadsheet_would_convert_stays_text(text):
    (result,) = reports.changed(a=100_000).results
    result = replace(result, id=text, benchmark=replace(result.benchmark, group=text))
    (row,) = rows(Report(results=[result]))
    assert row["id"] == row["group"] == f"'{text}"


def test_other_ids_come_back_as_they_are():
    names = [name for name in (*reports.HOSTILE, "marker.py::a") if name[0].isalpha()]
    report = reports.changed(**dict.fromkeys(names, 100_000))
    assert {row["id"] for row in rows(report)} == set(names)
    assert spreadsheet(report).startswith("\ufeff")
    assert spreadsheet(reports.changed(a=100_000)).startswith('"id"')
