"""Each kind of cause, named in a failure over the stand-in."""

import json

import pytest

SUITE = '''
    import os
    import cupy, numpy, pytest
    from standin import gpu

    NOW = bool(os.environ.get("NOW"))
    SOURCE = """
    extern "C" __global__ void __launch_bounds__(256, BLOCKS) work(float* x, int n) {
      float kept[KEPT];
      for (int k = 0; k < KEPT; ++k) kept[k] = x[k * n];
      __syncthreads();
      for (int r = 0; r < n; ++r) for (int k = 0; k < KEPT; ++k) kept[k] = kept[k] * x[r] + kept[KEPT - 1 - k];
      for (int k = 0; k < KEPT; ++k) x[k * n] = kept[k];
    }
    extern "C" __global__ void first() {}
    extern "C" __global__ void second() {}
    """
    leaked = []

    def kernel(name="work", kept=2, blocks=1):
        return cupy.RawKernel(SOURCE, name, options=(f"-DKEPT={kept}", f"-DBLOCKS={blocks}"))

    @pytest.fixture(autouse=True)
    def slower_now():
        gpu.configure(
            kernels={"work": {"ns": 30_000 if NOW else 20_000, "noise": 0.01}, "first": 20_000, "second": 10_016},
            devices=[{"sm_clock_mhz": 1980, "throttle": 0, "other_processes": 0}],
        )

    def launch(gpu_bench, raw, grid=8, block=256):
        gpu_bench.kernel(raw, grid, block, (cupy.empty(8, "f"), 1))

    def test_registers(gpu_bench): launch(gpu_bench, kernel(kept=64 if NOW else 2))
    def test_spills(gpu_bench): launch(gpu_bench, kernel(kept=64 if NOW else 2, blocks=8))
    def test_shape(gpu_bench): launch(gpu_bench, kernel(), grid=4 if NOW else 8, block=256)
    def test_mystery(gpu_bench): launch(gpu_bench, kernel())

    def test_harmless(gpu_bench):
        gpu.configure(kernels={"work": {"ns": 20_000, "noise": 0.01}})
        launch(gpu_bench, kernel(kept=64 if NOW else 2))

    def test_clocks(gpu_bench):
        gpu.configure(devices=[{"sm_clock_mhz": 1650 if NOW else 1980, "throttle": 0x20 * NOW}])
        launch(gpu_bench, kernel())

    def test_neighbour(gpu_bench):
        gpu.configure(devices=[{"other_processes": 2 * NOW}])
        launch(gpu_bench, kernel())

    def test_more_work(gpu_bench):
        first, second, a, b = kernel("first"), kernel("second"), cupy.empty(256, "f"), cupy.empty(256, "f")
        gpu.configure(kernels={"first": 40_000 if NOW else 20_000})
        def step():
            first((1,), (1,), ())
            if NOW:
                second((1,), (1,), ())
                a.data.copy_from_device_async(b.data, 1024)
                return cupy.empty(1024, "u1")
        gpu_bench(step)

    def test_memory(gpu_bench):
        first = kernel("first")
        def step():
            scratch = cupy.empty((12 if NOW else 8) << 20, "u1")
            del scratch
            first((1,), (1,), ())
            return cupy.empty(1 << 20, "u1")
        gpu_bench(step)
        assert gpu_bench.result.footprint.allocations == 2

    def test_leak(gpu_bench):
        first = kernel("first")
        def step():
            first((1,), (1,), ())
            cycle = [cupy.empty(4096, "u1")]
            cycle.append(cycle)
            if NOW:
                leaked.append(cupy.empty(512, "u1"))
        gpu_bench(step)
'''


@pytest.mark.slow
def test_each_cause_is_named(project):
    project.write("test_a.py", SUITE)
    project.use_standin(cupti=True, code=True)
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1").assert_outcomes(passed=10)
    project.pytest("--gpuperf-json=now.json", "--gpuperf-fail-on=none", env={"NOW": "1"}).assert_outcomes(passed=10)
    compared = project.gpuperf("compare", "baseline", "now.json", "--json=verdicts.json")
    verdicts = json.loads((project.path / "verdicts.json").read_text())["verdicts"]
    results = {result["id"].partition("::test_")[2]: result for result in verdicts}

    def causes(name):
        return [(cause["kind"], cause["fact"]) for cause in results[name].get("causes", ())]

    def failing(name):
        return [judgement["metric"] for judgement in results[name]["judgements"] if judgement.get("fails")]

    same = ("same code", "the machine code, launch shape and arguments are the same")
    assert compared.status == 1
    assert [kind for kind, _ in causes("registers")] == ["resources", "source"]
    assert "occupancy 100% -> " in causes("registers")[0][1]
    assert "(limited by registers)" in causes("registers")[0][1]
    assert "spill stores 0 B -> " in causes("spills")[0][1]
    assert causes("shape") == [("launch", "grid 8 -> 4")]
    assert causes("clocks") == [
        ("clocks", "SM clock 1980 -> 1650 MHz"),
        ("throttling", "throttled by software thermal, unlike the baseline"),
        same,
    ]
    at_equal_clocks = results["clocks"]["causes"][0]["guess"].rpartition(" ")[2]
    assert float(at_equal_clocks.rstrip("%")) == pytest.approx(50, abs=2)
    assert causes("neighbour") == [("neighbours", "other processes on the GPU 0 -> 2"), same]
    assert causes("more_work") == [
        ("work", "kernels in a call 1 -> 2, copies in a call 0 -> 1"),
        ("work", "first grew, 20 us -> 40 us"),
        ("work", "second is new, and takes 10.02 us"),
        ("memory", "allocations in a call 0 -> 1, peak memory 0 B -> 1 KiB"),
    ]

    assert causes("mystery") == [same]
    assert "(a guess: the cause lies in the data, or in the machine)" in compared.text
    assert compared.text.count("ncu --set full") == 1
    assert "pytest --gpuperf-profile test_a.py::test_mystery" in compared.text
    baseline, now = (
        next(line for line in compared.output.splitlines() if line.startswith(f"  {side:9}|"))
        for side in ("baseline", "now")
    )
    assert baseline.rindex("#") < now.index("#")

    assert failing("harmless") == []
    assert [(each["metric"], each["verdict"]) for each in results["harmless"]["judgements"]][:2] == [
        ("time", "unchanged"),
        ("resources", "unchanged"),
    ]
    assert failing("memory") == ["memory"]
    assert "peak memory 8 MiB -> 12 MiB (+50.0%, threshold 10%)" in compared.text
    assert "leak (test_leak): each call leaves 512 B of device memory allocated" in compared.text
    assert project.stored()["test_a.py::test_leak"]["footprint"]["leaked_bytes"] == 0


@pytest.mark.slow
def test_a_failure_in_pytest_names_the_other_card_and_the_versions(project):
    project.write("test_a.py", SUITE)
    project.use_standin()
    project.pytest("--gpuperf-save=baseline", "--gpuperf-runs=1", "-k", "mystery")
    path = project.path / ".gpuperf/baseline.json"
    stored = json.loads(path.read_text())
    stored["benchmarks"][0]["environment"]["card"] = "another"
    stored["benchmarks"][0]["environment"]["versions"]["driver"] = "535.1"
    path.write_text(json.dumps(stored))

    result = project.pytest("--gpuperf", "-k", "mystery", env={"NOW": "1"})
    result.assert_outcomes(failed=1, deselected=9)
    result.stdout.fnmatch_lines(
        [
            "*most likely cause first*",
            "  - the baseline is from another physical GPU (a guess: GPUs of one model *)",
            "  - driver 535.1 -> *",
            "  baseline |*|",
        ]
    )


@pytest.mark.slow
def test_limits_on_a_callable(project):
    project.write(
        "test_a.py",
        """
        import cupy, pytest

        def chain(x):
            return (x + 1) * 2

        @pytest.mark.parametrize(
            "limit",
            [{"max_memory": "2MiB", "max_allocations": 2}, {"max_memory": "1MiB"}, {"max_allocations": 1},
             {"max_kernels": 2}, {"max_kernels": 1}],
            ids=["within", "memory", "allocations", "two_kernels", "one_kernel"],
        )
        def test_chain(gpu_bench, limit):
            gpu_bench.options(**limit)(chain, cupy.empty(1 << 18, "f"))
        """,
    )
    project.use_standin(cupti=True)
    result = project.pytest("--gpuperf")
    result.assert_outcomes(passed=2, failed=3)
    for phrase in ("peak memory 2 MiB, past max_memory=1 MiB", "allocations 2, past", "kernels 2, past max_kernels=1"):
        assert phrase in result.text

    project.use_standin()
    result = project.pytest("--gpuperf", "-k", "two_kernels")
    result.assert_outcomes(failed=1, deselected=4)
    assert "max_kernels cannot be checked without CUPTI" in result.text
