import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("cupy")

EXAMPLES = Path(__file__).parents[2] / "examples"
COMPILE = "--gpuperf-backend=compile"
KERNELS = '''
    import os
    import cupy, numpy, pytest

    SOURCE = """
    template <int N> __global__ void pick(float* x, int i) {
      float kept[N];
      for (int k = 0; k < N; ++k) kept[k] = x[k] * k;
      for (int r = 0; r < i; ++r) kept[r * i % N] += x[r];
      x[0] = kept[i % N];
    }
    extern "C" __global__ void twice(float* x, int n) { x[threadIdx.x] *= n; }
    """
    module = cupy.RawModule(code=SOURCE, name_expressions=["pick<1>", "pick<64>"])
    twice = cupy.RawKernel(SOURCE, "twice")
'''


@pytest.mark.slow
def test_an_edit_that_makes_an_example_spill_fails_its_test_with_both_figures(project):
    example = Path(shutil.copy(EXAMPLES / "test_matmul.py", project.path))
    project.pytest("--gpuperf-save=baseline", COMPILE, "-k", "500").assert_outcomes(passed=1, deselected=1)
    assert project.pytest("--gpuperf", COMPILE, "-k", "500").ret == 0

    greedy = """float kept[48];
      for (int k = 0; k < 48; ++k) kept[k] = a[k * n + x];
      __syncthreads();
      for (int r = 0; r < n; ++r) for (int k = 0; k < 48; ++k) kept[k] = kept[k] * b[r] + kept[47 - k];
      float sum = 0;
      for (int k = 0; k < 48; ++k) sum += kept[k];"""
    source = example.read_text().replace("float sum = 0;", greedy).replace("(TILE * TILE)", "(TILE * TILE, 8)")
    example.write_text(source)
    result = project.pytest("--gpuperf", COMPILE, "-k", "500", "--gpuperf-json=now.json")

    result.assert_outcomes(failed=1, deselected=1)
    now = project.stored("now.json")["test_matmul.py::test_matmul[500]"]["footprint"]["resources"]
    assert now["spill_store_bytes"] > 0
    assert "spill stores 0 B -> " in result.text
    assert f"local memory 0 B -> {now['local_bytes']} B" in result.text
    offline = project.gpuperf("compare", "baseline", "now.json")
    assert offline.status == 1
    assert "spill stores 0 B -> " in offline.text


@pytest.mark.slow
def test_auto_checks_kernels_for_each_architecture_and_ends_the_test_there(project):
    project.write(
        "test_a.py",
        KERNELS
        + """
    def test_kernel(gpu_bench):
        gpu_bench.options(name="before", max_time="10ms")(sum, range(9))
        gpu_bench.kernel(twice, 1, 32, (gpu_bench.xp.ones(32, "f"), 2), name="kernel")
        raise AssertionError("there is no output to assert on")

    def test_two_templates(gpu_bench):
        small = gpu_bench.resources(module, 256, function="pick<1>", name="small")
        large = gpu_bench.resources(module, 256, function="pick<64>", name="large")
        assert list(small) == ["sm_75", "sm_120"]
        assert (small["sm_75"].local_bytes, large["sm_75"].local_bytes) == (0, 256)
    """,
    )
    arguments = ("--gpuperf-backend=auto", "--gpuperf-arch=sm_75,sm_120", "--gpuperf-runs=1", "--junitxml=out.xml")
    result = project.pytest("-v", "--gpuperf-save=baseline", *arguments)

    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*test_kernel CHECKED (not timed)*", "*test_two_templates PASSED*"])
    entries = json.loads((project.path / ".gpuperf/baseline.json").read_text())["benchmarks"]
    compiled = {(each["target"]["model"], each["id"].rpartition("::")[2]) for each in entries if not each["runs"]}
    assert compiled == {(arch, name) for arch in ("sm_75", "sm_120") for name in ("kernel", "small", "large")}
    assert 'name="gpuperf.large.sm_75.local_bytes" value="256"' in (project.path / "out.xml").read_text()
    shown = project.gpuperf("show", "baseline", "large")
    assert shown.status == 0
    assert "local 256 B" in shown.text
    assert "resources checked, not timed" in project.gpuperf("show").text


@pytest.mark.slow
def test_later_measurements_are_listed_as_not_reached_and_never_fail(project):
    project.write(
        "test_a.py",
        KERNELS
        + """
    def test_both(gpu_bench):
        if os.environ.get("SECOND_TOO"):
            gpu_bench.resources(twice, 64, name="second")
        gpu_bench.kernel(twice, 1, 32, (gpu_bench.xp.ones(32, "f"), 2), name="first")
        gpu_bench.resources(twice, 64, name="second")
    """,
    )
    project.pytest("--gpuperf-save=baseline", COMPILE, env={"SECOND_TOO": "1"})
    result = project.pytest("--gpuperf", COMPILE, "--gpuperf-fail-on=regressed,missing")
    assert result.ret == 0
    assert "missing (test_both::second): it was not reached" in result.text
    assert "Against baseline: 1 unchanged, 1 missing " in result.text

    other = project.pytest("--gpuperf", COMPILE, "--gpuperf-arch=sm_80,sm_90", env={"CI": "true"})
    assert other.ret == 1
    assert "baseline has nothing for compile: sm_80" in other.text


def test_limits_and_bad_input_need_no_baseline(project):
    project.write(
        "test_a.py",
        KERNELS
        + """
    @pytest.mark.gpuperf(max_registers=255, min_occupancy="100%", max_memory="1MiB")
    def test_within(gpu_bench): gpu_bench.resources(twice, 256)

    @pytest.mark.gpuperf(max_registers=2)
    def test_registers(gpu_bench): gpu_bench.resources(twice, 256)

    @pytest.mark.gpuperf(min_occupancy="75%")
    def test_occupancy(gpu_bench): gpu_bench.resources(twice, 32)

    def test_syntax(gpu_bench):
        gpu_bench.resources(cupy.RawKernel('\\n\\nextern "C" __global__ void k() { oops; }', "k"), 32)

    def test_arguments(gpu_bench): gpu_bench.kernel(twice, 1, 32, (gpu_bench.xp.ones(32, "f"),))

    def test_callable(gpu_bench): gpu_bench(print)
    """,
    )
    result = project.pytest("--gpuperf", COMPILE, "-rs")
    result.assert_outcomes(passed=1, failed=4, skipped=1)
    for phrase in (
        "past max_registers=2",
        "occupancy 50%, past min_occupancy=75%",
        '(3): error: identifier "oops" is undefined',
        "twice takes 2 arguments",
        "max_memory is not checked on the compile backend",
        "the compile backend checks only CuPy's",
    ):
        assert phrase in result.text
    assert "Traceback" not in result.text

    unknown = project.pytest("--gpuperf", COMPILE, "--gpuperf-arch=sm_99")
    assert unknown.ret == pytest.ExitCode.USAGE_ERROR
    assert "no architecture called 'sm_99'" in unknown.text
    assert "sm_120" in unknown.text


def test_a_changed_nvrtc_is_named_as_a_possible_cause(project):
    project.write("test_a.py", KERNELS + "\n    def test_a(gpu_bench): gpu_bench.resources(twice, 32)\n")
    project.pytest("--gpuperf-save=baseline", COMPILE)
    path = project.path / ".gpuperf/baseline.json"
    stored = json.loads(path.read_text())
    stored["benchmarks"][0]["environment"]["versions"]["nvrtc"] = "12.4"
    stored["benchmarks"][0]["footprint"]["code"]["twice"] |= {
        "digest": "a",
        "compiler": "12.4",
        "mix": {"bulk copy": 1},
    }
    path.write_text(json.dumps(stored))

    result = project.pytest("--gpuperf", COMPILE)
    result.assert_outcomes(failed=1)
    assert "another compiler built it: ptxas 12.4 -> 13.0" in result.text
    assert "nvrtc 12.4 -> 13.0" in result.text


def test_the_demo_names_the_instructions_and_leaves_nothing_behind(project):
    before = sorted(EXAMPLES.rglob("*"))
    done = project.python(EXAMPLES / "demo.py")
    assert done.status == 0
    assert "conversions are new, at springs.cu:8; a literal without `f`?" in done.text
    assert 'accept="code:' in done.text
    assert (sorted(EXAMPLES.rglob("*")), (project.path / ".gpuperf").exists()) == (before, False)
