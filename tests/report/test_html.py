"""The page, in headless Chromium with the network off."""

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
from pytest_gpuperf.report import html
from pytest_gpuperf.store.downsample import downsampled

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
        (tmp_path / "page.html").write_text(html.page(report, history), encoding="utf-8")
        browser.open(tmp_path / "page.html", **how)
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
    page.click("#table thead button", 2)
    assert order() == ["a10", "a9", "b", "new"]
    page.click("#table thead button", 2)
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
    assert all(odd in text for text in page.texts(".notice"))
    assert odd in page.texts(".facts td")
    assert odd in page.texts("[data-plot=scaling] text")
    assert page.evaluate("[window.broken, document.querySelector('img')]") == [None, None]


def test_entries_without_launches_have_no_made_up_plots(show):
    summarized = factories.benchmark("other", each_run={"summarized": True})
    single = factories.benchmark("single", processes=1, each_run={"samples_ns": [0]})
    page = show(
        reports.report([reports.compiled()], [reports.compiled(registers=64, local_bytes=8), summarized, single])
    )
    page.click(IDS, 1)
    assert plots(page) == []
    compiled, other = page.texts(".detail")
    assert "registers 32 -> 64" in compiled
    assert "only summary figures" in other
    page.click(IDS, 2)
    assert plots(page) == ["distribution", "launches"]


def test_a_parametrised_test_has_a_line_for_each_other_parameter(show):
    found = [
        factories.benchmark(
            f"t[{kind}{n}]", 10 * n, workload=Workload(parameters={"n": f"{n}", "m": f"{n}", "k": kind})
        )
        for kind in "ab"
        for n in (256, 4096, 1024)
    ]
    page = show(reports.report(found, found))
    assert page.texts("#scaling .legend span") == ["k=a", "k=b", "baseline"]
    assert [tip.partition(":")[0] for tip in page.texts("#scaling circle")] == ["m 256", "m 1024", "m 4096"] * 2


def test_history_is_plotted_with_its_step(show):
    def entry(day, ns):
        when = factories.environment(commit=f"c{day:02}", measured_at=f"2025-01-{day:02}T00:00:00Z")
        return factories.benchmark(ns=ns + 20 * (day % 3), environment=when)

    history = [entry(day, 100_000 if day < 11 else 120_000) for day in range(1, 21)]
    page = show(reports.report(history[-1:], history[-1:]), lambda: history)
    assert len(page.texts("[data-plot=history] circle")) == 21
    (step,) = page.texts("[data-plot=history] .step")
    assert "commit c11" in step


def test_an_unreadable_history_is_a_warning():
    def history():
        raise GpuperfError("it is truncated")

    text = html.page(reports.changed(a=100_000), history)
    assert "the history is not plotted: it is truncated" in text
    assert "test_k.py::a" in text


def test_a_large_page_draws_only_what_is_asked_for(show):
    (result,) = reports.report([], [factories.benchmark(processes=1)]).results
    last = reports.report([], [factories.benchmark("z_last", 7_000)]).results
    page = show(Report(results=[*(replace(result, id=f"a{n}") for n in range(700)), *last]))
    assert (len(page.texts(IDS)), page.texts("svg")) == (html.FIRST_ROWS, [])
    page.click("#more")
    assert page.texts("#count") == ["600 of 701 shown"]
    page.evaluate("{ const box = byId('filter'); box.value = 'Z_la'; box.dispatchEvent(new Event('input')) }")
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
