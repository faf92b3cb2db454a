"""The page, in headless Chromium with the network off."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

import factories
import reports
from browser import Browser, chromium
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.benchmark import Workload
from pytest_gpuperf.records.device import Conditions, Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report import html, markdown
from pytest_gpuperf.report.summary import summary
from pytest_gpuperf.store.gpu_entries import downsampled

IDS = ".row .id"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not chromium():
        pytest.skip("Chromium is not on PATH")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(report, history=tuple, **how):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        path.write_text(html.page(report, history), encoding="utf-8")
        browser.open(path, **how)
        browser.settle()
        return browser

    yield show
    assert browser.complaints() == []
    assert not browser.evaluate("/NaN|Infinity|undefined/.test(document.querySelector('main').innerHTML)")


def plots(page):
    return page.evaluate("[...document.querySelectorAll('.detail figure')].map(each => each.dataset.plot)")


def test_the_table_starts_with_failures_and_sorts_by_value(show):
    old = [factories.benchmark(name, ns) for name, ns in (("a9", 900_000), ("a10", 2e6), ("b", 10_000))]
    page = show(reports.report(old, [*old[:2], factories.benchmark("b", 20_000), factories.benchmark("new", 500)]))

    def order():
        return [name.partition("::")[2] for name in page.texts(IDS)]

    assert order() == ["b", "new", "a10", "a9"]
    page.click("#table thead button", 3)
    assert order() == ["a10", "a9", "b", "new"]
    page.click("#table thead button", 3)
    assert order() == ["b", "a9", "a10", "new"]
    page.click("#table thead button", 0)
    assert order() == ["a9", "a10", "b", "new"]
    assert page.evaluate("document.querySelector('.detail').previousSibling.textContent").startswith("test_k.py::b")
    page.click("#verdicts .unchanged")
    assert order() == ["a9", "a10"]


def test_a_failure_opens_with_its_explanation_and_every_plot(show):
    def entry(ns, clock, **fields):
        samples = ns * np.random.default_rng(0).normal(1, 0.002, 20_000)
        samples[[7, 12_345]] = 3 * ns
        states = Conditions(before=factories.state(), during=factories.state(sm_clock_mhz=clock, temperature_c=61))
        run = {"samples_ns": samples, "outliers": 2, "warmup_ns": (2 * ns,) * 5, "conditions": states}
        return factories.benchmark(processes=2, each_run=run, **fields)

    new = entry(150_000, 1995, environment=factories.environment(versions={"driver": "2"}))
    old = downsampled(entry(100_000, 1980, environment=factories.environment(versions={"driver": "1"})))
    page = show(reports.report([old], [new]))
    assert plots(page) == ["distribution", "launches", "clock", "temperature"]
    assert "100 us -> 150 us" in page.texts(".finding")[0]
    assert "driver 1 -> 2" in page.texts(".detail li")
    assert page.texts("[data-plot=distribution] .legend span") == ["baseline, median 100 us", "now, median 150 us"]
    assert page.texts("circle.outliers")[:2] == ["launch 13: 450 us", "launch 12351: 450 us"]
    assert len(page.texts("circle.warmup")) == 10
    assert "during: 1995 MHz" in page.texts("[data-plot=clock] circle")
    assert "during: 61 \u00b0C" in page.texts("[data-plot=temperature] circle")
    page.click(IDS)
    assert plots(page) == []


def test_users_text_stays_text(show):
    odd = reports.HOSTILE[0] + reports.HOSTILE[1]
    fields = {"target": Target("cuda", odd), "group": odd, "environment": factories.environment(metadata={odd: odd})}
    old, new = (
        [
            factories.benchmark(name, ns, workload=Workload(parameters={odd: str(index)}), **fields)
            for index, name in enumerate(reports.HOSTILE)
        ]
        for ns in (100_000, 150_000)
    )
    page = show(reports.report(old, new, baseline=odd, problems=[odd], warnings=[odd], failed_tests={odd: odd}))
    assert set(page.texts(IDS)) == set(reports.HOSTILE)
    assert all(odd in text for text in page.texts(".notice:not(:empty, [hidden])"))
    assert odd in page.texts(".facts td")
    page.click(IDS, 2)
    page.reload()
    assert len(page.texts(".detail")) == 2
    assert odd in page.texts("[data-plot=time] text")
    assert page.evaluate("[window.broken, document.querySelector('img')]") == [None, None]


def test_entries_without_launches_have_no_made_up_plots(show):
    summarized = factories.benchmark("other", each_run={"summarized": True})
    single = factories.benchmark("single", processes=1, each_run={"samples_ns": [0]})
    page = show(
        reports.report([reports.compiled()], [reports.compiled(registers=64, local_bytes=16), summarized, single])
    )
    page.click(IDS, 1)
    assert plots(page) == []
    compiled, other = page.texts(".detail")
    assert "registers 32 -> 64" in compiled
    assert "only summary figures" in other
    page.click(IDS, 2)
    assert plots(page) == ["distribution", "launches"]


def test_the_address_holds_the_state_and_an_id_can_be_selected(show):
    page = show(reports.changed(slow=150_000, a1=100_000, a2=101_000, b=100_000))
    page.click(IDS)
    page.reload()
    assert page.texts(".detail") == []
    page.type("#filter", "::a")
    page.click("#verdicts .unchanged")
    page.click("#table thead button", 4)
    page.click(IDS, 1)
    page.reload()
    assert page.texts(IDS) == ["test_k.py::a2", "test_k.py::a1"]
    assert page.texts("[aria-pressed=true], .row:has(+ .detail) .id") == ["3 unchanged", "test_k.py::a1"]
    page.press(IDS, clicks=3)
    assert page.evaluate("getSelection().toString().trim()") == "test_k.py::a2"
    assert len(page.texts(".detail")) == 1


def test_a_link_in_the_markdown_opens_its_benchmark_on_its_gpu(show, monkeypatch):
    monkeypatch.setenv(markdown.PAGE_URL, "page.html")
    name = "t.py::z[a b&c=(d)#%+]"
    (result,) = reports.report([], [factories.benchmark(processes=1)]).results
    both = reports.report([], [factories.benchmark(name, target=gpu) for gpu in (factories.A100, factories.H100)])
    report = Report(results=[*(replace(result, id=f"a{n}") for n in range(150)), *both.results])
    fragment = re.findall(r"\(page.html(#\S+)\)", markdown.markdown(report))[-1]
    page = show(report, fragment=fragment)
    assert page.texts(".row:has(+ .detail) .benchmark-cell") == [f"{name}{factories.H100}"]
    assert 0 <= round(page.boxes(".row:has(+ .detail)")[0]["top"]) < 900
    page.evaluate("new Promise((go) => { addEventListener('hashchange', () => go()); location.hash = 'open=gone' })")
    assert page.texts("#absent") == ["This page has no benchmark gone."]


def test_on_a_phone_nothing_is_too_wide_or_too_small_and_a_tap_shows_a_value(show):
    name = "test_with_a_name_that_is_much_longer_than_a_phone_is_wide"
    old, new = ([reports.case(name, ns * n, n=n) for n in (1, 2, 4)] for ns in (100_000, 150_000))
    page = show(reports.report(old, new), width=390, height=800)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    together = [page.boxes(part)[0] for part in (IDS, ".row .verdict", ".change-cell")]
    assert max(box["bottom"] for box in together) - together[0]["top"] < 100
    labels = page.boxes("svg text")
    assert min(box["height"] for box in labels) >= 11
    assert all(box["left"] >= 0 and box["right"] <= 390 for box in (*together, *labels))
    page.press("#scaling circle")
    assert page.texts("#scaling output") == ["n=1: 150 us, baseline 100 us"]


def test_failures_on_any_metric_can_be_found_and_say_what_changed(show):
    old = [reports.with_memory(name, 8, group="norms") for name in ("grew", "same")]
    new = [reports.with_memory("grew", 16, group="norms"), old[1], reports.compiled(local_bytes=16)]
    page = show(reports.with_missing(reports.report([*old, reports.compiled()], new), gone="its test was skipped"))
    assert page.texts("#missing li") == ["test_k.py::gone: its test was skipped"]
    page.click("[value=failing]")
    assert page.texts(".row .verdict") == ["regressed, fails", "memory regressed, fails"]
    compiled, memory = page.texts(".row .changes")
    assert "local memory 0 B -> 16 B" in compiled
    assert "peak memory 8 MiB -> 16 MiB" in memory
    assert page.texts(".memory-cell") == ["n/a", "16 MiB"]
    page.click("[value=unchanged]")
    assert page.texts(IDS) == ["test_k.py::same"]
    page.click("[value=unchanged]")
    for words, found in (("norms", ["grew", "same"]), ("SM_90", ["test_k"])):
        page.type("#filter", words)
        assert page.texts(IDS) == [f"test_k.py::{name}" for name in found]


def test_the_row_has_the_terminals_figure_and_only_real_changes_stand_out(show):
    def entry(times, **versions):
        runs = tuple(factories.run(ns, origin="extra") for ns in times)
        return factories.benchmark(runs=runs, bytes=1e6, environment=factories.environment(versions=versions))

    old, new = entry([50_000] * 5, a="1", b="1", c="1"), entry([78_000] * 3 + [86_000] * 2, d="1", c="2", b="1", a="1")
    report = reports.report([old], [new])
    page = show(report)
    (now,) = page.texts(".now-cell")
    assert f" {now} " in summary(report)
    assert (
        f"for this run, 81.11 us is the mean of the processes that count, and the table's {now}"
        in page.texts(".finding")[0]
    )
    assert "for the baseline" not in page.texts(".finding")[0]
    assert page.texts(".differs > *") == ["c", "1", "2"]


def test_a_measurement_is_not_blamed_for_the_regression_of_another_in_its_test(show):
    old = [reports.case(test, 100_000, name, n=1) for test, name in (("t", "a"), ("t", "b"), ("wrong", "c"))]
    new = [replace(each, test_failed=True) for each in (reports.case("t", 150_000, "a", n=1), *old[1:])]
    page = show(reports.report(old, new, failed_tests={old[2].test: "assert 1 == 2"}))
    assert ["test failed" in text for text in page.texts(".warnings-cell")] == [False, False, True]


def test_speedups_have_a_table_and_charts_that_fit_a_phone(show):
    times = {"eager": 300_000, "<i>fused": 100_000, "compiled": 150_000}
    cases = [reports.rival(name, n, ns, extra_info={"model": "7B"}) for name, ns in times.items() for n in (256, 1024)]
    page = show(reports.report([], cases, baseline=None), width=390)
    assert page.texts("#speedups tr:first-child th") == ["rows", *times]
    assert page.texts("#speedups tr:last-child > *") == ["geometric mean", "", "3.00x", "2.00x"]
    assert page.boxes("#speedups table")[0]["right"] <= 390
    assert set(page.texts("#scaling [data-plot=time] .legend span")) == set(times)
    in_table = " ".join(page.texts("#speedups td:nth-child(3) > :is(b, span)")[:2])
    assert page.texts("#scaling [data-plot=speedup] circle")[0] == f"<i>fused, rows=256: {in_table}"
    page.click(IDS)
    assert "model=7B" in page.texts(".facts td")


def test_a_baselines_history_is_in_time_order_with_its_steps_in_the_rows(show):
    def entry(name, day, ns):
        when = factories.environment(commit=f"c{day:02}", measured_at=f"2025-01-{day:02}T00:00:00Z")
        return factories.benchmark(name, ns + 20 * (day % 3), environment=when, processes=1)

    after = {"flat": 100_000, "down": 70_000, "up": 120_000}
    history = [entry(name, day, 100_000 if day < 15 else after[name]) for day in range(1, 31, 2) for name in after]
    page = show(reports.report([], history[:3], baseline=None), lambda: history)
    assert page.texts("h1, .row .verdict") == ["History of 3 benchmarks", "slower", "faster", "steady"]
    assert page.texts(".move") == ["step +20.0%", "step -30.0%"]
    assert page.texts(".now-cell")[0] == "120.1 us"
    page.click(IDS, 0)
    assert page.boxes(".own")[0]["x"] < page.boxes("[data-plot=history] circle")[0]["x"]
    assert re.search("at c15 .*, after c13", page.texts(".step")[0])
    assert "c15" in page.texts("[data-plot=history] text")
    page.click(IDS, 1)
    slower, faster = page.evaluate("[...document.querySelectorAll('.step')].map(each => getComputedStyle(each).fill)")
    assert slower != faster

    page = show(reports.report(history[-1:], [entry("up", 31, 150_000)]), lambda: history)
    assert page.texts(".row .verdict, .move") == ["earlier step +20.0%, not from this change", "regressed, fails"]
    *_, last, own = page.boxes("[data-plot=history] circle")
    assert own["x"] > last["right"]


def test_an_unreadable_history_is_a_warning():
    def history():
        raise GpuperfError("it is truncated")

    text = html.page(reports.changed(a=100_000), history)
    assert "the history is not shown: it is truncated" in text
    assert "test_k.py::a" in text


def test_a_large_page_draws_only_what_is_asked_for(show):
    (result,) = reports.report([], [factories.benchmark(processes=1)]).results
    last = reports.report([], [factories.benchmark("z_last", 7_000)]).results
    page = show(Report(results=[*(replace(result, id=f"a{n}") for n in range(700)), *last]))
    assert (len(page.texts(IDS)), page.texts("svg")) == (html.FIRST_ROWS, [])
    page.click("#more")
    assert page.texts("#count") == ["600 of 701 shown"]
    page.type("#filter", "Z_la")
    page.click(IDS)
    assert page.texts("[data-plot=distribution] .legend") == ["now, median 7 us"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_colour_scheme_and_can_leave_it(show, scheme):
    page = show(Report(results=[]), scheme=scheme)

    def is_light():
        return page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"

    assert page.texts("h1") == ["Nothing was compared"]
    assert is_light() == (scheme == "light")
    page.click("#theme")
    assert is_light() == (scheme == "dark")


def test_a_shared_address_brings_the_row_that_was_opened_into_the_same_view(show):
    page = show(reports.changed(a_slow=150_000, **{f"a{n}": 100_000 + n for n in range(60)}, other=100_000))
    page.type("#filter", "::a")
    page.click("#table thead button", 4)
    page.click(IDS, 50)
    name = page.texts(IDS)[50]
    link = page.evaluate("[...document.querySelectorAll('.detail a')].at(-1).hash")
    for fragment in (page.evaluate("location.hash"), link):
        page = show(reports.changed(a_slow=150_000, **{f"a{n}": 100_000 + n for n in range(60)}), fragment=fragment)
        assert page.texts(IDS)[50] == name
        assert 0 <= round(page.boxes(".row")[50]["top"]) < 900


def test_what_the_rows_show_is_found_and_an_empty_table_says_why(show):
    sized = factories.benchmark("t[gr\\xf6\\xdfe]", workload=Workload(parameters={"n": "'größe'"}))
    history = reports.history(*[100] * 4, *[120] * 4, name="stepped")
    page = show(
        reports.report([factories.benchmark("b")], [factories.benchmark("b", 2e5), sized, history[-1]]), lambda: history
    )
    for words, found in (("step +20", "stepped"), ("fails", "b"), ("Größe", "t[größe]")):
        page.type("#filter", words)
        assert page.texts(IDS) == [f"test_k.py::{found}"]
    page = show(reports.changed(a=100_000), fragment="#show=failing")
    assert page.boxes("#none")
    assert page.texts("#none span") == ["No benchmark is failing. "]
    page.click("#none button")
    assert page.texts(IDS) == ["test_k.py::a"]


def test_on_a_phone_the_worst_row_and_its_cause_are_on_the_first_screen(show):
    old = [reports.case("t", 100_000, n=n) for n in range(1, 5)]
    new = [reports.case("t", ns, n=n) for n, ns in enumerate((150_000, 100_000, 50_000, 100_000, 100_000), 1)]
    page = show(
        reports.with_missing(reports.report(old, new, warnings=["x " * 99]), a="why", b="why"), width=390, height=640
    )
    assert page.boxes(".detail li")[0]["bottom"] < 640
    page.type("#filter", "regressed")
    assert page.texts("#kept") == ["1 of 7 match"]


def test_the_keyboard_follows_what_a_button_shows(show):
    cases = [reports.case(f"t{test}", n=n) for test in range(8) for n in range(1, 15)]
    page = show(reports.report([], cases))
    for button, within in (("#more", ".row"), ("[data-to=scaling]", "#scaling"), ("#scaling .more button", "figure")):
        page.press(button)
        assert page.evaluate(f"Boolean(document.activeElement.closest('{within}'))")


def test_a_compiled_kernels_history_names_the_commit_that_made_it_spill(show):
    history = reports.compiled_history(0, 0, 16, 16)
    page = show(reports.report([], history[-1:], baseline=None), lambda: history)
    assert page.texts(".row .verdict, .move") == ["code regressed", "regressed"]
    _, first, changed = page.texts(".builds tr")
    assert ("c00" in first, "c02" in changed, "spills 16 bytes" in changed) == (True, True, True)
