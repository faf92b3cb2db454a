"""Several GPUs of one model under one baseline."""

import pytest

from factories import benchmark, environment, fail_on
from pytest_gpuperf.gate.gate import Gate, change_test
from pytest_gpuperf.gate.trends import trends
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.store.gpu_entries import MOST_GPUS
from pytest_gpuperf.store.storage import Storage
from repositories import git


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path / ".gpuperf", change_test=change_test)


def on(gpu, us, day=1, commit=None, slowness=1.0, **fields):
    measured = environment(measured_at=f"2025-01-{day:02}T00:00:00Z", card=gpu, commit=commit)
    each_run = {"launches": 20, "controls": {"memory": 1000 * slowness}}
    fields = {"footprint": Footprint(peak_bytes=64 << 20), "each_run": each_run} | fields
    return benchmark(ns=us * 1000, environment=measured, **fields)


def held(entries):
    return {entry.environment.card: round(entry.median_s * 1e6) for entry in entries}


@pytest.mark.parametrize("how", ["save", "append"])
@pytest.mark.parametrize(
    ("saves", "left"),
    [
        ([("a", 100), ("b", 96, {"slowness": 0.96}), ("a", 101)], {"a": 101, "b": 96}),
        ([("a", 100), *[("b", 105, {"slowness": 1.05})] * 2], {"a": 100, "b": 105}),
        ([("a", 100), ("b", 120)], {"b": 120}),
        ([("a", 100), ("b", 80)], {"b": 80}),
        ([("b", 98), ("a", 100), ("b", 103), ("b", 103)], {"b": 103}),
        ([("a", 100), ("b", 100), ("b", 102), ("b", 104), ("b", 106), ("b", 108)], {"b": 108}),
        ([("a", 100), ("b", 100, {"method": Method("graph", "cold")})], {"b": 100}),
        ([("a", 100), ("b", 100, {"version": 2})], {"b": 100}),
        ([("a", 100), ("b", 100, {"footprint": Footprint(peak_bytes=96 << 20)})], {"b": 100}),
        ([(None, 100), ("a", 101)], {"a": 101}),
    ],
)
def test_an_entry_lasts_as_long_as_the_code_that_it_measured(storage, tmp_path, how, saves, left):
    git(tmp_path, "init")
    for day, (gpu, us, *fields) in enumerate(saves, 1):
        git(tmp_path, "commit", "--allow-empty", "-m", day)
        entry = on(gpu, us, day, git(tmp_path, "rev-parse", "HEAD"), **dict(*fields))
        storage.update("b", [entry]) if how == "save" else storage.append("b", [entry], partial=False)
    assert held(storage.require("b@HEAD", tmp_path).benchmarks) == left
    assert how == "append" or held(storage.require("b").benchmarks) == left
    assert len(storage.history("b")) == len(saves)


def test_a_slowdown_that_another_gpu_could_not_prove_still_fails_on_the_first(storage):
    def judge(new):
        return Gate(storage.require("b").benchmarks, fail_on()).judge(new)

    storage.update("b", [on("a", 100)])
    assert judge(on("b", 104.9, slowness=1.04)).verdict == "inconclusive"
    storage.update("b", [on("b", 104.9, day=2, slowness=1.04)])
    assert judge(on("a", 107)).fails
    assert judge(on("c", 107)).comparison.baseline_s == pytest.approx(104.9e-6, rel=0.002)


def test_the_latest_gpus_are_kept(storage):
    for day in range(1, MOST_GPUS + 3):
        storage.update("b", [on(f"g{day:02}", 100, day)])
    assert sorted(held(storage.require("b").benchmarks)) == [f"g{day:02}" for day in range(3, MOST_GPUS + 3)]


def test_the_commands_tell_gpus_apart(storage, gpuperf):
    storage.update("b", [on("aaa", 100), on("bbb", 104, day=2)])
    storage.update("later", [on("aaa", 104, day=3), on("ccc", 104, day=4)])
    assert "(2 GPUs) 1 " in gpuperf("list").text
    assert gpuperf("show", "b").text.startswith("GPU aaa ")
    assert "GPU bbb" in gpuperf("show", "b", "test_a").text
    assert "Against b: 1 regressed" in gpuperf("compare", "b", "later").text
    assert gpuperf("save", "b", "copy").status == 0
    assert gpuperf("prune", "copy", "--gpu=aaa").status == 0
    assert held(storage.require("copy").benchmarks) == {"bbb": 104}


@pytest.mark.parametrize("gpus", ["aaaabbbb", "aabbaabb", "abababab"])
def test_another_gpu_is_no_step_and_hides_none(gpus):
    def steps(slowdown):
        times = [100 * (1.04 if gpu == "b" else 1) * (slowdown if day > 5 else 1) for day, gpu in enumerate(gpus)]
        (trend,) = trends([on(gpu, us, day) for day, (gpu, us) in enumerate(zip(gpus, times, strict=True), 1)])
        assert trend.drift is None
        return [step.index for step in trend.steps]

    assert (steps(1), steps(1.06)) == ([], [6])
