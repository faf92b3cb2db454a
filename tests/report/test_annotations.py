import re
from urllib.parse import unquote

import pytest

import factories
import reports
from pytest_gpuperf.report.annotations import SourceLine, annotations

GITHUB = {"GITHUB_ACTIONS": "true"}
# Another type of argument is incomparable, which fails without the processes that confirm a regression.
SUITE = """\
    import os, pytest
    NS = 10_000.0 if "CHANGED" in os.environ else 10_000

    def test_same(gpu_bench): gpu_bench(abs, 10_000)

    def test_changed(gpu_bench):
        gpu_bench(abs, NS)

    @pytest.mark.xfail(isinstance(NS, float), reason="known")
    def test_known(gpu_bench): gpu_bench(abs, 10_000); assert type(NS) is int
"""


def parsed(lines):
    """As the runner reads a command."""
    found = (re.fullmatch(r"::error (.*?)::(.*)", line) for line in lines)
    return [
        {name: unquote(value) for name, _, value in (pair.partition("=") for pair in match[1].split(","))}
        | {"message": unquote(match[2])}
        for match in found
        if match
    ]


def test_ids_and_paths_are_escaped(tmp_path):
    (tmp_path / ".git").mkdir()
    report = reports.changed(**dict.fromkeys([*reports.HOSTILE, "t.py::a\n::error::b"], 150_000))
    lines = annotations(report, lambda test: SourceLine(tmp_path / "a,b:100%" / "t.py", 7))
    found = parsed("\n".join(lines).splitlines())
    assert {each["title"] for each in found} == {f"gpuperf: {n}" for n in (*reports.HOSTILE, "t.py::a\\n::error::b")}
    assert {(each["file"], each["line"]) for each in found} == {("a,b:100%/t.py", "7")}
    assert all("(+50.0%" in each["message"].splitlines()[0] for each in found)


def test_warnings_and_missing_entries_are_annotated_too():
    report = reports.with_missing(reports.changed(a=100_000), gone="it was skipped").adding(warnings=["it is old"])
    found = [line.split("::", 2) for line in annotations(report, lambda test: None)]
    assert [(command.split()[0], text) for _, command, text in found] == [
        ("warning", "it is old"),
        ("warning", "test_k.py::gone: it was skipped"),
    ]


def test_beyond_githubs_ten_the_last_names_the_rest():
    report = reports.changed(**{f"t{n}": 150_000 + 10_000 * n for n in range(12)})
    found = parsed(annotations(report, lambda test: None))
    assert len(found) == 10
    assert found[0]["title"].endswith("::t11")
    assert found[-1] == {"title": "gpuperf: 3 more failures", "message": "test_k.py::t2\ntest_k.py::t1\ntest_k.py::t0"}


@pytest.mark.parametrize("workers", [False, True])
def test_a_failure_is_marked_on_its_line_from_the_top_of_the_repository(project, workers):
    (project.path / ".git").mkdir()
    project.write("lib/pytest.ini", "[pytest]")
    project.write("lib/tests/test_a.py", SUITE)
    assert not parsed(project.save(cwd="lib", env=GITHUB).outlines)
    run, args = (project.pytest, ("-p", "xdist", "-n", "1")) if workers else (project.quick, ("--no-summary",))
    env = GITHUB | {"CHANGED": "1", "GITHUB_WORKSPACE": str(project.path.parent)}
    (found,) = parsed(run("--gpuperf", "--gpuperf-backend=scripted", *args, cwd="lib/tests", env=env).outlines)
    assert (found["file"], found["line"]) == ("lib/tests/test_a.py", "6")
    assert "incomparable" in found["message"]


@pytest.mark.parametrize(("when", "env", "count"), [("auto", {}, 0), ("never", GITHUB, 0), ("always", {}, 1)])
def test_the_option_decides_and_a_problem_of_the_run_has_no_line(project, when, env, count):
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench(abs, 10_000)")
    found = parsed(project.gate(f"--gpuperf-annotations={when}", env=env | {"CI": "true"}).outlines)
    assert [("file" in each, "no baseline" in each["message"]) for each in found] == [(False, True)] * count


def test_the_command_finds_the_line_in_the_source(gpuperf, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    (tmp_path / ".git").mkdir()
    (tmp_path / "t.py").write_text("def test_a(): pass\nclass TestB:\n    def test_a(self): pass\n")
    for file, ns in (("a.json", 10_000), ("b.json", 20_000)):
        factories.write(tmp_path / file, factories.benchmark("t.py::TestB::test_a[x::y]", ns))
    (found,) = parsed(gpuperf("compare", "a.json", "b.json").output.splitlines())
    assert (found["file"], found["line"]) == ("t.py", "3")
