"""Builders for records. Any field can be given by keyword."""

import numpy as np
from msgspec.structs import replace

from pytest_gpuperf import stats
from pytest_gpuperf.gate.confirm import suspects
from pytest_gpuperf.options import OPTIONS
from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Run
from pytest_gpuperf.records.device import DeviceState, Target
from pytest_gpuperf.store import format

H100 = Target("cuda", "NVIDIA H100 80GB HBM3")
A100 = Target("cuda", "NVIDIA A100-SXM4-80GB")


def state(**fields):
    """An undisturbed card under load."""
    usual = {
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "temperature_c": 45,
        "power_w": 300,
        "power_limit_w": 700,
        "throttle_reasons": (),
        "utilization_pct": 90,
        "memory_used_mib": 1024,
        "other_processes": 0,
    }
    return DeviceState(**usual | fields)


def environment(**fields):
    return Environment(**{"measured_at": "2025-01-02T03:04:05Z"} | fields)


def run(ns=100_000, *, launches=200, noise=0.002, seed=0, samples_ns=None, **fields):
    if samples_ns is None:
        samples_ns = ns * np.random.default_rng(seed).lognormal(0, noise, launches)
    samples = np.rint(samples_ns).astype(np.int64)
    return Run(**{"summary": stats.summarize(samples * 1e-9), "samples_ns": tuple(samples.tolist())} | fields)


def benchmark(name="test_a", ns=100_000, *, processes=5, each_run=None, **fields):
    """`name` is a test of test_k.py, unless it names its own file. `each_run` holds keywords for `run`."""
    test = name if "::" in name else f"test_k.py::{name}"
    runs = tuple(
        run(ns, **{"seed": index, "origin": "extra" if index else "main"} | (each_run or {}))
        for index in range(processes)
    )
    usual = {"id": test, "test": test, "target": H100, "method": Method("events", "cold"), "runs": runs}
    return Benchmark(**usual | {"environment": environment()} | fields)


def write(path, *benchmarks, kind="baseline", **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(format.encode(format.Document(kind=kind, benchmarks=benchmarks, **fields)))
    return path


def confirmed(gate, new, another_run):
    """The result once the gate wants no more runs. `another_run` is given their number and the autotuners' choices."""
    while wanted := suspects(gate, [new]):
        further = another_run(len(new.runs), wanted[new.key])
        new = replace(new, runs=(*new.runs, replace(further, origin="confirmation")))
    return gate.judge(new)


def fail_on(verdicts=None):
    """The verdicts that fail a build, as the option gives them. With none, its default."""
    return OPTIONS["fail_on"].read(verdicts, "the test")
