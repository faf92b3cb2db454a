import pytest

from factories import benchmark, environment, run
from pytest_gpuperf.gate.saving import disturbed_runs, from_slow_job


def saved(*times_us, controls=None, card="first", **fields):
    factors = controls or [1] * len(times_us)
    runs = (
        run(1000 * us, origin="extra", controls={"arithmetic": 1e6 * factor})
        for us, factor in zip(times_us, factors, strict=True)
    )
    return benchmark(runs=tuple(runs), environment=environment(card=card), **fields)


@pytest.mark.parametrize(
    ("entry", "disturbed"),
    [
        (saved(200, 100, 100.2, 99.9, 100), {0}),
        (saved(102, 100, 100, 100, 100), set()),
        (saved(110, 100, 104, 96, 102), set()),
        (saved(200, 100, 100, 100, 100, 201), set()),
        (saved(200, 100, 100), set()),
        (saved(120, 121, 100, 100, 100, controls=[1.2, 1.2, 1, 1, 1]), {0, 1}),
        (saved(100, 100, 100, controls=[1.2, 1, 1]), set()),
    ],
    ids=["one far out", "under the threshold", "noisy", "it recurs", "too few", "by the controls", "unaffected"],
)
def test_a_run_is_disturbed_only_on_evidence(entry, disturbed):
    assert disturbed_runs(entry) == disturbed


@pytest.mark.parametrize(
    ("new", "left_out"),
    [
        (saved(200, 200, controls=[2, 2]), True),
        (saved(200, 200), False),
        (saved(200, 200, controls=[1.1, 1.1]), False),
        (saved(220, 220, controls=[2, 2]), True),
        (saved(100, 100, controls=[2, 2]), False),
        (saved(200, 200, controls=[2, 2], version=2), False),
        (saved(105, 105, controls=[1.05, 1.05], card="second"), False),
        (saved(200, 200, controls=[2, 2], card="second"), True),
    ],
)
def test_a_slow_job_replaces_no_good_entry(new, left_out):
    assert bool(from_slow_job([new], [saved(100, 100)])) == left_out
