import pytest
from msgspec.structs import replace

from factories import benchmark, environment
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.renames import follow_renames
from pytest_gpuperf.records.benchmark import Launch, Workload


def entry(test, day=1, kernel=None, body=None, arguments=("float32[8]",)):
    made = benchmark(environment=environment(measured_at=f"2026-01-0{day}T00:00:00Z"))
    launch = kernel and Launch(kernel=kernel, grid=(1,), block=(1,), shared_mem=0)
    return replace(made, id=test, test=test, body=body, launch=launch, workload=Workload(arguments=arguments))


def former(new, gone, kept=()):
    gate = Gate([*gone, *kept], frozenset())
    follow_renames(gate, [new], gone.__contains__)
    return (old := gate.entry_for(new)) and old.id


@pytest.mark.parametrize(
    ("old", "new", "renamed"),
    [
        (entry("a.py::test_gemm"), entry("b.py::test_gemm"), True),
        (entry("a.py::test_gemm", body="1"), entry("b.py::test_product", body="1"), True),
        (entry("a.py::test_gemm", kernel="gemm"), entry("b.py::test_product", kernel="gemm"), True),
        (entry("a.py::test_gemm"), entry("a.py::test_gemm_2"), False),
        (entry("a.py::test_gemm", body="1"), entry("a.py::test_sort", body="2"), False),
        (entry("a.py::test_gemm", kernel="gemm"), entry("a.py::test_sort", kernel="sort"), False),
        (entry("a.py::test_a", body="1"), entry("a.py::test_b", body="1", arguments=("int8[8]",)), False),
        (entry("a.py::test_a", kernel="k", arguments=()), entry("a.py::test_b", kernel="k", arguments=()), False),
    ],
)
def test_a_rename_needs_evidence(old, new, renamed):
    assert former(new, [old]) == (old.id if renamed else None)


def test_the_latest_of_several_former_names_wins():
    gone = [entry("a.py::test_matmul", day=2, body="1"), entry("a.py::test_gemm", body="1")]
    assert former(entry("a.py::test_gemm_fp16", body="1"), gone) == "a.py::test_matmul"


def test_a_name_from_a_file_that_is_still_in_use_is_no_evidence():
    assert former(entry("b.py::test_forward"), [entry("a.py::test_forward")], [entry("a.py::test_kept")]) is None


def test_a_body_that_several_tests_share_is_no_evidence():
    gone, kept = entry("a.py::TestNorm::test_it", body="1"), entry("a.py::TestGemm::test_it", body="1")
    assert former(entry("a.py::TestSort::test_it", body="1"), [gone], [kept]) is None
