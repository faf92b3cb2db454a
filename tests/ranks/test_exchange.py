"""The ranks as threads over a store in memory, so that none of this needs PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from filelock import FileLock

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.measure.host_backend import HostBackend
from pytest_gpuperf.ranks.backend import RankBackend
from pytest_gpuperf.ranks.group import Level, OutOfStepError, StoreGroup, lock_every_gpu
from pytest_gpuperf.records.footprint import Footprint


class Store:
    def __init__(self):
        self.data, self.changed = {}, threading.Condition()

    def set(self, key, value):
        with self.changed:
            self.data[key] = value
            self.changed.notify_all()

    def add(self, key, amount):
        with self.changed:
            self.data[key] = self.data.get(key, 0) + amount
            return self.data[key]

    def wait(self, keys):
        with self.changed:
            assert self.changed.wait_for(lambda: self.data.keys() >= set(keys), 20)

    def multi_get(self, keys):
        self.wait(keys)
        return [self.data[key] for key in keys]

    def get(self, key):
        return self.multi_get([key])[0]

    def delete_key(self, key):
        self.data.pop(key, None)


def on_ranks(work, size=3, store=None):
    store = store or Store()
    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(lambda rank: work(StoreGroup(store, rank, size)), range(size)))


def test_every_rank_gets_the_decision_and_the_clock_of_rank_0():
    found = on_ranks(lambda group: (group.agree("sum", group.rank, sum), group.first("own", group.rank), group.now_s()))
    assert found == [(3, 0, found[0][2])] * 3


def test_the_store_does_not_grow():
    store = Store()
    on_ranks(lambda group: [group.meet("again") for _ in range(50)], store=store)
    assert len(store.data) < 10


def test_a_rank_that_left_the_test_waits_while_the_others_get_an_error():
    def work(group):
        if group.rank != 1:
            with pytest.raises(OutOfStepError, match="rank 0 and rank 2 reached a launch; rank 1 reached the end"):
                group.meet("a launch")
        return group.agree("the end", group.out_of_step, list, Level.END_OF_PHASE)

    assert on_ranks(work) == [[True, False, True]] * 3


def test_a_launch_takes_as_long_as_its_slowest_rank():
    def work(group):
        call = Call(clock.sleep, (0.03 if group.rank == 2 else 0,))
        with RankBackend(HostBackend(), group).timer(call, TimerOptions()) as timer:
            return timer.sample(100)

    first, *others = on_ranks(work)
    assert others == [first, first]
    assert len(first) == 1
    assert first[0] > 25e6


def test_the_others_repeat_each_setup_and_launch_of_an_inspection():
    class Inspecting(HostBackend):
        def inspect(self, call, kernel):
            self.run(call)
            call()
            return Footprint(kernels=7)

    def work(group):
        made = []
        call = Call(lambda: made.append("launch"), setup=lambda: made.append("setup"))
        return RankBackend(Inspecting(), group).inspect(call, None).kernels, made

    assert on_ranks(work) == [(7, ["setup", "launch", "launch"])] * 3


def test_ranks_that_share_a_gpu_do_not_wait_for_each_other(tmp_path):
    def work(group):
        with lock_every_gpu(group, tmp_path / "gpu.lock", pytest.fail):
            return group.agree("inside", 1, sum)

    assert on_ranks(work) == [3, 3, 3]


def test_no_lock_is_kept_while_another_job_has_one(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_gpuperf.ranks.group.LONGEST_BACKOFF_S", 0)
    other_job, free = FileLock(tmp_path / "1.lock", thread_local=False), []

    @contextmanager
    def locked(group):
        def waiting():
            if group.rank == 0 and other_job.is_locked:
                with FileLock(tmp_path / "0.lock", timeout=0):
                    free.append(True)
                other_job.release()

        with lock_every_gpu(group, tmp_path / f"{group.rank}.lock", waiting):
            yield

    def work(group):
        with locked(group):
            return other_job.is_locked

    other_job.acquire()
    assert on_ranks(work, 2) == [False, False]
    assert free == [True]
