"""The other tools whose results can be read. Each is the backend of its targets, which keeps them apart from ours."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pytest_gpuperf.records.benchmark import Benchmark, Note

PYTEST_BENCHMARK = "pytest-benchmark"
NVBENCH = "nvbench"
GOOGLE_BENCHMARK = "Google Benchmark"
ASV = "asv"


_HOST_CLOCK = "the host's, and the file does not say whether the test waited for the GPU"


class Tool(NamedTuple):
    keeps_samples: str
    """The option that makes it write its samples."""
    clock: str = f". Its clock is {_HOST_CLOCK}"
    processes: str = "measures in one process"


TOOLS = {
    PYTEST_BENCHMARK: Tool("--benchmark-json"),
    NVBENCH: Tool("--jsonbin, with its folder beside the file,", clock=""),
    GOOGLE_BENCHMARK: Tool("--benchmark_repetitions", f". Without manual time, its clock is {_HOST_CLOCK}"),
    ASV: Tool("--record-samples", processes="does not keep its processes apart"),
}


def tool_of(benchmarks: Iterable[Benchmark]) -> str | None:
    """The other tool that measured them; None if they are ours."""
    return next((each.target.backend for each in benchmarks if each.target.backend in TOOLS), None)


def source_notes(benchmark: Benchmark) -> Iterator[Note]:
    """What cannot be known from another tool's file."""
    if (name := tool_of([benchmark])) is None or not benchmark.runs:
        return
    tool, run, timer = TOOLS[name], benchmark.runs[0], benchmark.method.timer
    text = f"{name} {tool.processes}, so the noise between processes is assumed, and nothing is confirmed{tool.clock}"
    if not run.summarized:
        yield Note("one process", text)
        return
    centre = "mean, which stray launches raise," if timer.startswith("mean") else "median"
    assumed = "" if run.precise else f" It has no spread either, so {run.summary.spread:.0%} is assumed."
    yield Note(
        "no samples",
        f"a file has only summary figures, so its {centre} stands for every percentile, and the tail, outliers, "
        f"warm-up and a second mode are unknown.{assumed} {tool.keeps_samples} keeps the samples. Also, {text}",
    )
