"""The command, briefly, over the stand-in."""

import gzip
import json
from pathlib import Path

import pytest

PEERS = Path(__file__).parents[2] / "benchmarks" / "peers.py"
# nvbench has a CUDA runtime of its own, which the stand-in cannot reach. This has its interface and its files.
NVBENCH = """
    import json, pathlib, types
    import cupy, numpy

    registered = {}

    def register(function):
        return types.SimpleNamespace(set_name=lambda name: registered.update({name: function}))

    def run_all_benchmarks(argv):
        output, stream, entries = pathlib.Path(argv[argv.index("--jsonbin") + 1]), cupy.cuda.Stream(), []

        def execute(launcher, *, batched):
            assert not batched and cupy.cuda.get_current_stream().ptr == stream.ptr
            launcher(None)

        for name, function in registered.items():
            function(types.SimpleNamespace(get_stream=lambda: stream, exec=execute))
            numpy.array([23e-6, 24e-6, 90e-6], "<f4").tofile(file := f"{output}-{name}.bin")
            data = [{"name": "size", "value": "3"}, {"name": "filename", "value": file}]
            summaries = [{"tag": "nv/cold/sample_size"}, {"tag": "nv/json/bin:nv/cold/sample_times", "data": data}]
            entries.append({"name": name, "states": [{"summaries": summaries}]})
        output.write_text(json.dumps({"benchmarks": entries}))
"""


@pytest.mark.slow
def test_it_measures_and_goes_on_past_missing_and_crashing_peers(project):
    project.use_standin(event_floor_ns=2048)
    project.write("shadow/torch/__init__.py", "")
    project.write("shadow/torch/utils/benchmark.py", "import os; os.kill(os.getpid(), 9)")
    project.write("shadow/triton.py", "raise ImportError('no Triton here')")
    project.write("shadow/cuda/bench.py", NVBENCH)
    options = ("--processes=1", "--gate-runs=0", "--kernels=spin-20us", "--output=out", "--tools")
    tools = ("do_bench", "torch", "events", "cupyx", "nvbench")
    done = project.python(PEERS, *options, *tools, env={"PYTHONPATH": str(project.path / "shadow")})

    assert done.status == 1, done.output
    assert "do_bench cannot be imported (no Triton here)" in done.text
    assert "torch ended with status -9" in done.text
    assert "ok spin-20us, cold: events 2.048 us" in done.text
    assert "not shown Gate: 20 runs" in done.text
    assert (project.path / "out/report.txt").read_text().startswith("STAND-IN GPU")
    machine, *readings = map(
        json.loads, gzip.decompress((project.path / "out/samples.jsonl.gz").read_bytes()).splitlines()
    )
    assert machine["standin"]
    found = {(entry["tool"], entry["cache"]): entry for entry in readings if entry["case"] == "spin-20us"}
    assert found.keys() == {("events", "cold"), ("events", "warm"), ("cupyx", "warm"), ("nvbench", "cold")}
    for entry in found.values():
        assert (entry["process"], entry["true_ns"]) == (1, 20_000)
        assert min(entry["samples_ns"]) >= 22_000
    assert found["events", "cold"]["result_ns"] == pytest.approx(22_048, abs=32)
    assert found["nvbench", "cold"]["result_ns"] == pytest.approx(24_000)


def test_the_stand_ins_figures_stay_out_of_the_results_folder(project):
    folder = PEERS.with_name("results") / "stand-in"
    done = project.python(PEERS, "--standin", f"--output={folder}")
    assert done.status == 2
    assert "for real cards" in done.text
    assert not folder.exists()
