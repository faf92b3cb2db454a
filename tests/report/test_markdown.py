import re
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

import factories
import reports
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.records.result import Cause
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report import outputs
from pytest_gpuperf.report.markdown import PAGE_URL, STEP_SUMMARY_BYTES, markdown


def rendered(text):
    return ElementTree.fromstring(f"<page>{MarkdownIt().enable(['table', 'strikethrough']).render(text)}</page>")


def rows(page):
    return [["".join(cell.itertext()) for cell in row] for row in page.iterfind(".//tbody/tr")]


@pytest.fixture(scope="module")
def large():
    slow, same = reports.changed(slow=150_000, same=100_000).results
    name = "test_k.py::test_" + "\u00e9" * 100
    return Report(results=[replace(same if n % 2 else slow, id=f"{name}[{n}]") for n in range(1000)])


def test_the_worst_regression_comes_first_with_its_explanation():
    old = [factories.benchmark(name, environment=factories.environment(versions={"driver": "1"})) for name in "abcd"]
    now = factories.environment(versions={"driver": "2"})
    times = {"a": 100_000, "b": 50_000, "c": 110_000, "d": 150_000}
    text = markdown(reports.report(old, [factories.benchmark(*pair, environment=now) for pair in times.items()]))
    assert text.startswith("## gpuperf: 2 of 4 benchmarks fail")
    explained = text[: text.index("### Fails: `test_k.py::c`")]
    assert all(part in explained for part in ("::d`", "100 us -> 150 us (+50.0%", "driver 1 -> 2", 'accept="100us'))
    assert [(row[0][-1], row[1]) for row in rows(rendered(text))] == [
        ("d", "regressed, fails"),
        ("c", "regressed, fails"),
        ("b", "improved"),
        ("a", "unchanged"),
    ]
    assert "Cut to fit" not in text


@pytest.mark.parametrize(
    ("fields", "headline"),
    [
        ({}, "No regression in 1 compared benchmark"),
        ({"problems": ["it broke"]}, "This run fails"),
        ({"failed_tests": {"test_b": "it broke"}}, "This run fails"),
        ({"results": []}, "Nothing was compared"),
    ],
)
def test_the_headline_is_good_news_only_if_the_run_is(fields, headline):
    same = [factories.benchmark()]
    text = markdown(reports.report(same, same, **fields))
    assert text.startswith(f"## gpuperf: {headline}\n")
    assert ("it broke" in text) == (headline == "This run fails")


def test_ids_and_other_text_stay_text():
    odd = " ".join(reports.HOSTILE)
    made = reports.changed(**dict.fromkeys(reports.HOSTILE, 150_000))
    results = [replace(result, causes=(Cause("metadata", odd),)) for result in made.results]
    page = rendered(markdown(Report(results=results, baseline="<b>", problems=["1. a\n# b", odd])))
    assert {row[0] for row in rows(page)} == set(reports.HOSTILE)
    assert {len(row) for row in rows(page)} == {6}
    assert {code.text for code in page.iterfind("h3/code")} == set(reports.HOSTILE)
    assert ["".join(item.itertext()) for item in page.iterfind("blockquote/ul/li")] == ["1. a\\n# b", odd]
    assert not {element.tag for element in page.iter()} & {"script", "img", "a", "em", "s", "b", "ol", "h1"}
    for code in page.iter("code"):
        code.text = ""
    assert not re.search(r"@|#1|:smile:|www\.|\$", "".join(page.itertext()))


def test_a_compiled_kernel_shows_its_resources():
    text = markdown(reports.report([reports.compiled()], [reports.compiled(registers=64, local_bytes=16)]))
    assert "registers 32 -> 64" in text
    assert rows(rendered(text))[0][1:5] == ["regressed, fails", "32 -> 64", "0 B", "0 B -> 16 B"]


def test_a_failure_on_memory_reads_as_one():
    (row,) = rows(rendered(markdown(reports.report([reports.with_memory("a", 8)], [reports.with_memory("a", 16)]))))
    assert (row[1], row[5]) == ("memory regressed, fails", "8 MiB -> 16 MiB")


def test_a_slowdown_that_could_not_be_confirmed_is_explained_too():
    (result,) = reports.changed(a=150_000).results
    doubtful = replace(result.judgements[0], verdict=Verdict.INCONCLUSIVE, fails=False, reason="it is noisy")
    text = markdown(Report(results=[replace(result, judgements=(doubtful,))]))
    assert re.search("### May be slower: `test_k.py::a`\n\n- .* it is noisy", text)
    assert rows(rendered(text))[0][1] == "inconclusive, may be slower"


def test_a_table_of_speedups_needs_no_baseline_and_keeps_the_reason_for_a_gap():
    memory = {"footprint": Footprint(peak_bytes=1 << 20)}
    cases = [reports.rival("eager", 64, 200_000), *(reports.rival("a|@b", n, **memory) for n in (64, 128))]
    page = rendered(markdown(reports.report([], cases, baseline=None)))
    table = page.find("table")
    assert ["".join(cell.itertext()) for cell in table.iter("th")] == ["rows", "eager", "a|@b"]
    first, second, mean = rows(table)
    assert re.fullmatch(r"64 200 us 2.00x \[1\.\d+, 2\.\d+]100 us, 1 MiB", " ".join(first))
    assert (second, mean) == (["128", "n/a", "n/a100 us, 1 MiB"], ["geometric mean", "", "2.00x (1 of 2)"])
    assert "eager has no time: it was deselected" in "".join(page.find("ul").itertext())


@pytest.mark.parametrize(("required", "words"), [(1.5, "meets 1.5x"), (3, "misses 3x, fails")])
def test_a_required_speedup_is_in_its_cell(required, words):
    cases = [
        reports.rival("eager", 64, 200_000, 5),
        reports.rival("fused", 64, 100_000, 5, policy=Policy(min_speedup=required)),
    ]
    results = reports.with_speedups(*cases)
    text = markdown(Report(results=results))
    assert f"100 us<br/>{words} |" in text
    assert ("**speed-up regressed, fails**" in text) == ("fails" in words)


def test_every_missing_entry_is_named_with_its_reason():
    reasons = {f"gone{n}": "its test was skipped" for n in range(5)}
    page = rendered(markdown(reports.with_missing(reports.changed(a=100_000), **reasons)))
    assert ["".join(item.itertext()) for item in page.iter("li")] == [f"test_k.py::{n}: {reasons[n]}" for n in reasons]


def test_each_benchmark_links_to_its_place_on_the_page(monkeypatch):
    monkeypatch.setenv(PAGE_URL, "https://pages.invalid/a (1).html")
    page = rendered(markdown(reports.changed(**dict.fromkeys(reports.HOSTILE, 150_000))))
    whole, *links = (urlsplit(link.get("href")) for link in page.iter("a"))
    assert {unquote(link.path) for link in (whole, *links)} == {"/a (1).html"}
    assert sorted(parse_qs(link.fragment)["open"][0] for link in links) == sorted(reports.HOSTILE * 2)


def test_a_comment_is_cut_to_fit_and_says_what_it_lacks(large):
    text = markdown(large)
    assert 60_000 < len(text.encode()) <= 65_536
    page = rendered(text)
    shown = [row[1] for row in rows(page)]
    for noun, count in [
        ("explanation", text.count("### Fails")),
        ("table row", shown.count("regressed, fails")),
        ("unchanged benchmark", shown.count("unchanged")),
    ]:
        assert counted(500 - count, noun) in text.splitlines()[-1]
    assert text.count("### Fails") > 10


def test_a_step_summary_is_appended_to_and_stays_within_its_limit(large, tmp_path, monkeypatch):
    path = tmp_path / "summary"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    path.write_text("earlier" * 120_000)
    for _ in range(2):
        assert outputs.write_reports(large, {"markdown": path}, tuple) == ([path], [])
    text = path.read_text(encoding="utf-8")
    assert text.startswith("earlier" * 120_000 + "\n\n## gpuperf")
    assert text.count("## gpuperf") == 2
    assert 1_000_000 < path.stat().st_size <= STEP_SUMMARY_BYTES

    path.write_bytes(b"x" * (STEP_SUMMARY_BYTES - 10))
    assert "limit" in outputs.write_reports(large, {"markdown": path}, tuple)[1][0]
    assert path.stat().st_size == STEP_SUMMARY_BYTES - 10


def test_a_file_that_cannot_be_written_is_told_in_the_markdown(tmp_path):
    (tmp_path / "file").touch()
    paths = {"markdown": tmp_path / "r.md", "csv": tmp_path / "file" / "r.csv"}
    with pytest.raises(GpuperfError, match="cannot write"):
        outputs.check_paths([*paths.values()])
    written, errors = outputs.write_reports(reports.changed(a=100_000), paths, tuple)
    assert (written, len(errors)) == ([paths["markdown"]], 1)
    assert "cannot write" in paths["markdown"].read_text()
