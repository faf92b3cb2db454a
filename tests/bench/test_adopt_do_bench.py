from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]
ADOPT = "--gpuperf-adopt=do_bench"


def run(project, *args, **where):
    return project.pytest(ADOPT, "--gpuperf-backend=scripted", *args, **where)


def save(project, *args):
    return run(project, "--gpuperf-save=baseline", "--gpuperf-runs=1", *args)


def microseconds(project):
    entries = project.stored().items()
    return {name.partition("::")[2]: round(entry["runs"][0]["summary"]["median_s"] * 1e6) for name, entry in entries}


def test_each_point_of_a_script_is_a_benchmark(project):
    project.write(
        "bench.py",
        """
        import os
        from triton.testing import Benchmark, do_bench, perf_report

        def plot(name, **args):
            return Benchmark(["rows"], [1], "kind", ["eager", "fused"], ["E", "F"], name, args)

        @perf_report(plot("norm"))
        def norm(rows, kind):
            do_bench(lambda: 7000)
            return 1 / do_bench(lambda: 4e5 if kind == "eager" else 1e5 * float(os.environ.get("SLOWER", 1)))

        def gemm(rows, kind, depth, scale):
            return do_bench(lambda: 1000 * depth * scale) if kind == "eager" else 0

        def test_written_for_the_script(rows): pass

        norm.run(print_data=True, save_path="plots")
        perf_report([plot("a", depth=2), plot("b", depth=3)])(gemm).run(scale=10)
        """,
    )
    result = save(project)
    result.assert_outcomes(passed=4, skipped=2)
    assert microseconds(project) == {
        "norm[1-eager]": 400,
        "norm[1-eager]::7000": 7,
        "norm[1-fused]": 100,
        "norm[1-fused]::7000": 7,
        "gemm.a.10[1-eager]": 20,
        "gemm.b.10[1-eager]": 30,
    }
    assert "norm (rows=1): speed-up over eager" in result.text
    assert "400 us 100 us 4.00x" in result.text
    assert "1.00x" not in result.text
    assert not (project.path / "plots").exists()
    run(project, "bench.py::norm", "--gpuperf", env={"SLOWER": "3"}).assert_outcomes(passed=1, failed=1)


def test_calls_in_a_test_are_named_by_what_they_time(project):
    project.write("my_autotuner.py", "import triton\ndef tune(): return triton.testing.do_bench(int)")
    project.write(
        "test_a.py",
        """
        import types
        import pytest
        import triton
        from triton.testing import do_bench as bench, do_bench_cudagraph
        from my_autotuner import tune

        def fused(): return 2000
        def timed(size): return bench(lambda: size)

        def test_units():
            assert bench(fused, return_mode="median") == pytest.approx(0.002, 0.01)
            middle, low, high = do_bench_cudagraph(lambda: 9e4, quantiles=[0.5, 0.2, 0.8])
            assert 0.089 < low < middle < high < 0.091
            assert type(bench(lambda: 3000, quantiles=[0.5])) is float
            weight = types.SimpleNamespace(grad=1)
            assert len(bench(lambda: weight.grad or 4000, 25, 100, [weight], return_mode="all")) > 10

        def test_loops():
            for n in (5000, 6000):
                bench(lambda: [n][::1][0])
            assert timed(7000) < timed(8000)

        def test_a_tuner_keeps_tritons_own(monkeypatch):
            monkeypatch.setattr(triton.runtime, "driver", None)
            with pytest.raises(AttributeError, match="active"):
                tune()

        class TestUnseen:
            def helper(self): bench(int)
            def test_warns(self, monkeypatch):
                monkeypatch.setattr(triton.runtime, "driver", None)
                with pytest.warns(match="not gated"), pytest.raises(AttributeError):
                    self.helper()
        """,
    )
    save(project).assert_outcomes(passed=4)
    assert microseconds(project) == {
        "test_units::fused": 2,
        "test_units::90000.0": 90,
        "test_units::3000": 3,
        "test_units::weight.grad or 4000": 4,
        "test_loops::[n][::1][0] n=5000": 5,
        "test_loops::[n][::1][0] n=6000": 6,
        "test_loops::size size=7000": 7,
        "test_loops::size size=8000": 8,
    }
    run(project).assert_outcomes(passed=3, skipped=1)


def test_a_script_gates_its_kernels_with_no_gpu(project):
    project.write(
        "bench.py",
        """
        import os
        import torch, triton
        import triton.language as tl

        @triton.jit
        def scale(x, WIDE: tl.constexpr):
            values = tl.load(x + tl.arange(0, 128))
            tl.store(x + tl.arange(0, 128), tl.exp(values.to(tl.float64) if WIDE else values))

        @triton.testing.perf_report(triton.testing.Benchmark(["n"], [128], "kind", ["ours", "torch"], "OT", "", {}))
        def speed(n, kind):
            x = torch.ones(n, device="cuda")
            call = x.exp if kind == "torch" else lambda: scale[1,](x, "WIDE" in os.environ)
            first, second = triton.testing.do_bench(call), triton.testing.do_bench(call)
            rate = n / (second - first)
            assert rate > 1e6
            return rate

        speed.run()
        """,
    )
    options = ("bench.py", ADOPT, "--gpuperf-backend=compile")
    project.pytest(*options, "--gpuperf-save=baseline").assert_outcomes(passed=2)
    assert len(project.stored()) == 4
    project.pytest(*options, "--gpuperf", env={"WIDE": "1"}).assert_outcomes(failed=1, passed=1)
