"""Verdicts as a run of pytest gives them, and the rule that the gate never passes in silence."""

import re

import pytest


def suite(project, *lines, **durations_ns):
    tests = [f"def test_{name}(gpu_bench): gpu_bench(abs, {ns})" for name, ns in durations_ns.items()]
    project.write("test_a.py", "\n".join(["import numpy, pytest", *lines, *tests]))


def test_a_regression_fails_its_own_test_and_can_be_accepted(project):
    suite(project, slow=10_000, same=10_000)
    project.save()
    suite(project, slow=15_000, same=10_000)
    failure = project.gate("-x")
    failure.assert_outcomes(failed=1)
    assert "10 us -> 15 us (+50.0%)" in failure.text

    marker = re.search(r"@pytest.mark.gpuperf\(accept=.*?\)", failure.text)[0]
    suite(project, marker, slow=15_000, same=10_000)
    accepted = project.gate("--lf")
    accepted.assert_outcomes(passed=1)
    assert "was accepted" in accepted.text
    assert "missing" not in accepted.text

    assert project.save().ret == 0
    assert "was accepted" not in project.gate().text


def test_a_save_shows_a_slowdown_and_fails_only_against_a_named_baseline(project):
    suite(project, a=10_000)
    project.save()
    project.save("--gpuperf-save=release")
    suite(project, a=20_000)
    replaced = project.save()
    assert replaced.ret == 0
    assert "+100" in replaced.text

    before = project.stored()
    pinned = project.save("--gpuperf-compare=release")
    pinned.assert_outcomes(failed=1)
    assert project.stored() == before


def test_a_reference_and_fail_on_none_show_a_slowdown_without_failing(project):
    suite(project, "@pytest.mark.gpuperf(gate=False)", reference=10_000, gated=10_000)
    project.save()
    suite(project, "@pytest.mark.gpuperf(gate=False)", reference=20_000, gated=10_000)
    for result in (project.gate(), project.gate("--gpuperf-fail-on=none")):
        assert result.ret == 0
        assert "1 regressed, 1 unchanged" in result.text


def test_a_case_keeps_its_entry_when_its_list_grows(project):
    test = "@pytest.mark.parametrize('size', {})\ndef test_a(gpu_bench, size): gpu_bench(abs, 1000)"
    suite(project, test.format([(2, 2)]))
    project.save()
    suite(project, test.format([(1, 1), (2, 2)]))
    result = project.gate()
    result.assert_outcomes(passed=2)
    assert "1 unchanged, 1 new" in result.text


def test_a_changed_shape_is_incomparable_until_the_version_is_raised(project):
    test = "def test_a(gpu_bench): gpu_bench(lambda x: 1000, numpy.ones({}, 'f'))"
    suite(project, test.format(4), other=1000)
    project.save()
    suite(project, test.format(8), other=1000)
    result = project.gate()
    result.assert_outcomes(passed=1, failed=1)
    assert "(float32[4]) -> (float32[8])" in result.text
    assert "version=2" in result.text

    suite(project, "@pytest.mark.gpuperf(version=2)", test.format(8), other=1000)
    result = project.gate()
    assert result.ret == 0
    assert "1 unchanged, 1 new" in result.text


def test_an_id_survives_a_rename_and_a_move(project):
    suite(project, "@pytest.mark.gpuperf(id='softmax')", old=1000)
    project.save()
    suite(project, "@pytest.mark.gpuperf(id='softmax')", new=1000)
    (project.path / "test_a.py").rename(project.path / "test_b.py")
    result = project.gate("--gpuperf-fail-on=missing,new")
    assert result.ret == 0
    assert "1 unchanged" in result.text


def test_two_tests_with_one_id_are_refused(project):
    suite(project, "pytestmark = pytest.mark.gpuperf(id='same')", a=1000, b=2000)
    result = project.save()
    assert result.ret == 1
    assert "2 tests use the id same" in result.text


def test_gone_and_skipped_benchmarks_are_missing(project):
    suite(project, skipped=1000, kept=1000, renamed=2000)
    for name in ("deleted", "unimportable"):
        project.write(f"test_{name}.py", f"def test_{name}(gpu_bench): gpu_bench(abs, 1000)")
    project.write("optional/test_folder.py", "def test_folder(gpu_bench): gpu_bench(abs, 1000)")
    project.save()
    project.write("optional/conftest.py", "import pytest\npytest.importorskip('no_such_library')")
    suite(project, "@pytest.mark.skip(reason='needs sm_100')", skipped=1000, kept=1000, other_name=2000)
    (project.path / "test_deleted.py").unlink()
    project.write("test_unimportable.py", "import pytest\npytest.importorskip('no_such_library')")
    result = project.gate()
    assert result.ret == 0
    assert "2 unchanged, 4 missing" in result.text
    assert "needs sm_100" in result.text
    assert project.gate("--gpuperf-fail-on=missing").ret == 1


@pytest.mark.parametrize(
    "selection",
    [("-k", "one"), ("test_a.py::test_one",), ("test_a.py",), ("--deselect=test_a.py::test_two",), ("--ignore=sub",)],
)
def test_a_deselected_benchmark_is_not_missing(project, selection):
    suite(project, one=1000, two=1000)
    project.write("sub/test_b.py", "def test_three(gpu_bench): gpu_bench(abs, 1000)")
    project.save()
    result = project.gate("--gpuperf-fail-on=missing", *selection)
    assert result.ret == 0
    assert "unchanged" in result.text


@pytest.mark.parametrize(
    ("env", "args", "status"),
    [
        ({}, (), 0),
        ({"CI": "true"}, (), 1),
        ({"TF_BUILD": "True"}, (), 1),
        ({"CI": "false", "TF_BUILD": "True"}, (), 0),
        ({"CI": "1"}, ("--gpuperf-allow=no-baseline",), 0),
    ],
)
def test_no_baseline_is_said_and_fails_in_ci(project, env, args, status):
    suite(project, a=1000)
    result = project.gate(*args, env=env)
    assert result.ret == status
    assert "pytest --gpuperf-save baseline" in result.text


@pytest.mark.parametrize(
    ("lines", "env", "args", "phrase"),
    [
        (["def test_other(gpu_bench): gpu_bench(max, 1, 1000)"], {}, (), "every benchmark is new"),
        (["def test_a(gpu_bench): pytest.skip('no')"], {}, (), "no benchmark was measured"),
        (["def test_a(): pass"], {}, (), "no benchmark was measured"),
        (None, {"SCRIPTED_MODEL": "Other"}, (), "it has only other devices (scripted: Script)"),
        (None, {}, ("--gpuperf-tag=nightly",), "tag nightly"),
    ],
)
def test_a_run_that_compares_nothing_with_its_baseline_fails(project, lines, env, args, phrase):
    suite(project, a=1000)
    project.save()
    if lines:
        suite(project, *lines)
    result = project.gate(*args, env=env)
    assert result.ret == 1
    assert "nothing was compared" in result.text
    assert phrase in result.text
    assert project.gate(*args, "--gpuperf-allow=nothing-compared", env=env).ret == 0


def test_a_changed_gpu_is_not_hidden_by_a_host_benchmark_that_still_compares(project):
    suite(project, "@pytest.mark.gpuperf(backend='host', gate=False, max_time='5ms')", loader=1, kernel=1000)
    project.save()
    result = project.gate(env={"SCRIPTED_MODEL": "Other"})
    assert result.ret == 1
    assert "scripted: Script" in result.text


def test_an_imprecise_benchmark_passes_in_ci(project):
    suite(project, a=1000)
    project.save()
    project.write("conftest.py", "def pytest_gpuperf_verdict(): return 'inconclusive'")
    assert project.gate(env={"CI": "true"}).ret == 0
