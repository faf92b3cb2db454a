import gzip
import json
import os
import random
import shlex
import sys

import pytest

from profile_builder import load
from pytest_gpuperf.profile.readers import source
from pytest_gpuperf.store import inputs

TRACE = json.dumps({"traceEvents": [{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 2}]}, indent=1).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (gzip.compress(b" \n"), "it is empty"),
        (TRACE[:-20], "truncated"),
        (gzip.compress(TRACE)[:-12], "truncated"),
        (gzip.compress(TRACE)[:-8] + bytes(8), "gzip stream is damaged"),
        (TRACE.replace(b'"k",', b'"k"'), "not valid JSON at line 7"),
        (TRACE.decode().encode("utf-16"), "UTF-16"),
        (b'{"a": 1}', "JSON, but not a profile"),
        (b"[[1], [2]]", "JSON, but not a profile"),
        (b"[]", "empty JSON list"),
        (b"a,b\n1,2\n", "it is text, but"),
        (b"\x7fELF\0\0", "binary file"),
        (b"PK\x03\x04", "zip archive"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (b"[" * 200_000, "nesting is over the limit"),
        (b'{"traceEvents": [{"args": ' + b'{"a":' * 200_000, "nesting is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(file, refusal, content, cause):
    assert cause in refusal(file(content))


def test_what_is_not_a_file(tmp_path, refusal):
    assert refusal(tmp_path / "absent") == "No such file or directory"
    assert "folder" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["trace.csv", "trace.sqlite", "trace.nsys-rep", "trace.gz"])
def test_content_decides_and_not_the_name(file, name):
    assert load(file(b"\xef\xbb\xbf" + TRACE, name)).layers[0].kind == "kineto"


def test_stray_bytes_in_a_name_do_not_cost_the_trace(file, texts):
    assert texts(load(file(TRACE.replace(b'"k"', b'"k\xe9"'))), "kernels") == ["k\ufffd"]


def test_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "wb") as sender:
        sender.write(gzip.compress(TRACE))
        sender.close()
        assert len(load(f"/dev/fd/{reading}").kernels) == 1


def test_progress_rises_to_one(file):
    seen = []
    load(file(gzip.compress(TRACE), "t.gz"), progress=lambda label, fraction: seen.append((label, fraction)))
    assert len(seen) > 2
    assert seen == sorted(seen)
    assert seen[-1] == ("t.gz", 1)


def test_a_file_over_the_limit_is_refused_unread(file, refusal):
    path = file(TRACE)
    os.truncate(path, source.MAX_BYTES + 1)
    assert "larger than the limit of 8" in refusal(path)


def test_a_gzip_bomb_is_refused_before_its_end(file, refusal):
    assert "500 times its size" in refusal(file(gzip.compress(b" " * 2**20) * 140 + b"never reached"))


def test_a_gzip_that_will_pass_the_limit_is_refused_before_it_does(file, refusal, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 20 << 20)
    monkeypatch.setattr(inputs, "JUDGED_AFTER_BYTES", 1 << 20)
    member = gzip.compress(random.Random(0).randbytes(2**14) * 64)
    assert "larger than the limit" in refusal(file(member * 10 + b"never reached" * (3 * len(member))))


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Puts a stand-in for one of NVIDIA's tools, alone, on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def install(name, code):
        (folder / name).write_text(f"#!{sys.executable}\nimport shutil, sys\n{code}\n")
        (folder / name).chmod(0o755)

    return install


@pytest.mark.usefixtures("tool")
def test_without_its_tool_a_report_gets_the_command(file, refusal):
    path = file(b"NVIDIA Tegra Profiler Report 2025", "my run.nsys-rep")
    command = ["nsys", "export", "--type", "sqlite", "--output", str(path.with_suffix(".sqlite")), str(path)]
    assert shlex.split(refusal(path).splitlines()[-1]) == command
    assert "ncu --import" in refusal(file(b"NVR\0\2"))


def test_nsys_exports_somewhere_else(file, tool, database, tmp_path):
    export = database(CUPTI_ACTIVITY_KIND_KERNEL=[{"start": 1, "end": 8}])
    tool("nsys", f"assert sys.argv[-1].endswith('.nsys-rep'); shutil.copy({str(export)!r}, sys.argv[-2])")
    path, before = file(b"NVIDIA Tegra Profiler Report 2025"), set(tmp_path.iterdir())
    profile = load(path)
    assert (profile.kernels.duration_ns.tolist(), profile.layers[0].path) == ([7], str(path))
    assert set(tmp_path.iterdir()) == before


def test_ncu_gives_metrics_and_rules(file, tool, texts):
    raw = "ID,Kernel Name,gpu__time_duration.sum\n,,ns\n0,k,5"
    details = "ID,Kernel Name,Metric Name,Metric Unit,Metric Value,Rule Name\n0,k,,,,Tail"
    tool("ncu", f"print({raw!r} if 'raw' in sys.argv else {details!r})")
    profile = load(file(b"NVR\0\2", "r.ncu-rep"))
    assert (profile.kernels.duration_ns.tolist(), texts(profile, "advice", "rule")) == ([5], ["Tail"])


def test_a_tool_that_fails_is_quoted(file, tool, refusal):
    tool("ncu", "sys.exit('the report is of a newer version')")
    assert "newer version" in refusal(file(b"NVR\0\2"))
