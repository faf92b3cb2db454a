"""Who is a rank, what the ranks make of their endings, and what the gate makes of their figures."""

import pytest
from msgspec.structs import replace

from factories import benchmark, environment
from pytest_gpuperf.bench.rank_hooks import Ending, agreed_ending, agreed_tests
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.ranks.place import TAKEN, child_environment, find_place
from pytest_gpuperf.ranks.watchdog import Alarm, State, diagnosis
from pytest_gpuperf.records.ranks import Ranks, RankSummary, named
from pytest_gpuperf.records.statistics import Verdict

TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_USE_AGENT_STORE": "True",
    "RANK": "3",
    "LOCAL_RANK": "1",
    "WORLD_SIZE": "4",
    "GROUP_WORLD_SIZE": "2",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "1",
}
NO_TORCH = "import sys\ndef test_a(gpu_bench):\n    gpu_bench(lambda: 1000)\n    assert 'torch' not in sys.modules"


def across(ns=100_000, arrivals=(0, 0, 0, 0), medians=None, ranks=None, **fields):
    each = zip(medians or [ns] * len(arrivals), arrivals, strict=True)
    summaries = tuple(RankSummary(median, median, median, arrival) for median, arrival in each)
    layout = Ranks(**{"world_size": len(arrivals), "nodes": 1, "backend": "cuda:nccl"} | (ranks or {}))
    return benchmark(ns=ns, each_run={"ranks": summaries}, environment=environment(ranks=layout), **fields)


def judged(old, new):
    return Gate([old], frozenset([Verdict.REGRESSED])).judge(new)


def test_only_the_first_pytest_of_a_rendezvous_is_a_rank():
    place = find_place(TORCHRUN)
    assert (place.rank, place.local_rank, place.world_size, place.nodes) == (3, 1, 4, 2)
    assert find_place({"RANK": "0", "WORLD_SIZE": "2"}) is None
    inherited = TORCHRUN | {TAKEN: place.rendezvous}
    assert find_place(inherited) is None
    assert find_place(child_environment(inherited, 2)).port == 2


def test_a_pytest_that_inherits_the_variables_measures_alone_without_torch(project):
    project.write("test_a.py", NO_TORCH)
    inherited = TORCHRUN | {TAKEN: "127.0.0.1:1"}
    result = project.pytest("--gpuperf-backend=scripted", "--gpuperf-json=run.json", env=inherited)
    result.assert_outcomes(passed=1)
    assert "ranks" not in project.stored("run.json")["test_a.py::test_a"]["environment"]


def test_xdist_is_refused(project):
    project.write("test_a.py", NO_TORCH)
    result = project.gate("-p", "xdist", "-n", "2", env=TORCHRUN)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "xdist cannot run under torchrun" in result.text


def test_the_same_tests_in_another_order_run_in_that_of_rank_0():
    assert agreed_tests([(None, ["a", "b"], 0), (None, ["b", "a"], 0)]) == (None, ["a", "b"])


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ((None, ["a", "b"], 0), "rank 1 has b, which rank 0 lacks"),
        ((None, [], 0), "rank 1 lacks a, which rank 0 has"),
        ((None, ["a"], 1), "rank 1 could not collect a file"),
        (("there is no device 1", [], 0), "on rank 1: there is no device 1"),
    ],
)
def test_ranks_that_differ_are_refused(second, reason):
    assert reason in agreed_tests([(None, ["a"], 0), second])[0]


def test_the_ending_that_caused_the_others_stands():
    passed, echo = Ending("passed"), Ending("failed", "out of step", second_hand=True)
    skipped, failed = Ending("skipped", "no data"), Ending("failed", "boom", "traceback")
    assert agreed_ending([passed, passed]) is None
    assert agreed_ending([echo, skipped]).reason == "rank 1 skipped: no data"
    assert agreed_ending([echo, skipped, failed, failed]).text == "rank 2 and rank 3 failed: boom\n\ntraceback"
    assert agreed_ending([failed, failed]) == failed


def test_the_diagnosis_names_the_cause_and_not_those_who_wait():
    inside = State(rank=0, where="inside torch.distributed.all_reduce", waits=True)
    asleep = State(rank=1, where="at a.py:3, in step", waits=False)
    failed = State(rank=1, where="waiting", waits=True, trouble="failed: boom")
    assert diagnosis(Alarm("time ran out"), [inside], 2).startswith("rank 1 crashed or froze")
    assert diagnosis(Alarm("time ran out"), [asleep, inside], 2).startswith("rank 1 kept the others waiting")
    assert diagnosis(Alarm("time ran out"), [failed, inside], 2).startswith("rank 1 failed: boom; then time ran out")
    assert diagnosis(Alarm("crashed", culprit=0), [inside], 2).startswith("rank 0 crashed\n")
    assert diagnosis(Alarm("rank order was lost"), [inside], 2).startswith("rank 1 crashed or froze")
    assert named(range(1024)).endswith("rank 7 and 1016 more")


@pytest.mark.parametrize(
    ("collective", "factor"),
    [("all_reduce", 1.5), ("all_gather", 0.75), ("reduce_scatter", 0.75), ("all_to_all", 0.75), ("broadcast", 1)],
)
def test_bus_bandwidth_is_that_of_nccl_tests(collective, factor):
    entry = across(bytes=1e6, collective=collective)
    assert entry.bytes_per_s == pytest.approx(1e10, rel=0.01)
    assert entry.bus_bytes_per_s == pytest.approx(factor * entry.bytes_per_s)
    assert replace(entry, collective=None).bus_bytes_per_s is None
    assert benchmark(bytes=1e6, collective=collective).bus_bytes_per_s is None


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        (across(arrivals=(0, 0)), "world size 2 -> 4"),
        (benchmark(), "world size 1 -> 4"),
        (across(ranks={"nodes": 2}), "nodes 2 -> 1"),
        (across(ranks={"backend": "cpu:gloo"}), "communication backend cpu:gloo -> cuda:nccl"),
        (across(ranks={"backend": None}), None),
    ],
)
def test_only_like_ranks_are_compared(old, reason):
    main = judged(old, across()).judgements[0]
    assert (main.verdict, main.reason) == (Verdict.INCOMPARABLE if reason else Verdict.UNCHANGED, reason)


def test_the_rank_that_changed_is_named_and_not_one_that_always_did_more():
    old = across(10_000_000, arrivals=(9_000_000, 0, 0, 0))
    result = judged(old, across(15_000_000, arrivals=(9_000_000, 0, 14_000_000, 0)))
    assert result.causes[0].fact == "rank 2 fell behind the others: 0 ns -> 14 ms to reach the collective"


def test_the_hosts_jitter_beside_a_short_kernel_names_no_rank():
    entry = across(2_000, arrivals=(376_000, 257_000))
    assert judged(entry, entry).notes == ()


def test_a_rank_is_named_by_its_launches_where_there_is_no_collective():
    new = across(300_000, arrivals=[None] * 4, medians=(100_000, 300_000, 100_000, 100_000))
    result = judged(across(arrivals=[None] * 4), new)
    assert result.causes[0].fact == "rank 1 fell behind the others: 100 us -> 300 us for a launch"
    assert "straggler" in [note.code for note in result.notes]


def test_no_rank_is_named_when_all_slow_down_and_changed_settings_are():
    result = judged(across(), across(200_000, ranks={"settings": {"NCCL_P2P_DISABLE": "1"}}))
    assert [cause.fact for cause in result.causes] == ["NCCL_P2P_DISABLE (none) -> 1"]
    assert [note.code for note in result.notes] == ["NCCL settings"]
