"""What is measured, by which tools, and how much of it."""

import os
from dataclasses import dataclass

import msgspec

PROCESSES = 10
GATE_RUNS = 20
MORE_WORK = 1.05
PEER_CAP_S = 0.1  # for each kernel: as long as do_bench samples for, and twice as long as we usually do
SLOW_TIMER_CAP = "200ms"  # our graph and wall timers would otherwise spend their whole second on some kernels
JOB_VARIABLE = "PEERS_JOB"


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    size: int
    """Nanoseconds to spin, bytes to copy, or rounds of multiply-adds."""


CASES = {
    case.name: case
    for case in (
        Case("spin-2us", "spin", 2_000),
        Case("spin-20us", "spin", 20_000),
        Case("spin-500us", "spin", 500_000),
        Case("spin-10ms", "spin", 10_000_000),
        Case("copy-32MiB", "copy", 32 << 20),
        Case("copy-256MiB", "copy", 256 << 20),
        Case("fma", "fma", 5_000),
    )
}
QUICK_CASES = ("spin-2us", "spin-500us", "copy-32MiB")
FIRST = "first"
"""A throwaway measurement that takes each tool's one-off costs: its contexts, buffers and compiled kernels."""


@dataclass(frozen=True)
class Tool:
    name: str
    caches: tuple[str, ...]
    """The states of L2 in which it measures."""
    imports: tuple[str, ...]
    """Loaded before the process is given the card."""
    lowered: str = ""
    """How it departs from its defaults, unless they are asked for."""


_OURS = ("pytest", "scipy.special")
TIMERS = {
    tool.name: tool
    for tool in (
        Tool("events", ("cold", "warm"), _OURS),
        Tool("graph", ("cold", "warm"), _OURS, f"max_time {SLOW_TIMER_CAP}, not 1s"),
        Tool("cupti", ("cold", "warm"), (*_OURS, "cupti.cupti")),
        Tool("wall", ("warm",), _OURS, f"max_time {SLOW_TIMER_CAP}, not 1s"),
    )
}
PEERS = {
    tool.name: tool
    for tool in (
        Tool("do_bench", ("cold",), ("torch", "triton.testing")),
        Tool("cupyx", ("warm",), ("cupyx.profiler",), f"stops after {PEER_CAP_S} s, if before its 10,000 repeats"),
        Tool("torch", ("warm",), ("torch.utils.benchmark",), f"min_run_time {PEER_CAP_S / 2} s, not 0.2 s"),
        Tool("pytest-benchmark", ("warm",), ("pytest", "pytest_benchmark.stats"), f"max-time {PEER_CAP_S} s, not 1 s"),
        Tool("nvbench", ("cold",), ("cuda.bench",), f"timeout {PEER_CAP_S} s, not 15 s"),
    )
}
TOOLS = TIMERS | PEERS
GATE = Tool("gate", (), _OURS)


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """The work of one fresh process. It is named in the environment, so that the plugin's own children see it."""

    tool: str
    folder: str
    project: str
    cases: tuple[str, ...] = ()
    defaults: bool = False
    saving: bool = False

    @classmethod
    def current(cls) -> "Job":
        return msgspec.json.decode(os.environ[JOB_VARIABLE], type=cls)


def on_standin() -> bool:
    return "STANDIN_CONFIG" in os.environ
