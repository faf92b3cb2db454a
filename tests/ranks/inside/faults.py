"""Tests in which rank 1 goes its own way."""

import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])


@pytest.fixture
def x():
    dist.init_process_group("gloo")
    yield torch.zeros(16)
    dist.destroy_process_group()


@pytest.fixture
def broken():
    assert RANK != 1, "no data here"


def test_fails_before(gpu_bench, x):
    assert RANK != 1, "bad input"
    gpu_bench(dist.all_reduce, x)


def test_fails_while_timed(gpu_bench, x):
    calls = count()

    def step():
        dist.all_reduce(x)
        if next(calls) == 3 and RANK == 1:
            raise ValueError("bad launch")

    gpu_bench(step)


def test_fails_after(gpu_bench, x):
    gpu_bench(dist.all_reduce, x)
    assert RANK != 1, "bad output"


def test_fails_in_a_fixture(broken, gpu_bench):
    gpu_bench(time.sleep, 0.001)


def test_skips(gpu_bench, x):
    if RANK == 1:
        pytest.skip("not here")
    gpu_bench(dist.all_reduce, x)


@pytest.mark.skipif(RANK == 1, reason="by a marker")
def test_skips_before_its_fixtures(x, gpu_bench):
    gpu_bench(dist.all_reduce, x)


def test_measures_on_one_rank(gpu_bench):
    if RANK == 0:
        gpu_bench(time.sleep, 0.001)


def test_ordinary_test_fails():
    assert RANK != 1, "not a benchmark"


@pytest.mark.xfail(reason="known")
def test_xfails():
    assert RANK != 1


@pytest.mark.parametrize("turn", sorted(range(4), reverse=RANK == 0))
def test_a_new_group_each_time_in_one_order(x, turn):
    x += turn
    dist.all_reduce(x)
    assert x[0] == 2 * turn


@pytest.fixture(scope="class", params=range(3))
def late_group(request):
    time.sleep(0.2 * (request.param % 2 == RANK))
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()


class TestGroupThatIsRemadeInOnePhase:
    def test_it_works(self, late_group):
        dist.barrier()


def test_assert_faster(gpu_bench, x):
    gpu_bench.assert_faster(lambda: dist.all_reduce(x), lambda: (time.sleep(0.05), dist.all_reduce(x)))


def test_a_collective_in_the_setup(gpu_bench, x):
    gpu_bench.options(setup=lambda: dist.barrier(), bytes=64, collective="reduce_scatter")(dist.all_reduce, x)
    assert gpu_bench.result.bus_bytes_per_s == pytest.approx(gpu_bench.result.bytes_per_s / 2)


def test_a_pytest_that_a_test_starts_is_no_rank(tmp_path):
    inner = "import sys\ndef test_it(gpu_bench):\n    gpu_bench(int)\n    assert 'torch' not in sys.modules"
    (tmp_path / "test_inner.py").write_text(inner)
    options = ["--gpuperf-backend=host", "--gpuperf-save=inner", "--gpuperf-runs=1", "--gpuperf-max-time=1ms"]
    if RANK == 1:
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, check=True)


@pytest.mark.timeout(1)
def test_times_out_while_it_waits(gpu_bench):
    time.sleep(2 * RANK)
    gpu_bench(time.sleep, 0.001)


def test_handles_a_signal_itself():
    caught = []
    before = signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
    signal.raise_signal(signal.SIGTERM)
    time.sleep(0.5)
    signal.signal(signal.SIGTERM, before)
    assert caught


def test_hangs_while_timed(gpu_bench, x):
    calls = count()

    def step():
        if next(calls) == 3 and RANK == 1:
            Path("sleeper.pid").write_text(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
            time.sleep(600)
        dist.all_reduce(x)

    gpu_bench(step)
