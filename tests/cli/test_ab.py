import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from projects import Finished
from repositories import commit, environment, snapshot

pytestmark = pytest.mark.slow

SCRIPTED = ("--", "--gpuperf-backend=scripted")
TEST = "import mine\ndef test_a(gpu_bench): gpu_bench(mine.work)"

# As setuptools writes it, which appends; scikit-build-core and meson-python put theirs first.
FINDER = """
import sys
from importlib.util import spec_from_file_location

class Finder:
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {file!r}) if name == "mine" else None

sys.meta_path.insert({place}, Finder)
"""


def package(us):
    return f"def work(): return {us} * 1000\n"


def ab(project, *args, python=sys.executable, cwd="."):
    command = [python, "-B", "-m", "pytest_gpuperf", "ab", "--pairs=2", *map(str, args)]
    done = subprocess.run(command, cwd=project.path / cwd, env=project.environment(), capture_output=True, text=True)
    return Finished(done.returncode, done.stdout + done.stderr)


def slowed(project, folder="src"):
    """HEAD takes 100 us, and the working tree 110."""
    project.write("tests/test_a.py", TEST)
    project.write(f"{folder}/mine/__init__.py", package(100))
    commit(project.path)
    return project.write(f"{folder}/mine/__init__.py", package(110))


def leftovers(project):
    """Apart from the monitor's folder of status files, which all of a user's runs share, which must be empty."""
    found = Path(project.base["TMPDIR"]).glob("gpuperf-*")
    return [path.name for path in found if not path.name.endswith("-status") or any(path.iterdir())]


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def test_a_slower_working_tree_fails_against_its_revision_despite_an_editable_install(project, outside):
    slowed(project, "odd/layout")
    python, packages = environment(outside / "env")
    (packages / "mine.pth").write_text(f"{project.path / 'odd/layout'}\n")
    before = snapshot(project.path)

    done = ab(project, "HEAD", f"--json={outside / 'ab.json'}", *SCRIPTED, project.path / "tests", python=python)

    assert done.status == 1
    assert "regressed: 100 us -> 110 us (+10.0%) in tests/test_a.py::test_a" in done.text
    assert "Each side imported its own code: 2 modules from HEAD, 2 modules from the working tree" in done.text
    turns = re.findall(r"gpuperf: (.*), run \d.* starts", done.output)
    assert turns == ["HEAD", "the working tree", "the working tree", "HEAD"]
    assert len(json.loads((outside / "ab.json").read_text())["benchmarks"][0]["runs"]) == 2
    assert snapshot(project.path) == before
    assert leftovers(project) == []


@pytest.mark.parametrize("install", ["finder", "copy"])
def test_a_src_layout_wins_over_an_install(project, outside, install):
    file = slowed(project)
    python, packages = environment(outside / "env")
    if install == "finder":
        (packages / "mine_finder.py").write_text(FINDER.format(file=str(file), place=99))
        (packages / "mine.pth").write_text("import mine_finder\n")
    else:
        (packages / "mine.py").write_text(package(500))
    done = ab(project, "HEAD", *SCRIPTED, python=python, cwd="tests")
    assert done.status == 1
    assert "regressed: 100 us -> 110 us" in done.text


def test_an_install_that_cannot_be_got_round_is_refused(project, outside):
    file = slowed(project)
    python, packages = environment(outside / "env")
    (packages / "mine_finder.py").write_text(FINDER.format(file=str(file), place=0))
    (packages / "mine.pth").write_text("import mine_finder\n")
    done = ab(project, "HEAD", *SCRIPTED, python=python)
    assert done.status == 2
    assert f"HEAD imported mine from {file}, not from its own tree" in done.text


def test_a_folder_is_built_like_the_working_tree_and_equal_code_passes(project, outside):
    for root in (project.path, outside):
        (root / "pytest.ini").write_text("[pytest]\n")
        (root / "test_a.py").write_text(TEST)
        (root / "mine.in").write_text(package(100))
    done = ab(project, outside, "--build=cp mine.in mine.py", *SCRIPTED, "-p", "no:cacheprovider", "--strict-config")
    assert done.status == 0
    assert "1 unchanged" in done.text


def test_a_benchmark_that_only_the_other_side_skips_fails_in_ci(project, outside):
    skipping = "import pathlib, pytest\n@pytest.mark.skipif(not pathlib.Path('weights').exists(), reason='no weights')"
    for root in (project.path, outside):
        (root / "pytest.ini").write_text("[pytest]\n")
        (root / "test_a.py").write_text("def test_a(gpu_bench): gpu_bench(abs, 1000)")
        (root / "test_b.py").write_text(f"{skipping}\ndef test_b(gpu_bench): gpu_bench(abs, 1000)")
    project.write("weights", "")
    project.base["CI"] = "true"
    done = ab(project, outside, *SCRIPTED)
    assert done.status == 1
    assert f"on {outside}, test_b.py::test_b was not measured, since its test was skipped: no weights" in done.text


def test_another_interpreter_uses_what_it_has_installed(project, outside):
    slowed(project, ".")
    project.write("shared.py", "")
    project.write("tests/test_b.py", "import shared\ndef test_b(gpu_bench): assert 0, 'wrong sum'")
    python, packages = environment(outside / "env")
    (packages / "mine.py").write_text(package(130))
    before = snapshot(project.path)

    done = ab(project, python, *SCRIPTED)

    assert "1 improved" in done.text
    assert "Both took these from the working tree: shared, test_a, test_b." in done.text
    assert "FAILED tests/test_b.py::test_b: AssertionError: wrong sum" in done.text
    assert done.status == 1
    assert snapshot(project.path) == before


def test_an_interpreter_must_have_the_plugin_and_be_another(project, outside):
    slowed(project, ".")
    bare = ab(project, environment(outside / "env", with_pytest=False)[0], *SCRIPTED)
    assert (bare.status, "has none. Install the same version" in bare.text) == (2, True)
    same = ab(project, sys.executable, *SCRIPTED)
    assert (same.status, "runs the environment that is running now" in same.text) == (2, True)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(project, outside, interruption):
    note = outside / "pids"
    hang = f"""
        import os, subprocess

        def test_a(gpu_bench):
            helper = subprocess.Popen(["sleep", "300"])
            open({str(note)!r}, "w").write(f"{{os.getpid()}} {{helper.pid}}")
            helper.wait()
    """
    project.write("test_a.py", hang)
    commit(project.path)
    project.write("untracked.txt", "work in progress")
    before = snapshot(project.path)
    # A shell that starts the tests in the background has them ignore SIGINT.
    main = "import signal; signal.signal(2, signal.default_int_handler); import pytest_gpuperf.cli as c; exit(c.main())"
    command = [sys.executable, "-c", main, "ab", "HEAD", *SCRIPTED]

    with subprocess.Popen(command, cwd=project.path, env=project.environment()) as running:
        while not (note.exists() and note.read_text()):
            assert running.poll() is None
            time.sleep(0.05)
        started = [psutil.Process(int(pid)) for pid in note.read_text().split()]
        running.send_signal(interruption)

    assert running.returncode == 130
    _, alive = psutil.wait_procs(started, timeout=2)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert snapshot(project.path) == before
    assert leftovers(project) == []


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (["no-such-thing"], "not a git revision here, a folder or a Python interpreter"),
        (["."], "the working tree itself"),
        (["HEAD", "--pairs=1"], "--pairs must be 2 or more"),
        (["HEAD", "--threshold=soon"], "--threshold"),
        (["HEAD", "--build=exit 3"], "the build command ended with status 3"),
    ],
)
def test_bad_usage_is_refused_before_any_measuring(gpuperf, tmp_path, args, phrase):
    commit(tmp_path)
    done = gpuperf("ab", *args)
    assert done.status == 2
    assert phrase in done.text
