import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from filelock import FileLock

from factories import A100, H100, benchmark, environment, state
from pytest_gpuperf import GpuperfError
from pytest_gpuperf.records.benchmark import Launch, Workload
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.store import filesystems
from pytest_gpuperf.store.storage import Storage


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path / "perf")


def keys(storage):
    return [(entry.target, entry.id.partition("::")[2]) for entry in storage.require("b").benchmarks]


@pytest.mark.parametrize("name", ["baseline", "v1.2.0+cu13", "main-h100", "größe"])
def test_good_names(storage, name):
    storage.update(name, [benchmark()])
    assert storage.names() == [name]


@pytest.mark.parametrize("name", ["../x", "a/b", "a\\b", "/x", "", ".", "..", ".x", "-x", "a b", "x\n", "x" * 300])
def test_bad_names_touch_nothing(storage, tmp_path, name):
    with pytest.raises(GpuperfError, match="not a baseline name"):
        storage.update(name, [benchmark()])
    assert not list(tmp_path.iterdir())


def test_an_update_keeps_other_entries_and_devices_and_leaves_out_failed_tests(storage):
    storage.update("b", [benchmark("a"), benchmark("b"), benchmark("c"), benchmark("a", target=A100)])
    storage.update("b", [benchmark("a", 7000), benchmark("b", 7000, test_failed=True)], {benchmark("c").key})
    assert keys(storage) == [(A100, "a"), (H100, "a"), (H100, "b")]
    assert [round(entry.median_s * 1e6) for entry in storage.require("b").benchmarks] == [100, 7, 100]


@pytest.mark.parametrize("ns", [2_000, 2_000_000_000])
def test_a_baseline_takes_about_5_kb_a_benchmark(storage, ns):
    conditions = Conditions(before=state(), during=state(), after=state())
    versions = dict.fromkeys(("pytest-gpuperf", "numpy", "python", "driver", "cuda", "nvrtc", "cupy"), "13.0.1")
    full = benchmark(
        "tests/kernels/test_matmul.py::test_tiled[4096-float32]",
        ns,
        each_run={"launches": 5000, "conditions": conditions, "warmup_ns": (ns,) * 1000},
        workload=Workload(parameters={"n": "4096"}, arguments=("float32[4096,4096]",) * 3),
        launch=Launch(kernel="tiled", grid=(128, 128), block=(32, 32), shared_mem=0),
        environment=environment(commit="a" * 40, card="b" * 12, versions=versions),
    )
    storage.update("b", [full])
    assert storage.path("b").stat().st_size < 6000
    (kept,) = storage.require("b").benchmarks
    assert [run.summary for run in kept.runs] == [run.summary for run in full.runs]


def test_the_kept_share_has_both_modes_of_a_periodic_kernel(storage):
    storage.update("b", [benchmark(each_run={"samples_ns": [1000, 1000, 1000, 2000] * 1500})])
    kept = np.array(storage.require("b").benchmarks[0].runs[0].samples_ns)
    assert np.mean(kept == 2000) == pytest.approx(0.25, abs=0.03)


def test_saving_what_was_read_changes_no_byte(storage):
    storage.update("b", [benchmark()])
    before = storage.path("b").read_bytes()
    storage.update("b", storage.require("b").benchmarks)
    assert storage.path("b").read_bytes() == before


def test_simultaneous_saves_lose_nothing(storage):
    entries = [benchmark(f"test_{index}", processes=1) for index in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda entry: storage.update("b", [entry]), entries))
    assert len(keys(storage)) == 12


def test_a_lock_that_is_never_released_ends_in_a_message(storage, monkeypatch):
    storage.update("b", [benchmark("a")])
    monkeypatch.setattr(filesystems, "LOCK_TIMEOUT_S", 0.01)
    with FileLock(storage.folder / ".b.lock"), pytest.raises(GpuperfError, match="another process"):
        storage.update("b", [benchmark("b")])
    assert keys(storage) == [(H100, "a")]


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(storage, monkeypatch):
    def interrupted(descriptor):
        raise KeyboardInterrupt

    storage.update("b", [benchmark("a")])
    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        storage.update("b", [benchmark("b")])
    assert keys(storage) == [(H100, "a")]
    assert not list(storage.folder.glob("*.tmp"))


def test_a_damaged_file_is_never_replaced(storage):
    storage.folder.mkdir()
    storage.path("b").write_text("{")
    with pytest.raises(GpuperfError, match="truncated"):
        storage.update("b", [benchmark()])
    assert storage.path("b").read_text() == "{"


def test_a_link_and_its_files_permissions_survive(storage):
    storage.update("v1", [benchmark("a")])
    storage.path("v1").chmod(0o664)
    storage.path("b").symlink_to("v1.json")
    storage.update("b", [benchmark("b")])
    assert len(storage.require("v1").benchmarks) == 2
    assert stat.S_IMODE(storage.path("v1").stat().st_mode) == 0o664


def test_a_dangling_link_is_not_an_absent_baseline(storage):
    storage.folder.mkdir()
    assert storage.load("b") is None
    storage.path("b").symlink_to("unmounted/b.json")
    with pytest.raises(GpuperfError, match="cannot read"):
        storage.load("b")


def test_a_file_in_place_of_the_folder(storage):
    storage.folder.write_text("")
    with pytest.raises(GpuperfError, match="a file stands where its folder should be"):
        storage.update("b", [benchmark()])
