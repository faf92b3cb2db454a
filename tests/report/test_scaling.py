from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import factories
import reports
from pytest_gpuperf.records.benchmark import Relative
from pytest_gpuperf.report.scaling import charts
from pytest_gpuperf.report.speedups import tables
from pytest_gpuperf.report.view import ranked

SIZES = (256, 4096, 1024)
RIVALS = (("fused", 100), ("eager", 200))
DTYPES = ("fp8", "fp16", "bf16", "fp32")


def drawn(cases):
    report = reports.report([], cases)
    return charts(ranked(report), tables(report))[0]


def names(chart):
    return [line.name for line in chart.lines]


def test_rivals_stay_together_over_many_dtypes():
    found = drawn([reports.case("t", ns * n, name, n=n, dtype=d) for name, ns in RIVALS for n in SIZES for d in DTYPES])
    assert [names(chart) for chart in found] == [["eager", "fused"], ["fused"]] * 4
    assert found[1].title == "Speed-up over eager in test_k.py::t, dtype=bf16"
    assert [mark.tip for mark in found[1].lines[0].marks] == [f"fused, n={n}: 2.00x" for n in sorted(SIZES)]


def test_the_chart_has_the_tables_reference_and_figures_also_where_that_is_the_fastest():
    cases = [reports.rival(name, n, ns * n) for name, ns in (("eager", 100), ("fused", 200)) for n in (64, 128, 256)]
    del cases[2]
    (table,), (_, ratios) = tables(reports.report([], cases)), drawn(cases)
    assert ratios.title == "Speed-up over eager in test_k.py::test_norm"
    expected = [f"fused, rows={row.labels[0]}: {row.cells[1].speedup}" for row in table.rows[:2]]
    assert [mark.tip for mark in ratios.lines[0].marks] == expected


def test_a_reference_that_does_not_name_itself_stays_with_its_rival():
    cases = [reports.case("t", ns * n, name, n=n) for name, ns in RIVALS for n in SIZES]
    for index, (each, n) in enumerate(zip(cases, SIZES, strict=False)):
        cases[index] = replace(each, relative=Relative(row={"n": str(n)}, reference="eager", reference_case=f"[{n}]"))
    assert [names(chart) for chart in drawn(cases)] == [["eager", "fused"], ["fused"]]


def test_rivals_without_a_size_are_set_side_by_side():
    times, _ = drawn([reports.case("t", ns, name, dtype=dtype) for name, ns in RIVALS for dtype in DTYPES])
    assert (times.joined, [label for _, label in times.x_ticks]) == (False, sorted(DTYPES))


def test_a_parameter_that_is_no_plain_value_names_its_line_as_in_the_id():
    times, _ = drawn([reports.case("t", ns * n, words=name, n=n) for name, ns in RIVALS for n in SIZES])
    assert names(times) == ["eager", "fused"]


def test_without_rivals_each_other_parameter_has_a_line():
    (times,) = drawn([reports.case("t", 10 * n, n=n, m=n, k=kind) for kind in "ab" for n in SIZES])
    assert (names(times), times.joined) == (["k=a", "k=b"], True)


@pytest.mark.parametrize("as_shape", [False, True])
def test_pairs_that_lie_on_no_one_scale_are_not_joined(as_shape):
    pairs = [(64, 1024), (1024, 64), (256, 4096), (4096, 8)]
    (times,) = drawn(
        [reports.case("t", m * n, **{"shape": (m, n)} if as_shape else {"m": m, "n": n}) for m, n in pairs]
    )
    assert not times.joined
    assert [label.strip("()") for _, label in times.x_ticks] == ["4096, 8", "64, 1024", "1024, 64", "256, 4096"]
    assert [len(line.marks) for line in times.lines] == [4]


def test_the_command_writes_each_chart_as_a_file(gpuperf, tmp_path):
    cases = [
        reports.case("t", ns * n, name, n=n, dtype=d) for name, ns in RIVALS for n in SIZES for d in ("a", "../<b>")
    ]
    factories.write(tmp_path / "r.json", *cases, kind="results")
    assert gpuperf("report", "r.json", "--plots=plots").status == 0
    expected = [f"test_k-t-dtype-{dtype}-{kind}.svg" for dtype in "ab" for kind in ("speedup", "time")]
    assert sorted(file.name for file in (tmp_path / "plots").iterdir()) == expected
    texts = [text.text for text in ElementTree.parse(tmp_path / "plots" / expected[2]).iterfind("{*}text")]
    assert {"Speed-up over eager in test_k.py::t, dtype=../<b>", "fused", "2x", str(factories.H100)} <= {*texts}

    factories.write(tmp_path / "r.json", factories.benchmark(), kind="results")
    assert "nothing to plot" in gpuperf("report", "r.json", "--plots=plots").text
