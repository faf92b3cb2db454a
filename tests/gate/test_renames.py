from msgspec.structs import replace

from factories import benchmark, environment
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.renames import Renames
from pytest_gpuperf.records.benchmark import Launch, Workload


def entry(test, day=1, kernel=None):
    made = benchmark(environment=environment(commit=str(day), measured_at=f"2026-01-0{day}T00:00:00Z"))
    launch = kernel and Launch(kernel=kernel, grid=(1,), block=(1,), shared_mem=0)
    return replace(made, id=test, test=test, launch=launch, workload=Workload(arguments=("float32[8]",)))


def former(new, gone, kept=()):
    gate = Gate([*gone, *kept], frozenset())
    renames = Renames(gate, [each.test for each in new], gone)
    for each in new:
        renames.match([each])
    return [(old := gate.entry_for(each)) and old.id for each in new]


def test_the_name_in_the_last_save_wins_over_an_older_and_more_alike_one():
    gone = [entry("a.py::test_gemm"), entry("a.py::test_matmul", day=2)]
    assert former([entry("a.py::test_gemm_fp16")], gone) == ["a.py::test_matmul"]


def test_the_kernel_tells_across_files():
    new = [entry("b.py::test_sort", kernel="sort"), entry("b.py::test_product", kernel="gemm")]
    assert former(new, [entry("a.py::test_gemm", kernel="gemm")], [entry("a.py::test_kept")]) == [
        None,
        "a.py::test_gemm",
    ]


def test_an_entry_that_has_its_successor_goes_to_no_second_test():
    new = [entry("a.py::test_gemm_2"), entry("a.py::test_sort")]
    assert former(new, [entry("a.py::test_gemm")]) == ["a.py::test_gemm", None]
