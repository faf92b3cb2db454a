"""Report files from `gpuperf report`, from `compare` and `ab`, and from pytest."""

import json

import pytest

import factories
from pytest_gpuperf.report import html  # noqa: F401  (pytester would unload its extension modules)

FILES = {"markdown": "r.md", "html": "r.html", "csv": "r.csv", "action-json": "a.json"}
SUITE = "import os\ndef test_a(gpu_bench): gpu_bench(abs, int(os.environ.get('NS', 10_000)))\n"


def options(prefix="--"):
    return [f"{prefix}{kind}=out/{name}" for kind, name in FILES.items()]


def written(folder):
    return {kind: (folder / "out" / name).read_text(encoding="utf-8") for kind, name in FILES.items()}


@pytest.fixture
def sides(tmp_path):
    factories.write(tmp_path / ".gpuperf/main.json", factories.benchmark("a"), factories.benchmark("gone"))
    factories.write(tmp_path / "new.json", factories.benchmark("a", 150_000), kind="results")


@pytest.mark.usefixtures("sides")
def test_report_with_a_baseline_writes_what_compare_does_and_exits_0(gpuperf, tmp_path):
    assert gpuperf("compare", "main", "new.json", "--json=judged.json", *options()).status == 1
    compared = written(tmp_path)
    assert all("test_k.py::a" in text for text in compared.values())
    assert gpuperf("report", "new.json", "--baseline=main", *(o.replace("=", "=2/") for o in options())).status == 0
    assert written(tmp_path / "2") == compared

    assert gpuperf("report", "judged.json", *options()).status == 0
    assert "1 regressed, 1 missing" in written(tmp_path)["markdown"]
    assert "100 us -> 150 us" in written(tmp_path)["markdown"]


@pytest.mark.usefixtures("sides")
def test_a_baseline_alone_is_reported_also_with_a_damaged_history(gpuperf, tmp_path):
    (tmp_path / ".gpuperf/history/main").mkdir(parents=True)
    (tmp_path / ".gpuperf/history/main/x.json").write_text("{")
    assert gpuperf("report", "main", *options()).status == 0
    assert "Nothing was compared" in written(tmp_path)["markdown"]
    assert "the history is not shown" in written(tmp_path)["html"]


@pytest.mark.usefixtures("sides")
@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("report new.json", "say what to write"),
        ("report new.json --csv=new.json", "both an input and an output"),
        ("report new.json --csv=.gpuperf/main.json", "is a baseline"),
        ("report new.json --csv=x --html=x", "two outputs"),
        ("report new.json --csv=x --threshold=5%", "--baseline is needed"),
        ("report new.json --csv=x --baseline=other", "no baseline called other"),
        ("ab HEAD --html=.gpuperf", "it is a folder"),
    ],
)
def test_bad_usage_exits_2(gpuperf, args, phrase):
    result = gpuperf(*args.split())
    assert result.status == 2
    assert phrase in result.text


def test_pytest_writes_each_report_of_a_failing_run(project):
    project.write("test_a.py", SUITE + "def test_wrong(): assert 1 == 2")
    project.save()
    project.gate(*options("--gpuperf-"), env={"NS": "20000"}).assert_outcomes(failed=2)
    found = written(project.path)
    assert "10 us -> 20 us" in found["markdown"]
    assert "another reason\n\n- `test_a.py::test_wrong`: the log of the run says why\n\n" in found["markdown"]
    assert "1 of 1 benchmark fails" in found["html"]
    assert '"regressed"' in found["csv"]
    assert json.loads(found["action-json"])[0]["value"] == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize("kind", FILES)
def test_each_option_measures_and_is_checked_first(project, kind):
    project.write("test_a.py", SUITE)
    refused = project.quick("--gpuperf-backend=scripted", f"--gpuperf-{kind}=test_a.py/r")
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    assert "cannot write" in refused.text


def test_a_run_that_compares_nothing_says_so_at_the_top(project):
    project.write("test_a.py", SUITE)
    project.save()
    assert project.gate("--gpuperf-markdown=r.md", env={"SCRIPTED_MODEL": "Other"}).ret == 1
    top = (project.path / "r.md").read_text().partition("###")[0]
    assert "This run fails" in top
    assert "[!CAUTION]\n> - nothing was compared" in top


def test_ini_keys_name_the_files_and_a_child_writes_none(project):
    project.write("test_a.py", SUITE)
    project.write("pytest.ini", "[pytest]\ngpuperf_markdown = $GITHUB_STEP_SUMMARY\ngpuperf_csv = r.csv")
    summary = project.write("summary", "earlier")
    assert project.save("--gpuperf-runs=2", env={"GITHUB_STEP_SUMMARY": str(summary)}).ret == 0
    assert summary.read_text().startswith("earlier\n\n## gpuperf: 1 benchmark saved")
    assert summary.read_text().count("## gpuperf") == 1
    assert (project.path / "r.csv").exists()
    assert project.gate().ret == 0
    assert not list(project.path.glob("$*"))
