"""Paths that the system refuses, and outputs that would replace something of the user's."""

import gzip
import subprocess
import sys

import pytest

from factories import benchmark, write

NEEDED = {
    "test_k.py": b"def test_a(): pass",
    "trace.json": b'{"schemaVersion": 1, "traceEvents": []}',
    "trace.json.gz": gzip.compress(b"{}"),
    "run.sqlite": b"SQLite format 3\0",
    "ncu.csv": b'"ID","Kernel Name"\n',
    "theirs.json": b'{"machine_info": {}, "benchmarks": []}',
    "conflict.json": b'{\n"format": "pytest-gpuperf",\n"kind": "baseline",\n<<<<<<< HEAD\n',
}
OUTPUTS = [
    *(("compare", "a.json", "b.json", flag) for flag in ("--json", "--html", "--csv", "--markdown", "--action-json")),
    ("report", "b.json", "--baseline=a.json", "--html"),
    ("merge", "a.json", "-o"),
]


@pytest.fixture(autouse=True)
def results(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.json", benchmark(processes=1), kind="results")


@pytest.mark.parametrize("command", OUTPUTS, ids=" ".join)
def test_no_output_replaces_an_input_or_a_file_of_the_users(gpuperf, tmp_path, command):
    for name, data in NEEDED.items():
        (tmp_path / name).write_bytes(data)
    write(tmp_path / ".gpuperf/history/main/old.json", benchmark(processes=1))
    (tmp_path / "link").symlink_to("a.json")
    for name in (*NEEDED, ".gpuperf/history/main/old.json", "a.json", "link"):
        before = (tmp_path / name).read_bytes()
        assert gpuperf(*command, name).status == 2
        assert (tmp_path / name).read_bytes() == before
    assert [gpuperf(*command, "out").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (("show", "x" * 300 + "/b.json"), "File name too long"),
        (("compare", "a.json", "b.json", "--html", "x" * 300), "File name too long"),
        (("merge", "./loop", "-o", "out"), "symbolic links"),
        (("list", "--storage=~no-such-user/x"), "home folder"),
    ],
)
def test_an_error_of_the_system_is_a_message(gpuperf, tmp_path, args, phrase):
    (tmp_path / "loop").symlink_to("loop")
    refused = gpuperf(*args)
    assert (refused.status, phrase in refused.text) == (2, True)


@pytest.mark.parametrize(
    "option", [f"--gpuperf-json={'x' * 300}", "--gpuperf-csv=~no-such-user/x", "--gpuperf-html=test_a.py"]
)
def test_under_pytest_it_is_a_usage_error(project, option):
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench(lambda: 1000)")
    assert project.gate(option).ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_the_output_is_no_regression():
    done = subprocess.run(
        f"{sys.executable} -m pytest_gpuperf --version >/dev/full", shell=True, stderr=subprocess.PIPE
    )
    assert (done.returncode, done.stderr) == (2, b"gpuperf: No space left on device\n")
