"""`relative_to`, `min_speedup`, `items` and `extra_info` in pytest runs. A callable returns its own time."""

import csv
import json
import re

import pytest

from suites import Suite

pytestmark = pytest.mark.slow

BY_PARAMETER = """
    import numpy as np

    @pytest.mark.gpuperf(relative_to={"provider": "eager"}, %s)
    @pytest.mark.parametrize("provider", ["fused", "eager"])
    @pytest.mark.parametrize("rows", %s)
    @pytest.mark.parametrize("dtype", [np.dtype("float16")])
    def test_norm(gpu_bench, provider, rows, dtype):
        trouble = os.environ.get("TROUBLE") if (provider, rows) == ("eager", 4) else None
        if trouble == "skip":
            pytest.skip("not installed")
        if trouble == "memory" or (trouble == "busy" and CHILD):
            raise RuntimeError("CUDA out of memory. Tried to allocate 9 GiB")
        gpu_bench.options(items=rows)(work if provider == "fused" else lambda: 100_000 * rows)
        gpu_bench.extra_info["model"] = "=7B"
"""
CI = {"CI": "true"}


def by_parameter(project, settings="", rows=(4, 16)):
    return Suite(project, BY_PARAMETER % (settings, list(rows)))


def test_a_table_and_a_csv_need_no_baseline(project, gpuperf):
    by_parameter(project)
    ran = project.quick("--gpuperf-backend=scripted", "--gpuperf-csv=a.csv", "--gpuperf-json=run.json", env=CI)
    assert ran.ret == 0
    assert "Warning" not in ran.text
    assert "test_norm[float16-4-fused]" in ran.text
    for text in (ran.text, gpuperf("show", project.path / "run.json").text):
        assert "test_norm (dtype=float16): speed-up over eager" in text
        assert re.search(r"4 400 us 100 us 4\.00x \[3\.\d+, 4\.\d+\] 16 1\.6 ms .* geometric mean 8\.00x", text)
        assert "40000 items/s" in text
    assert project.stored("run.json")["test_a.py::test_norm[float16-4-fused]"]["extra_info"] == {"model": "=7B"}
    rows = list(csv.DictReader((project.path / "a.csv").read_text().splitlines()))
    names = list(rows[0])
    assert names[names.index("reason") + 1 :][:6] == [
        *("param:dtype", "param:provider", "param:rows", "measurement", "speedup", "items_per_s")
    ]
    found = {(row["param:provider"], row["param:rows"]): round(float(row["speedup"]), 2) for row in rows}
    assert found == {("fused", "4"): 4, ("fused", "16"): 16, ("eager", "4"): 1, ("eager", "16"): 1}
    assert {row["extra:model"] for row in rows} == {"'=7B"}


def test_a_speedup_that_is_met_passes_in_ci_with_no_baseline_or_that_of_another_gpu(project, gpuperf):
    suite = by_parameter(project, "min_speedup=2")
    ran = suite.gate("100", env=CI)
    assert (ran.ret, suite.children) == (0, 0)
    assert "Required speed-ups: 2 met" in ran.text
    assert project.save(env={"SCRIPTED_MODEL": "Other"}).ret == 0
    assert suite.gate("100", env=CI).ret == 0
    assert gpuperf("compare", project.path / ".gpuperf/baseline.json").status == 2  # the other side was forgotten
    assert suite.gate("100", "-k", "eager", env=CI).ret == 1  # nothing was checked
    project.write("test_b.py", "def test_b(gpu_bench): gpu_bench(lambda: 1000)")
    assert "nothing was compared" in suite.gate("100", env=CI).text  # this one needs its baseline


def test_a_shortfall_is_confirmed_and_fails_the_candidate_also_under_lf(project, gpuperf):
    suite = by_parameter(project, "min_speedup=2", [4])
    ran = suite.gate("800")
    ran.assert_outcomes(passed=1, failed=1)
    assert re.search(
        r"4-fused\] fails: not fast enough: it is 0\.50x .* as fast as eager in 2 processes, short of min_speedup=2",
        ran.text,
    )
    assert suite.children == 1
    compared = gpuperf("compare", project.path / "run.json")
    assert compared.status == 1
    assert "in 2 processes, short of min_speedup=2" in compared.text
    suite.gate("100", "--lf").assert_outcomes(passed=2)


def test_one_slow_process_fails_nothing(project, gpuperf):
    suite = by_parameter(project, "min_speedup=2", [4])
    assert suite.gate("210 100").ret == 0
    assert suite.children
    assert gpuperf("compare", project.path / "run.json").status == 0


def test_a_reference_that_fits_in_only_one_process_is_no_excuse(project):
    ran = by_parameter(project, "min_speedup=2", [4]).gate("800", env={"TROUBLE": "busy"})
    ran.assert_outcomes(failed=2)
    assert "short of min_speedup=2" in ran.text


@pytest.mark.parametrize(
    ("trouble", "reason", "failed"),
    [
        ("skip", "its test was skipped: not installed", 1),
        ("memory", "it ran out of memory", 0),
        ("", "it was desel", 1),
    ],
)
def test_an_absent_reference_is_told_and_only_its_memory_excuses_it(project, gpuperf, trouble, reason, failed):
    suite = by_parameter(project, "min_speedup=2")
    ran = suite.gate("100", *([] if trouble else ["-k", "not 4-eager"]), env=CI | {"TROUBLE": trouble})
    ran.assert_outcomes(passed=3 - failed, failed=failed, skipped=int(bool(trouble)))
    compared = gpuperf("compare", project.path / "run.json")
    assert ran.ret == compared.status == failed
    for text in (ran.text, compared.text, gpuperf("show", project.path / "run.json").text):
        assert "4 n/a 100 us n/a 16 1.6 ms" in text
        assert f"n/a: eager has no time: {reason}" in text
    assert "1 not checked, 1 met" in ran.text


@pytest.mark.parametrize(("time", "status"), [("100", 0), ("800", 1)])
def test_merged_shards_judge_what_neither_could(project, gpuperf, time, status):
    suite = by_parameter(project, "min_speedup=2", [4])
    for name in ("fused", "eager"):
        assert (
            suite.gate(time, "-k", name, "--gpuperf-allow=no-reference", f"--gpuperf-json={name}.json", env=CI).ret == 0
        )
    merged = gpuperf("merge", project.path / "fused.json", project.path / "eager.json", "-o", "all.json")
    assert ("1 speed-up" in merged.text) == bool(status)
    assert gpuperf("compare", "all.json").status == status
    assert gpuperf("compare", project.path / "fused.json").status == 1


def test_a_shortfall_fails_its_test_whichever_side_runs_first(project):
    suite = by_parameter(project, "min_speedup=2", [4])
    project.write("conftest.py", "def pytest_collection_finish(session): session.items.reverse()")
    suite.gate("800").assert_outcomes(passed=1, failed=1)


def test_a_named_reference_may_run_out_of_memory_in_either_order(project):
    suite = Suite(
        project,
        """
        import numpy as np
        pytestmark = pytest.mark.gpuperf(relative_to="eager", min_speedup=2)

        def eager(rows):
            if rows > 1:
                raise MemoryError
            return 300_000

        @pytest.mark.parametrize("rows", [1, 2])
        @pytest.mark.parametrize("order", [("fused", "eager"), ("eager", "fused")], ids=["after", "before"])
        def test_norm(gpu_bench, order, rows):
            calls = {"fused": work, "eager": lambda: eager(rows)}
            got = {name: gpu_bench.options(name=name)(calls[name]) for name in order}
            np.testing.assert_allclose(got["fused"] * 3, got["eager"])

        def test_only_the_reference_is_excused(gpu_bench):
            gpu_bench.options(name="fused")(eager, 2)
        """,
    )
    ran = suite.gate("100")
    ran.assert_outcomes(passed=2, skipped=2, failed=1)
    assert ran.text.count("2 n/a 100 us n/a") == 2
    assert "n/a: eager has no time: it ran out of memory" in ran.text
    assert "2 not checked, 2 met" in ran.text
    project.quick("--gpuperf-backend=scripted").assert_outcomes(passed=2, skipped=2, failed=1)


def test_cases_pair_up_by_value_whatever_their_parameters_are(project):
    suite = Suite(
        project,
        """
        def slow(): return 400_000
        class Shape:
            def __init__(self, size): self.size = size

        @pytest.mark.gpuperf(relative_to={"provider": "eager"})
        @pytest.mark.parametrize(("provider", "function"), [("fused", work), ("eager", slow)])
        @pytest.mark.parametrize("shape", [Shape(1), Shape(2)], ids=["small", "large"])
        def test_pairs(gpu_bench, provider, function, shape):
            for name in ("forward", "backward"):
                gpu_bench.options(name=name)(lambda: function() * shape.size)

        @pytest.mark.gpuperf(relative_to={"function": slow}, min_speedup=2)
        @pytest.mark.parametrize(("function", "rows"), [(work, 1), (slow, 64)])
        def test_other_sizes(gpu_bench, function, rows):
            gpu_bench(function)
        """,
    )
    ran = suite.gate("100")
    assert re.search(r"small forward 400 us 100 us 4\.00x .* large backward 800 us 200 us 4\.00x", ran.text)
    assert "slow has no time: no case of the test has it with the same other parameters" in ran.text
    ran.assert_outcomes(passed=5, failed=1)


def test_bad_input_fails_its_test_with_the_cause(project):
    bodies = {
        "relative_to names 'impl', which is no parameter": ('relative_to={"impl": "a"}', ""),
        "asks for provider='b', but its values are a": ('relative_to={"provider": "b"}', ""),
        "min_speedup needs relative_to": ("min_speedup=2", ""),
        "expected a factor above zero": ('relative_to="a", min_speedup="2x"', ""),
        "its test made no measurement called eagr": ('relative_to="eagr", min_speedup=2', ""),
        'for a parameter, write relative_to={"NAME": "a"}': ('relative_to="a", min_speedup=2', ""),
        "so it goes in the marker": ("", 'gpu_bench = gpu_bench.options(relative_to={"provider": "a"})'),
        "extra_info['x'] cannot be stored: it is a object": ("", 'gpu_bench.extra_info["x"] = object()'),
        "extra_info['x'][0] cannot be stored: it is nan": ("", 'gpu_bench.extra_info |= {"x": [float("nan")]}'),
        "the keys of extra_info must be text": ("", "gpu_bench.extra_info = {1: 2}"),
    }
    tests = (
        f'@pytest.mark.gpuperf({marker})\n@pytest.mark.parametrize("provider", ["a"])\n'
        f"def test_{index}(gpu_bench, provider):\n    {body}\n    gpu_bench(work)\n"
        for index, (marker, body) in enumerate(bodies.values())
    )
    ran = Suite(project, "\n".join(tests)).gate("100")
    assert "passed" not in ran.parseoutcomes()
    assert [message for message in bodies if message not in ran.text] == []


def test_extra_info_and_items_are_never_compared(project):
    test = "def test_a(gpu_bench):\n    gpu_bench.extra_info['n'] = {0}\n    gpu_bench.options(items={0})(work)"
    suite = Suite(project, test.format(1)).save()
    suite.write(test.format(2))
    assert "1 unchanged" in suite.gate("100", "--junitxml=junit.xml").text
    assert json.loads((project.path / "run.json").read_text())["benchmarks"][0]["extra_info"] == {"n": 2}
    assert 'name="gpuperf.extra_info.n" value="2"' in (project.path / "junit.xml").read_text()


def test_a_skipped_rival_fails_in_ci_with_no_baseline(project):
    suite = by_parameter(project, "min_speedup=2")
    project.write(
        "conftest.py", "import pytest\ndef pytest_runtest_setup(item):\n    if '4-fused' in item.name: pytest.skip()"
    )
    ran = suite.gate("100", env=CI)
    ran.assert_outcomes(passed=3, failed=1)
    assert "1 not checked, 1 met" in ran.text
    assert suite.gate("100", "--gpuperf-allow=skipped", env=CI).ret == 0


def test_a_reference_that_once_fitted_in_memory_must_still_fit(project):
    suite = by_parameter(project, "min_speedup=2").save()
    suite.gate("100", env=CI | {"TROUBLE": "memory"}).assert_outcomes(passed=3, failed=1)
