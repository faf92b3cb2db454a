import pytest

from factories import benchmark, environment
from pytest_gpuperf.cli.editing import Renaming
from pytest_gpuperf.store.storage import Storage


def entry(name, day=1, **fields):
    return benchmark(name, processes=1, environment=environment(measured_at=f"2025-01-0{day}T00:00:00Z"), **fields)


@pytest.fixture
def storage(tmp_path):
    storage = Storage(tmp_path / ".gpuperf")
    for day in (1, 2):
        storage.update("main", [entry(name, day) for name in ("test_a[1]", "test_a[2]", "test_ab")])
    storage.append("nightly", [entry("test_a[1]")], partial=False)
    return storage


def names(entries):
    return [each.id.partition("::")[2] for each in entries]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("k.py::t[1]::fwd k.py::t[1]", "k.py::t", "k.py::u", "k.py::u[1]::fwd k.py::u[1]"),
        ("k.py::t::fwd k.py::t", "k.py::t::fwd", "k.py::T::u::bwd", "k.py::T::u::bwd k.py::T::u"),
        ("k.py::t::fwd k.py::t", "k.py::t::fwd", "k.py::t", "k.py::t k.py::t"),
        ("k.py::t k.py::t", "k.py::t", "k.py::t::fwd", "k.py::t::fwd k.py::t"),
        ("k.py::t::bwd k.py::t", "k.py::t", "k.py::t::fwd", "k.py::t::bwd k.py::t"),
        ("k.py::t[a::b] k.py::t[a::b]", "k.py::t[a::b]", "k.py::t[c]", "k.py::t[c] k.py::t[c]"),
        ("k.py::t[1] k.py::t[1]", "k.py::t[1]", "gemm[1]", "gemm[1] k.py::t[1]"),
        ("gemm[1]::fwd k.py::t[1]", "gemm[1]::fwd", "gemm[n1]::fwd", "gemm[n1]::fwd k.py::t[n1]"),
        ("gemm::fwd k.py::t", "gemm::fwd", "k.py::u::fwd", "k.py::u::fwd k.py::u"),
        ("gemm k.py::t", "k.py", "d/m.py", "gemm d/m.py::t"),
        ("d/k.py::T::t d/k.py::T::t", "d", "e", "e/k.py::T::t e/k.py::T::t"),
    ],
)
def test_the_id_and_the_test_follow(before, old, new, after):
    name, test = before.split()
    renamed = Renaming(old, new)(entry("any", id=name, test=test))
    assert f"{renamed.id} {renamed.test}" == after


def test_every_baseline_and_its_history_are_renamed(gpuperf, storage):
    assert "Would rename 2" in gpuperf("rename", "test_k.py::test_a", "test_k.py::test_z", "--dry-run").text
    assert gpuperf("rename", "test_k.py::test_a", "test_k.py::test_z").status == 0
    assert names(storage.history("main")) == ["test_ab", "test_z[1]", "test_z[2]"] * 2
    assert names(storage.history("nightly")) == ["test_z[1]"]
    assert "already" in gpuperf("rename", "test_k.py::test_a[2]", "test_k.py::test_z[2]").text


def test_a_new_name_that_was_saved_first_keeps_its_entry_and_gains_the_history(gpuperf, storage):
    storage.update("main", [entry("test_z", 3)])
    assert gpuperf("rename", "test_k.py::test_ab", "test_k.py::test_z", "--baseline=main").status == 0
    assert storage.require("main").benchmarks[-1].environment.measured_at.startswith("2025-01-03")
    assert names(storage.history("main")).count("test_z") == 3


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        (("test_k.py::test", "test_k.py::test_z"), "nothing in .gpuperf is called"),
        (("test_k.py::test_ab", "test_k.py::test_a[1]"), "they are two benchmarks"),
        (("test_k.py", "test_k.py::test_z"), "only one of"),
        (("test_k.py", ""), "a different new one"),
        (("test_k.py", "test_m.py", "--baseline=../x"), "not a baseline name"),
    ],
)
def test_bad_input_changes_nothing(gpuperf, storage, args, phrase):
    before = storage.history("main")
    refused = gpuperf("rename", *args)
    assert (refused.status, phrase in refused.text) == (2, True)
    assert storage.history("main") == before
