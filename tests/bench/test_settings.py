import math

import pytest

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.options import OPTIONS, Settings

ONE_TEST = "def test_a(gpu_bench): gpu_bench(abs, 1000)"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threshold", 0.05),
        ("threshold", "-2%"),
        ("cache", "hot"),
        ("version", 0),
        ("version", True),
        ("version", 1.5),
        ("bytes", -1),
        ("bytes", math.nan),
        ("flops", "many"),
        ("gate", "no"),
        ("sync", 1),
        ("setup", [1]),
        ("name", ""),
        ("id", "two\nlines"),
        ("budget", 50),
        ("accept", True),
        ("accept", "10%"),
    ],
)
def test_a_bad_value_is_refused_with_its_name_and_place(name, value):
    with pytest.raises(GpuperfError, match=f"^{name} in the marker: "):
        Settings().updated({name: value}, "the marker")


def test_an_unknown_setting_lists_the_known_ones():
    with pytest.raises(GpuperfError, match=r"no setting called rounds; .*threshold"):
        Settings().updated({"rounds": 5}, "the marker")


def test_the_call_beats_the_marker_which_beats_the_command_line_which_beats_the_ini_file(project):
    project.write("pytest.ini", "[pytest]\ngpuperf_threshold = 7%\ngpuperf_cache = warm\ngpuperf_tag = pool")
    project.write(
        "test_a.py",
        """
        import pytest

        def test_run(gpu_bench): gpu_bench(abs, 1000)

        @pytest.mark.gpuperf(threshold="5%", group="outer")
        class TestMarked:
            def test_class(self, gpu_bench): gpu_bench(abs, 1000)

            @pytest.mark.gpuperf(threshold="4%")
            def test_own(self, gpu_bench): gpu_bench(abs, 1000)

            def test_call(self, gpu_bench): gpu_bench.options(threshold="2.5%")(abs, 1000)
        """,
    )

    def thresholds(*args):
        assert project.save("--strict-markers", *args).ret == 0
        return {name.rpartition("_")[2]: entry["policy"]["threshold"] for name, entry in project.stored().items()}

    assert thresholds() == {"run": 0.07, "class": 0.05, "own": 0.04, "call": 0.025}
    assert thresholds("--gpuperf-threshold=6%") == {"run": 0.06, "class": 0.05, "own": 0.04, "call": 0.025}
    own = project.stored()["test_a.py::TestMarked::test_own"]
    assert (own["group"], own["method"]["cache"], own["target"]["tag"]) == ("outer", "warm", "pool")


@pytest.mark.parametrize(
    ("option", "phrase"),
    [
        ("--gpuperf-threshold=5", "--gpuperf-threshold: '5' is ambiguous"),
        ("--gpuperf-save=../x", "not a baseline name"),
        ("--gpuperf-save=", "not a baseline name"),
        ("--gpuperf-compare=/x", "not a baseline name"),
        ("--gpuperf-compare=release", "there is no baseline called release"),
        ("--gpuperf-runs=0", "--gpuperf-runs: expected a whole number"),
        ("--gpuperf-fail-on=slower", "regressed, improved"),
        ("--gpuperf-allow=all", "no-baseline"),
        ("--gpuperf-backend=opencl", "no backend called 'opencl'"),
        ("--gpuperf-device=-1", "--gpuperf-device"),
        ("--gpuperf-prune", "add --gpuperf-save"),
        ("--gpuperf-json=.", "it is a folder"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_test(project, option, phrase):
    project.write("test_a.py", ONE_TEST)
    result = project.gate(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.text.count(phrase) == 1
    assert "Traceback" not in result.text
    result.assert_outcomes()
    assert not list(project.path.rglob("*.json"))


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("fail_on", "regressed", "new"), ("allow", "skipped", "no-code"), ("adopt", "benchmark", "do_bench")],
)
def test_several_choices_are_read_however_they_are_listed(name, first, second):
    for value in (f"{first},{second}", f"{first}, {second}", f"\n{first}\n{second}", [first, second]):
        assert OPTIONS[name].read(value, "here") == {first, second}
    with pytest.raises(GpuperfError, match=f"here: expected one or more of .*{first}.*, got .*nothing"):
        OPTIONS[name].read([first, "nothing"], "here")


@pytest.mark.parametrize("value", ["", " , ", [], "none,regressed"])
def test_an_empty_or_contradictory_list_of_verdicts_is_refused(value):
    with pytest.raises(GpuperfError, match="either the verdicts that fail, or none"):
        OPTIONS["fail_on"].read(value, "here")


def test_an_empty_list_of_architectures_is_refused():
    with pytest.raises(GpuperfError, match="expected architectures"):
        OPTIONS["arch"].read("", "here")


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_a_list_in_pyproject_is_used(project, table):
    (project.path / "pytest.ini").unlink()
    project.write("pyproject.toml", f'[{table}]\ngpuperf_fail_on = ["regressed", "new"]\nfilterwarnings = ["error"]')
    project.write("test_a.py", ONE_TEST)
    project.gate().assert_outcomes(failed=1)


@pytest.mark.parametrize("table", ["tool.pytest.ini_options", "tool.pytest"])
def test_a_bare_number_in_pyproject_is_ambiguous_too(project, table):
    (project.path / "pytest.ini").unlink()
    project.write("pyproject.toml", f"[{table}]\ngpuperf_threshold = 5")
    project.write("test_a.py", ONE_TEST)
    result = project.gate()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "gpuperf_threshold in" in result.text
    assert "ambiguous" in result.text


def test_a_bad_timeout_of_the_ranks_is_refused_like_any_option(project):
    project.write("test_a.py", ONE_TEST)
    result = project.gate("--gpuperf-rank-timeout=5")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "--gpuperf-rank-timeout: '5' is not a positive duration" in result.text
