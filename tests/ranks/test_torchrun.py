"""Real torchrun and real gloo, on the loopback address. Every rank imports PyTorch, so each run checks much."""

import re
import socket
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from projects import Finished
from pytest_gpuperf.process import SupervisedProcess

pytestmark = [pytest.mark.slow, pytest.mark.skipif(find_spec("torch") is None, reason="torch is not installed")]

INSIDE = Path(__file__).parent / "inside"
HOST = "--gpuperf-backend=host"
SAVE = ("--gpuperf-save=baseline", "--gpuperf-runs=2")
ALL_REDUCE = "test_it.py::test_all_reduce"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(project, *args, machines=(".",), env=None):
    """Two ranks in each machine's folder. Returns how each agent finished, and requires that nothing is left."""
    marker = {"TORCHRUN_OF": str(project.path)}
    environment = project.environment({"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | marker | (env or {}))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--nnodes={len(machines)}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    logs = [project.path / f"agent{number}.log" for number in range(len(machines))]
    with ExitStack() as stack:
        agents = []
        for number, machine in enumerate(machines):
            log = stack.enter_context(logs[number].open("wb"))
            own = [*command, f"--node-rank={number}", "-m", "pytest", *args]
            agent = SupervisedProcess(own, cwd=project.path / machine, env=environment, stdout=log, stderr=log)
            agents.append(stack.enter_context(agent))
        statuses = [agent.wait(300) for agent in agents]
        ours = [
            each for each in psutil.process_iter(["environ"]) if marker.items() <= (each.info["environ"] or {}).items()
        ]
        assert psutil.wait_procs(ours, 5)[1] == []
    finished = [Finished(status, log.read_text()) for status, log in zip(statuses, logs, strict=True)]
    print(*(each.output for each in finished))
    return finished


def rank_statuses(*finished):
    """From torchrun's summary of a failure."""
    return [int(status) for each in finished for status in re.findall(r"exitcode +: (-?\d+)", each.output)]


def junit(project):
    """By test: how it ended, and its text."""
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    endings = {case.get("name"): [each for each in case if each.tag != "properties"] for case in cases}
    return {
        name: (found[0].tag, f"{found[0].get('message')} {found[0].text}") if found else ("passed", "")
        for name, found in endings.items()
    }


def test_two_ranks_save_pass_and_name_the_slow_one(project):
    project.write("test_it.py", (INSIDE / "collectives.py").read_text())
    [saved] = torchrun(project, HOST, *SAVE)
    assert saved.status == 0
    assert saved.output.count("test session starts") == saved.output.count("Saved 2 benchmarks") == 1
    assert "bus bandwidth" in saved.text
    assert "straggler (test_no_collective): rank 1 took" in saved.text
    entry = project.stored()[ALL_REDUCE]
    assert entry["environment"]["ranks"] == {"world_size": 2, "nodes": 1, "backend": "cpu:gloo,cuda:gloo"}
    assert [(run.get("origin"), len(run["ranks"])) for run in entry["runs"]] == [(None, 2), ("extra", 2)]

    [same] = torchrun(project, HOST, "--gpuperf", env={"NCCL_ALGO": "Tree"})
    assert same.status == 0
    assert "since the baseline: NCCL_ALGO (none) -> Tree" in same.text

    [slow] = torchrun(project, HOST, "--gpuperf", "-x", env={"SLOW_RANK": "1"})
    assert rank_statuses(slow) == [1, 1]
    assert "REGRESSED" in slow.text
    assert "rank 1 fell behind the others" in slow.text
    assert "confirmation in a fresh process" in slow.text
    assert "Its report, above, says why" in slow.text


def test_four_ranks_on_two_machines_with_no_shared_folder(project):
    machines = ("first", "second")
    for machine in machines:
        project.write(f"{machine}/pytest.ini", "[pytest]\naddopts = -k all_reduce\n")
        project.write(f"{machine}/test_it.py", (INSIDE / "collectives.py").read_text())
    saved = torchrun(project, HOST, *SAVE, "--junitxml=junit.xml", machines=machines)
    assert [each.status for each in saved] == [0, 0]
    assert "passed" not in saved[1].output
    assert not {".gpuperf", "junit.xml"} & {each.name for each in (project.path / "second").iterdir()}
    entry = project.stored("first/.gpuperf/baseline.json")[ALL_REDUCE]
    assert (entry["environment"]["ranks"]["world_size"], entry["environment"]["ranks"]["nodes"]) == (4, 2)
    assert [len(run["ranks"]) for run in entry["runs"]] == [4, 4]

    assert [each.status for each in torchrun(project, HOST, "--gpuperf", machines=machines)] == [0, 0]

    slow = torchrun(project, HOST, "--gpuperf", machines=machines, env={"SLOW_RANK": "3"})
    assert rank_statuses(*slow) == [1, 1, 1, 1]
    assert "REGRESSED" in slow[0].text
    assert "- rank 3 fell behind the others" in slow[0].text


def test_a_rank_that_fails_skips_or_hangs_ends_the_test_on_all(project):
    project.write("test_it.py", (INSIDE / "faults.py").read_text())
    outputs = "--gpuperf-json=run.json", "--junitxml=junit.xml"
    [run] = torchrun(project, HOST, *outputs, "--gpuperf-rank-timeout=15s", "--gpuperf-max-time=30ms", "-p", "timeout")
    assert rank_statuses(run) == [1, 1]
    found = junit(project)
    for name, ending, text in [
        ("test_fails_before", "failure", "rank 1 failed: AssertionError: bad input"),
        ("test_fails_while_timed", "failure", "rank 1 failed: ValueError: bad launch"),
        ("test_fails_after", "failure", "rank 1 failed: AssertionError: bad output"),
        ("test_fails_in_a_fixture", "error", "rank 1 failed: AssertionError: no data here"),
        ("test_skips", "skipped", "rank 1 skipped: not here"),
        ("test_skips_before_its_fixtures", "skipped", "rank 1 skipped: by a marker"),
        ("test_measures_on_one_rank", "failure", "rank 1 reached the end of the test's call"),
        ("test_ordinary_test_fails", "failure", "rank 1 failed: AssertionError: not a benchmark"),
        ("test_times_out_while_it_waits", "failure", "Timeout"),
        ("test_xfails", "skipped", "known"),
        ("test_hangs_while_timed", "failure", "rank 1 kept the others waiting, and the ranks did not meet for 15 s"),
    ]:
        assert found[name][0] == ending, name
        assert text in found.pop(name)[1]
    assert [ending for ending, _ in found.values()] == ["passed"] * 11
    assert "rank 0: inside torch.distributed.all_reduce" in run.text
    assert (project.path / "sleeper.pid").exists()
    assert not list(Path(project.base["TMPDIR"]).glob("gpuperf-*/entries.json"))
    assert "7 failed, 11 passed, 2 skipped, 1 xfailed" in run.text
    assert "test_it.py::test_a_collective_in_the_setup" in project.stored("run.json")


CRASH = """
    import os, signal
    import pytest, torch, torch.distributed as dist

    @pytest.fixture
    def x():
        dist.init_process_group("gloo")
        yield torch.zeros(16)
        dist.destroy_process_group()

    def crash(gpu_bench, x, wanted):
        if wanted and os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        gpu_bench.options(max_time="10ms")(dist.all_reduce, x)

    def test_in_a_later_group(gpu_bench, x):
        crash(gpu_bench, x, os.path.exists("measured"))
        open("measured", "w").close()

    def test_in_the_first_group(gpu_bench, x):
        crash(gpu_bench, x, True)

    def test_behind_them(gpu_bench, x):
        crash(gpu_bench, x, False)
"""


def test_a_rank_that_crashes_is_named_and_costs_one_benchmark(project):
    project.write("test_it.py", CRASH)
    [run] = torchrun(project, HOST, *SAVE, "--junitxml=junit.xml", "test_it.py")
    assert rank_statuses(run) == [1, 1]
    found = junit(project)
    assert found.pop("test_behind_them")[0] == "passed"
    assert "could not be measured in another process" in found["test_in_a_later_group"][1]
    assert [(ending, "rank 1 crashed" in text) for ending, text in found.values()] == [("failure", True)] * 2
    assert list(project.stored()) == ["test_it.py::test_behind_them"]


def test_a_file_rendezvous_works_and_ctrl_c_keeps_what_was_measured(project):
    project.write(
        "test_it.py",
        """
        import os, signal, time
        import psutil, pytest, torch, torch.distributed as dist

        @pytest.fixture(scope="session")
        def x():
            place = {"rank": int(os.environ["RANK"]), "world_size": 2}
            dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meeting", **place)
            yield torch.zeros(16)
            dist.destroy_process_group()

        def test_first(gpu_bench, x):
            gpu_bench.options(max_time="10ms")(dist.all_reduce, x)

        def test_ordinary(x):
            dist.all_reduce(x)

        def test_interrupted(gpu_bench):
            if os.environ["RANK"] == "0":
                psutil.Process().parent().parent().send_signal(signal.SIGINT)
            time.sleep(600)
        """,
    )
    [saved] = torchrun(project, HOST, *SAVE, "-k", "not interrupted")
    assert (saved.status, "2 passed" in saved.text) == (0, True)
    [stopped] = torchrun(project, HOST, "--gpuperf-json=run.json")
    assert list(project.stored("run.json")) == ["test_it.py::test_first"]
    assert "these results are incomplete" in stopped.text
    assert not re.search(r"TCPStore|frame #|pytest_gpuperf/", stopped.output)


def test_ranks_that_collect_different_tests_run_none(project):
    project.write(
        "test_it.py",
        """
        import os, pathlib, pytest

        @pytest.mark.parametrize("size", [0, int(os.environ["RANK"]) + 1])
        def test_it(gpu_bench, size):
            pathlib.Path("ran").touch()
        """,
    )
    [run] = torchrun(project, HOST, "--gpuperf")
    assert rank_statuses(run) == [4, 4]
    assert run.text.count("rank 1 has test_it.py::test_it[2], which rank 0 lacks") == 1
    assert "incomplete" not in run.text
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("raise OSError", "rank 1 reached the start of test_it.py::test_first"),
        ("pytest.exit('no data here')", "rank 1 reached the end of its session (no data here)"),
    ],
)
def test_ranks_that_part_ways_end_the_run(project, fault, phrase):
    project.write(
        "test_it.py",
        f"""
        import os, pytest

        @pytest.mark.flaky(reruns=1, condition=os.environ["RANK"] == "1")
        def test_first(gpu_bench):
            if os.environ["RANK"] == "1":
                {fault}

        def test_second(gpu_bench):
            gpu_bench(int)
        """,
    )
    [run] = torchrun(project, HOST, "--gpuperf-json=run.json", "-p", "rerunfailures")
    assert rank_statuses(run) == [2, 2]
    assert phrase in run.text
    assert not project.stored("run.json")


def test_the_cuda_backend_over_the_standin(project):
    project.use_standin(cupti=find_spec("cupti") is not None, devices=[{"name": "Twin"}, {"name": "Twin"}])
    project.write("test_it.py", (INSIDE / "on_standin.py").read_text())
    chosen = () if find_spec("cupti") else ("-k", "not cupti")
    torchrun(project, "--gpuperf-json=run.json", "--gpuperf-trace=trace.json", "--junitxml=junit.xml", *chosen)
    found = junit(project)
    assert "its work escapes the timed stream" in found.pop("test_work_that_is_not_waited_for")[1]
    assert {ending for ending, _ in found.values()} == {"passed"}
    runs = {name.partition("::")[2]: entry["runs"][0] for name, entry in project.stored("run.json").items()}
    fast, slow = runs["test_kernel[events]"]["ranks"]
    assert fast["median_ns"] < 1e6 < slow["median_ns"]
    fast, slow = runs["test_timer[events]"]["ranks"]
    assert slow["arrival_ns"] > 3e6
    assert runs["test_one_hold_times_out"]["discarded"] >= 1
