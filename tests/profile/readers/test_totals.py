"""The layers that have no clock: Proton's, and our results."""

import pytest

import factories
from profile_builder import load
from pytest_gpuperf import profile as explorer
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.store.gpu_entries import downsampled


def node(name, *children, **metrics):
    return {"frame": {"name": name, "type": "function"}, "children": children, "metrics": metrics}


@pytest.mark.parametrize(("time", "count"), [("Time (ns)", "Count"), ("time (ns)", "count")])
def test_a_proton_tree(file, texts, time, count):
    scope = node("matmul", node("gemm", **{time: 4000, count: 4}), flops16=800, bytes=80)
    root = node("ROOT", node("train.py:step@12", scope), node("_Z4fillPfi", **{time: 7, count: 1}), **{time: 0})
    card = {"arch": "90", "bus_width": 5120, "memory_clock_rate": 2619000, "num_sms": 132}
    profile = load(file([root, {"CUDA": {"0": card}}]))
    totals, counters = profile.totals, profile.counters
    assert (totals.launches.tolist(), totals.duration_ns.tolist(), len(profile.kernels)) == ([4, 1], [4000, 7], 0)
    assert texts(profile, "totals") == ["gemm", "fill(float*, int)"]
    assert (texts(profile, "totals", "op"), texts(profile, "totals", "frame")) == (["matmul", None], ["step", None])
    assert (counters.flops.tolist(), counters.bytes.tolist(), counters.duration_ns.tolist()) == ([200], [20], [1000])
    assert profile.devices[0].peak_bytes_per_s == 3352.32e9


def test_proton_does_not_count_the_calls_of_a_scope(file):
    view = explorer.load(file([node("ROOT", node("layer", node("k", **{"time (ns)": 5000, "count": 500}), bytes=8))]))
    rows = [each(view).operators[0] for each in (explorer.ops, explorer.top_ops, explorer.compare_ops)]
    assert [(row.calls, row.gpu_ns) for row in rows] == [(None, 5000)] * 3
    parts, trace = explorer.breakdown(view, "layer"), explorer.trace(view, "layer")
    assert (parts.calls, parts.copy_ns, trace.total_calls, trace.calls[0].call) == (None,) * 4
    assert (trace.calls[0].launches, explorer.bound(view, "k").measured_launches) == (500, None)


def test_a_damaged_proton_tree(file, refusal):
    assert "time (ns) of k is -1" in refusal(file([node("ROOT", node("k", **{"time (ns)": -1, "count": 1}))]))
    assert "not laid out" in refusal(file([node("ROOT", {"children": []})]))


def test_results_keep_the_order_of_launches_and_runs(tmp_path, texts):
    runs = (factories.run(samples_ns=[30, 10, 20], warmup_ns=(90,)), factories.run(samples_ns=[21]))
    launch = Launch(kernel="saxpy", grid=(8,), block=(32, 2), shared_mem=0)
    profile = load(
        factories.write(tmp_path / "r", factories.benchmark(runs=runs, launch=launch, bytes=64), kind="results")
    )
    kernels = profile.kernels
    assert (kernels.duration_ns.tolist(), kernels.process.tolist()) == ([90, 30, 10, 20, 21], [0, 0, 0, 0, 1])
    assert (kernels.warmup.tolist(), kernels.timed.any()) == ([True, False, False, False, False], False)
    assert (kernels.block[0].tolist(), set(texts(profile, "kernels"))) == ([32, 2, 1], {"test_k.py::test_a"})
    assert (profile.counters.bytes.tolist(), profile.layers[0].notes) == ([64], ())


def test_a_baseline_says_that_it_is_downsampled_and_keeps_targets_apart(tmp_path, texts):
    cards = [downsampled(factories.benchmark(target=Target("cuda", model))) for model in ("A100", "H100")]
    profile = load(factories.write(tmp_path / "b", *cards))
    assert set(texts(profile, "kernels")) == {"test_k.py::test_a (cuda: A100)", "test_k.py::test_a (cuda: H100)"}
    assert "of the 2,000 launches" in profile.layers[0].notes[0]


def test_the_hosts_times_are_labelled(tmp_path):
    path = factories.write(tmp_path / "r", factories.benchmark(target=Target("host", "CPU")), kind="results")
    assert "not GPU time" in load(path).layers[0].notes[0]


def test_results_of_a_later_release(file, refusal):
    assert refusal(file({"format": "pytest-gpuperf", "version": 99})).startswith("a newer pytest-gpuperf")


def test_a_figure_that_no_column_holds(tmp_path, refusal):
    launch = Launch(kernel="k", grid=(2**70,), block=(1,), shared_mem=0)
    assert "larger than any" in refusal(factories.write(tmp_path / "r", factories.benchmark(launch=launch)))
