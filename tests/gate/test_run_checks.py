import pytest

from factories import benchmark
from pytest_gpuperf.gate.fails import check_run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Footprint, Resources

FIGURES = dict.fromkeys(Resources.__struct_fields__, 0) | {"limiter": None, "source": None}
COMPILED = benchmark(
    "test_fits", target=Target("compile", "sm_90"), runs=(), footprint=Footprint(resources=Resources(**FIGURES))
)
NOISY = benchmark(processes=1, each_run={"noise": 0.3})


@pytest.mark.parametrize(
    ("timed", "expected"),
    [([], []), ([benchmark("test_renamed")], ["nothing-compared"]), ([NOISY], [])],
    ids=["only resources", "every timing new", "every timing inconclusive"],
)
def test_compared_resources_do_not_cover_for_timings(timed, expected):
    baseline = [COMPILED, NOISY]
    results = [Gate(baseline, frozenset()).judge(each) for each in (COMPILED, *timed)]
    assert [problem.allowance for problem in check_run("b", baseline, results)] == expected
