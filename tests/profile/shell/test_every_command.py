"""Every command on every kind of profile: an answer or a message, within the page, in text and in JSON."""

import json
import re

import msgspec
import pytest

from profile_builder import Builder
from pytest_gpuperf import profile
from pytest_gpuperf.profile.shell.commands import COMMANDS
from pytest_gpuperf.profile.shell.interpreter import Outcome
from pytest_gpuperf.profile.view import view_of

FILLING = {"hotspot": "100", "save": "kept", "diff": "kept", "regressions": "kept", "focus": "e", "ignore": "add"}
LINES = [
    f"{command.name} {FILLING.get(command.name) or ' '.join('#1' for a in command.arguments if a.required)}"
    for command in COMMANDS
    if command.name not in ("help", "quit")
]
UNSTEERED = "\x1b]0;title\x07\x1b[31m\x9b\u202e\n[bold]<b>{0}%s' OR 1=1;--"


def sweep(run, refusals=()):
    for line in LINES:
        rows = dict(run.session.rows)
        text = run(line)
        assert run.outcome == Outcome.ANSWERED or any(cause in text for cause in refusals), (line, text)
        assert text.strip()
        if run.outcome == Outcome.ANSWERED:
            assert all(len(row) <= 100 and row.isprintable() for row in text.split("\n")), (line, text)
        run.session.rows = rows
        assert run(line, as_json=True).removesuffix("\n").isprintable()
        run.session.rows = {}


def test_the_worked_profile(worked, shell):
    sweep(shell(worked))


def test_filters_that_leave_nothing(worked, shell):
    sweep(shell(worked.focus("nothing")), ("no row", "no kernels"))


def test_an_empty_profile(shell):
    sweep(shell(view_of(Builder().finish())), ("no row", "no kernels"))


def test_names_stay_text_and_zero_durations_divide_nothing(shell):
    build, name = Builder(path=UNSTEERED), UNSTEERED * 40
    build.range(name, 0, 9)
    build.op(name, 0, 9, shapes=name)
    build.frame(name, 0, 9, file=name)
    build.call(name, 1, 0, correlation=1)
    build.kernel(name, 5, 0, correlation=1)
    build.copy(name, 5, 0, bytes=0)
    build.add("advice", counter=build.add("counters", name=name, duration_ns=0, bytes=0), rule=name, message=name)
    run = shell(view_of(build.finish()))
    sweep(run)
    assert run.json("kernels")["kernels"][0]["kernel"] == name


@pytest.mark.parametrize("name", ["##[error]x", "a ##vso[task.complete]", "::error::x", "void f<##a::[error]>" * 9])
def test_a_name_is_no_command_for_a_ci_runner(shell, name):
    build = Builder()
    build.op(name, 0, 9, shapes=name)
    build.call(name, 1, 1, correlation=1)
    build.kernel(name, 5, 3, correlation=1)
    run = shell(view_of(build.finish()))
    for line in (*LINES[:-3], f"inspect 'no {name}'"):
        assert not re.search(r"(?m)##\w*\[|^\s*::", run(line) + run(line, as_json=True)), line
    run("reset")
    assert run.json("kernels")["kernels"][0]["kernel"] == name


@pytest.mark.parametrize("folder", ["kineto", "nsys", "ncu", "proton"])
@pytest.mark.slow
def test_real_files(recordings, shell, folder):
    expected = json.loads((recordings / "expected.json").read_text())["files"]
    paths = [path for path in sorted((recordings / folder).iterdir()) if "invalid" not in path.name]
    assert paths
    for path in paths:
        view = profile.load(path)
        if folder != "proton":  # expected.json has no figures for it
            found, wanted = shell(view).json("stats"), expected[f"{folder}/{path.name}"]
            keys = wanted.keys() - {"distinct_short_names", "nvtx_rows", "graph_trace_rows", "duration_units"}
            assert {key: found[key] for key in keys} == {key: wanted[key] for key in keys}
        sweep(shell(view), ("no row", "no kernels", "no kernel in common"))


def test_records_have_the_types_that_they_declare(worked, shell):
    session = shell(worked).session
    for command, line in zip(COMMANDS, LINES, strict=False):
        session.rows = {}
        record = command.run(session, line.split()[1:])
        assert msgspec.json.decode(msgspec.json.encode(record), type=type(record)) == record
