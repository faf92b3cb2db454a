"""What a save stores, through the commands. pytest saves through the same function."""

import pytest

from factories import benchmark, environment, run, write
from pytest_gpuperf.store.storage import Storage
from repositories import commit


def measured(*times_us, control=1, day=1, commit=None, driver="570", **fields):
    runs = (run(1000 * us, origin="extra", controls={"arithmetic": 1e6 * control}) for us in times_us)
    when = environment(measured_at=f"2025-01-0{day}T00:00:00Z", commit=commit, versions={"driver": driver})
    return benchmark(runs=tuple(runs), environment=when, **fields)


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path / ".gpuperf")


@pytest.fixture
def save(gpuperf, tmp_path):
    """Saves a benchmark as `main`, and returns the output. With `against`, returns whether it passed that gate."""

    def saving(new, *args, against=None):
        write(tmp_path / "r.json", new, kind="results")
        if against is None:
            saved = gpuperf("save", "r.json", "main", *args)
            assert saved.status == 0
            return saved.text
        status = gpuperf("compare", against, "r.json", "--json=judged.json").status
        gpuperf("save", "judged.json", "main", *args)
        return status == 0

    return saving


def microseconds(entries):
    return [round(entry.median_s * 1e6) for entry in entries]


@pytest.mark.parametrize("args", [(), ("--append",)])
def test_a_disturbed_run_is_not_stored(save, storage, args):
    save(measured(200, 100, 100, 100, 100), *args)
    assert [round(each.summary.median_s * 1e6) for each in storage.history("main")[0].runs] == [100] * 4


@pytest.mark.parametrize("args", [(), ("--append",)])
def test_a_slow_job_is_stored_only_by_force(save, storage, args):
    save(measured(100, 100), *args)
    assert "--force" in save(measured(200, 200, control=2, day=2), *args)
    assert microseconds(storage.history("main")) == [100]
    save(measured(200, 200, control=2, day=2), *args, "--force")
    assert microseconds(storage.history("main")) == [100, 200]


def test_a_new_driver_may_be_a_little_slower(save, storage):
    save(measured(100, 100))
    save(measured(110, 110, control=1.1, day=2, driver="580"))
    assert microseconds(storage.entries("main")) == [110]


def test_small_slowdowns_add_up_until_a_plain_save(save, storage):
    save(measured(*[100] * 5))
    passed = [save(measured(*[us] * 5, day=day), against="main") for day, us in enumerate((102, 104, 106), 2)]
    assert passed == [True, False, False]
    assert microseconds(storage.entries("main")) == [100]
    assert microseconds(storage.history("main")) == [100, 102, 104, 106]
    save(measured(*[102] * 5, day=5))
    assert save(measured(*[104] * 5, day=6), against="main")


@pytest.mark.parametrize(("before", "now"), [([100] * 5, 80), ([100], 101)], ids=["improved", "more runs"])
def test_a_gated_save_stores_a_better_entry(save, storage, before, now):
    save(measured(*before))
    assert save(measured(*[now] * 5, day=2), against="main")
    assert microseconds(storage.entries("main")) == [now]


@pytest.mark.parametrize("args", [(), ("--append",)])
def test_a_commit_that_fails_against_the_release_is_recorded(save, storage, tmp_path, args):
    storage.update("v1", [measured(*[100] * 5)])
    save(measured(*[100] * 5, commit=commit(tmp_path)))
    assert not save(measured(*[200] * 5, day=2, commit=commit(tmp_path)), *args, against="v1")
    assert microseconds(storage.require("main@HEAD", tmp_path).benchmarks) == [200]
    assert microseconds(storage.entries("main")) == [100]
