import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_toolkit.application import create_app_session
from prompt_toolkit.document import Document
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from profile_builder import Builder
from pytest_gpuperf import profile
from pytest_gpuperf.profile.shell import repl
from pytest_gpuperf.profile.shell.commands import BY_NAME, COMMANDS, Command
from pytest_gpuperf.profile.shell.interpreter import Outcome
from pytest_gpuperf.profile.shell.short_names import ShortNames, function_of
from pytest_gpuperf.profile.view import view_of


def test_every_command_has_help(worked, shell):
    run = shell(worked)
    assert len(COMMANDS) == 43 + len(("help", "quit"))
    assert all(run.json(f"help {name}")["answers"] for name in BY_NAME)
    assert max(map(len, run("help").splitlines())) <= 100


def test_a_table(worked, shell):
    assert shell(worked)("k 2").splitlines()[3:] == [
        "#  kernel           time  share  launches    mean  sd/mean  bound",
        "-  -------------  ------  -----  --------  ------  -------  -------",
        "1  gemm           220 us  90.9%         2  110 us    12.9%  compute",
        "2  ncclAllReduce   20 us   8.3%         1   20 us      n/a  n/a",
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kernles", "Did you mean `kernels`?"),
        ("xyzzy", "`help` lists them"),
        ("kernels 0", "N must be a whole number above zero"),
        ("kernels -3", "Usage: kernels [N] [PATTERN]"),
        ("kernels 1 a b", "one argument too many"),
        ("inspect", "K is missing"),
        ("inspect ''", "K is empty"),
        ("inspect 'gemm", "not closed"),
        ("inspect conv", "no kernel matches 'conv'"),
        ("inspect #9", "no row 9"),
        ("hotspot nan", "must be a number"),
        ("hotspot 0", "at least one nanosecond"),
        ("stream-graph 999999", "from 1 to 2000"),
        ("save ../up", "cannot name a profile"),
        ("diff absent", "neither a file nor a profile"),
        ("diff ~nobody-at-all/x", "neither a file nor a profile"),
        ("", "empty"),
    ],
)
def test_refusals(worked, shell, line, message):
    run = shell(worked)
    assert message in run(line)
    assert run.outcome == Outcome.REFUSED
    assert message in run.json(line)["error"]


def test_row_numbers_follow_the_last_table(worked, shell):
    run = shell(worked)
    assert run.json("launches 2")["kernel"] == "ncclAllReduce"
    run("kernels relu 5")
    assert run.json("inspect 1")["full_name"] == run.json("launches #1")["kernel"] == "relu_kernel"
    run("ops")
    assert run.json("breakdown 2")["operator"] == "linear"


def test_an_absent_layer_is_named_with_how_to_collect_it(shell):
    build = Builder("ncu")
    build.kernel("k", None, 5)
    run = shell(view_of(build.finish()))
    for line, layer, how in (
        ("gaps", "timeline", "nsys profile"),
        ("roof", "counters", "ncu "),
        ("src k", "stacks", "with_"),
    ):
        assert re.search(rf"(?s){layer} layer.*{how}", run(line))
        assert run.json(line)["missing_layer"] == layer


def test_a_saved_region_is_compared_with_another(worked, shell):
    run = shell(worked)
    for line in "focus gemm", "region ProfilerStep#1", "save first", "region ProfilerStep#10":
        run(line)
    assert run.json("regressions first")["slower"][0]["change"] == pytest.approx(0.2)
    assert run.outcome == Outcome.REGRESSED
    assert not run.json("regressions first 25%")["regressed"]
    assert [row["name"] for row in run.json("ls")["profiles"]] == ["first"]


TEMPLATES = st.builds(
    "void at::{}<{}, at::{}<float>, {}>(int, char*)".format,
    st.sampled_from(["vectorized_elementwise_kernel", "vectorized_elementwise_kernel2"]),
    st.integers(1, 2),
    st.sampled_from(["AddFunctor", "MulFunctor"]),
    st.integers(1, 2),
)
MIDDLES = st.text("ab_<(", max_size=3).map(lambda middle: "x" * 2500 + middle + "y" * 2500)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sets(TEMPLATES | MIDDLES, max_size=12), st.integers(14, 60))
def test_short_names_fit_and_stay_distinct(names, width):
    labels = ShortNames(names).fit(names, width)
    assert len(set(labels.values())) == len(names)
    assert all(len(label) <= width for label in labels.values())


def test_a_short_name_keeps_what_tells_kernels_apart():
    names = [
        f"void at::vectorized_elementwise_kernel<4, at::{f}<float>, Array<char*, 3> >(int)"
        for f in ("AddFunctor", "Fill")
    ]
    assert ShortNames(names).fit(names, 50)[names[0]] == "vectorized_elementwise_kernel..<AddFunctor>"


def completions(run, text):
    return [found.text for found in repl.Completions(run.session).get_completions(Document(text), None)]


def test_completion(worked, shell):
    run = shell(worked)
    assert completions(run, "hot") == ["hotpath", "hotspot"]
    assert completions(run, "i REL") == completions(run, "kernels 5 rel") == ["relu_kernel"]
    assert completions(run, "compare gemm 'nc") == ["ncclAllReduce"]
    assert completions(run, "br lin") == ["linear"]
    assert completions(run, "region forw") == ["forward"]
    assert completions(run, "stats ") == completions(run, "nothing ") == []


def test_a_completed_name_picks_its_kernel(shell):
    build = Builder()
    for functor in "Add", "Mul":
        build.kernel(f'void each<it\'s a "{functor}", {"long, " * 30}1>(int)', 0, 5)
    build.kernel('it\'s "short"', 0, 1)
    run = shell(view_of(build.finish()))
    assert [run.json(f"i {text}")["full_name"] for text in completions(run, "i ")] == run.session.kernel_names


def test_the_prompt_survives_ctrl_c_and_keeps_its_history(worked, shell, tmp_path, monkeypatch, capsys):
    def endless(session):
        raise KeyboardInterrupt

    monkeypatch.setitem(BY_NAME, "endless", Command("endless", action=endless))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("endless\rhalf a line\x03streams\r\x04")
        repl.run(shell(worked).session, False)
    assert re.search(r"(?s)kernel time +242 us.*Interrupted.*top kernel", capsys.readouterr().out)
    assert "+streams" in (tmp_path / "gpuperf" / "history").read_text()


def test_the_prompt_works_where_its_history_cannot_be_kept(worked, shell, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()):
        keys.send_text("streams\r\x04")
        repl.run(shell(worked).session, False)
    assert "top kernel" in capsys.readouterr().out


def test_each_analysis_is_public():
    functions = {command.function for command in COMMANDS if ".analyses." in command.function.__module__}
    assert functions <= {getattr(profile, name) for name in profile.__all__}


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("void at::native::(anonymous namespace)::fill<float>(int)", "fill"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params)", "kernel"),
        ("_ZN5aiter11add_rmsnormIDF16bLi8EEEvPT_", "add_rmsnorm"),
        ("_Z5saxpy3foo", "saxpy"),
        ("tests/test_a.py::test_sum[1]", "test_sum[1]"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
    ],
)
def test_the_function_in_a_name(name, function):
    assert function_of(name) == function
