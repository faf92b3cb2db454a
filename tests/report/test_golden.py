"""Whole outputs, so that a change of wording is reviewed in one place. GPUPERF_UPDATE_GOLDEN=1 writes them again."""

import os
from pathlib import Path

import pytest

import factories
import reports
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.report.annotations import annotations
from pytest_gpuperf.report.contents import details, overview
from pytest_gpuperf.report.csv import spreadsheet
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.history import PLAIN, history_tables, pasts
from pytest_gpuperf.report.markdown import markdown
from pytest_gpuperf.report.summary import closing_lines, summary

GOLDEN = Path(__file__).with_name("golden")


def mixed():
    """A run with a slowdown, more memory, a spill, a speed-up, and a benchmark each that is new, fine and missing."""

    def on(driver):
        return factories.environment(commit="0123456789abcdef", versions={"driver": driver})

    old = [
        factories.benchmark("test_slower", environment=on("570")),
        reports.with_memory("test_memory", 8),
        reports.compiled(),
        factories.benchmark("test_faster"),
        factories.benchmark("test_same", bytes=1e8),
    ]
    new = [
        factories.benchmark("test_slower", 120_000, environment=on("580"), each_run={"bimodal": True}),
        reports.with_memory("test_memory", 16),
        reports.compiled(registers=64, local_bytes=16),
        factories.benchmark("test_faster", 80_000),
        old[-1],
        factories.benchmark("test_new", policy=Policy(gate=False)),
    ]
    return reports.with_missing(reports.report(old, new), test_gone="it no longer exists")


def terminal(report):
    return "\n".join([summary(report), *closing_lines(report)])


def failure(index):
    report = mixed()
    return failure_message(report.results[index], report.old(report.results[index]), "baseline")


def rivals():
    times = {"eager": 300_000, "fused": 100_000}
    return reports.report(
        [], [reports.rival(name, n, ns * n) for name, ns in times.items() for n in (1, 4)], baseline=None
    )


def recorded():
    return [*reports.history(*[100] * 4, *[120] * 4, 150), *reports.compiled_history(0, 0, 16)]


OUTPUTS = {
    "summary.txt": lambda: terminal(mixed()),
    "speedups.txt": lambda: terminal(rivals()),
    "failure_of_time.txt": lambda: failure(0),
    "failure_of_memory.txt": lambda: failure(1),
    "failure_of_resources.txt": lambda: failure(2),
    "comment.md": lambda: markdown(mixed()),
    "annotations.txt": lambda: "\n".join(annotations(mixed(), lambda test: None)),
    "results.csv": lambda: spreadsheet(rivals()).replace("\r", ""),
    "show.txt": lambda: f"{overview(recorded()[:1])}\n\n{details(recorded()[0])}",
    "history.txt": lambda: history_tables(pasts(recorded()), PLAIN),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_whole_output_is_as_it_was_reviewed(name):
    text = OUTPUTS[name]().rstrip() + "\n"
    if os.environ.get("GPUPERF_UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(text, encoding="utf-8")
    assert text == (GOLDEN / name).read_text(encoding="utf-8")
