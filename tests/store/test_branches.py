"""Baselines that are committed, and saved on two branches."""

import json
import re
import subprocess

import pytest

from factories import benchmark, environment
from pytest_gpuperf.gate.gate import change_test
from pytest_gpuperf.store.storage import Storage
from repositories import commit, git


def merge(folder, storage, base, ours, theirs):
    """Each letter is a benchmark, saved at 1 us on the base, at 2 by us and at 3 by them."""

    def save(names, day):
        measured = environment(measured_at=f"2025-01-0{day}T00:00:00Z")
        if names:
            storage.update("b", [benchmark(name, day * 1000, processes=1, environment=measured) for name in names])
            json.loads(storage.path("b").read_text())
        (folder / f"{day}.txt").write_text("")
        return commit(folder)

    start, other = save(base, 1), save(theirs, 3)
    git(folder, "checkout", "--detach", start)
    save(ours, 2)
    git(folder, "merge", other, "-m", "Merge")


def held(storage):
    return " ".join(f"{entry.id[-1]}{entry.median_s * 1e6:.0f}" for entry in storage.require("b").benchmarks)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("mn", "m", "n", "m2 n3"),
        ("mn", "y", "z", "m1 n1 y2 z3"),
        ("mn", "a", "b", "a2 b3 m1 n1"),
        ("mn", "a", "m", "a2 m3 n1"),
        ("mn", "mn", "nz", "m2 n3 z3"),
        ("", "a", "b", "a2 b3"),
    ],
)
@pytest.mark.parametrize("name", [".gpuperf", "perf"])
def test_a_merge_keeps_the_later_entry_of_each_benchmark(tmp_path, name, base, ours, theirs, merged):
    storage = Storage(tmp_path / name)
    merge(tmp_path, storage, base, ours, theirs)
    assert sorted(held(storage).split()) == merged.split()


@pytest.mark.parametrize(
    ("ours", "theirs", "merged_us"),
    [
        ([100], [200], 100),
        ([100, 100], [201, 199], 100),
        ([100], [150], 100),
        ([100], [300], 100),
        ([150], [100], 100),
        ([196, 192, 188], [200], 188),
        ([300], [200], 300),
        ([100, 300], [200], 300),
        ([250], [300], 300),
        ([199], [201], 201),
    ],
)
@pytest.mark.parametrize("their_gpu", ["first", "second"])
def test_a_merge_keeps_a_change_over_a_later_save(tmp_path, ours, theirs, merged_us, their_gpu):
    storage, days = Storage(tmp_path, change_test=change_test), iter(range(1, 10))

    def save(times_us, card):
        for us in times_us:
            measured = environment(measured_at=f"2025-01-0{next(days)}T00:00:00Z", card=card)
            storage.update("b", [benchmark(ns=1000 * us, environment=measured)])
        return commit(tmp_path)

    start = save([200], "first")
    other = save(ours, "first")
    git(tmp_path, "checkout", "--detach", start)
    save(theirs, their_gpu)
    git(tmp_path, "merge", other, "-m", "Merge")
    held_us = {each.environment.card: round(each.median_s * 1e6) for each in storage.entries("b")}
    if their_gpu == "first" or (theirs == [200] and len(ours) == 1):
        assert held_us == {"first": merged_us}
    else:
        assert held_us["first"] == ours[-1]


def test_the_users_attributes_stay_and_a_conflict_is_mended_by_keeping_both_sides(tmp_path):
    storage = Storage(tmp_path)
    (tmp_path / ".gitattributes").write_text("*.png binary\n")
    with pytest.raises(subprocess.CalledProcessError):
        merge(tmp_path, storage, "mn", "an", "bm")
    assert (tmp_path / ".gitattributes").read_text() == "*.png binary\n"
    storage.path("b").write_text(re.sub(r"(?m)^[<=>]{7}.*\n", "", storage.path("b").read_text()))
    assert sorted(held(storage).split()) == ["a2", "b3", "m3", "n2"]
