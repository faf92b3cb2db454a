import os
import subprocess
import sys
from contextlib import suppress

import pytest

from pytest_gpuperf.report.progress import Progress

pty = pytest.importorskip("pty")
ARGS = ("--gpuperf", "--gpuperf-backend=scripted", "--color=no")


@pytest.fixture(autouse=True)
def _suite(project):
    project.write(
        "test_a.py", "import time\ndef test_work(gpu_bench): time.sleep(0.3); gpu_bench(abs, 20_000); time.sleep(0.3)"
    )


def on_a_terminal(project, *args, term="xterm"):
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-m", "pytest", *ARGS, *args], project.environment({"TERM": term})
    output = b""
    with subprocess.Popen(command, cwd=project.path, env=env, stdin=subprocess.DEVNULL, stdout=theirs):
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal with an error
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    assert b"1 passed" in output
    return output.decode()


def test_a_terminal_shows_progress_and_is_left_clean(project):
    frames = [part.partition("\x1b8")[0] for part in on_a_terminal(project).split("\x1b7")[1:]]
    assert "run 1 starts in a fresh process" in frames[0]
    assert any("at test_a.py::test_work, warm-up" in frame and " us" in frame for frame in frames)
    assert "test_work" not in frames[-1]
    assert "\x1b[K" in frames[-1]


def test_a_dumb_terminal_and_a_log_get_none(project):
    assert "\x1b" not in on_a_terminal(project, term="dumb")
    assert "\x1b" not in project.pytest(*ARGS, "-s").text


def test_a_log_gets_a_line_for_each_process_unless_it_is_quiet(project):
    line = "gpuperf: run 2 starts in a fresh process"
    assert project.save("--gpuperf-runs=2").outlines.count(line) == 1
    assert "fresh process" not in project.save("--gpuperf-runs=2", "-q").text


def test_a_share_of_a_task_is_drawn_once_and_its_name_stays_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with Progress(True, descriptor=theirs) as progress:
        progress.advance("a\x1b.json", 0.5)
        progress.advance("a\x1b.json", 0.501)
    os.write(theirs, b"end")
    drawn = b""
    while not drawn.endswith(b"end"):
        drawn += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert drawn.count(rb"a\x1b.json: 50%") == 1
