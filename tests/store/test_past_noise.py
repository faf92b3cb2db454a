import numpy as np
import pytest

from factories import A100, benchmark, environment, run
from pytest_gpuperf.records.benchmark import Method, Workload
from pytest_gpuperf.store.storage import Storage


def saved_on(day, **fields):
    """Three runs 1% apart, at a level that doubles each day."""
    runs = tuple(run(1e5 * 2**day * np.exp(step), origin="extra") for step in (-0.01, 0, 0.01))
    return benchmark(runs=runs, environment=environment(measured_at=f"2025-01-0{day}T00:00:00Z"), **fields)


@pytest.fixture(params=["update", "append"])
def save(request, tmp_path):
    """Saves an entry, and returns the newest as it was stored."""
    storage = Storage(tmp_path)

    def store(entry):
        if request.param == "update":
            storage.update("b", [entry])
        else:
            storage.append("b", [entry], partial=False)
        return storage.history("b")[-1]

    return store


def test_each_save_carries_the_noise_of_those_before_it(save):
    assert save(saved_on(1)).past_noise is None
    assert save(saved_on(2)).past_noise.degrees == 2
    carried = save(saved_on(3)).past_noise
    assert (carried.degrees, carried.median) == (4, pytest.approx(0.01, rel=0.01))


def test_the_same_runs_saved_twice_count_once(save, tmp_path):
    save(saved_on(1))
    first, files = save(saved_on(2)), sorted(tmp_path.rglob("*.json"))
    assert save(saved_on(2)) == first
    assert sorted(tmp_path.rglob("*.json")) == files


@pytest.mark.parametrize(
    "change",
    [{"target": A100}, {"version": 2}, {"method": Method("cupti", "cold")}, {"workload": Workload(arguments=("f",))}],
)
def test_noise_from_other_circumstances_is_not_carried(save, change):
    save(saved_on(1))
    save(saved_on(2))
    assert save(saved_on(3, **change)).past_noise is None
