import pytest

from pytest_gpuperf.gate.pairing import pair
from pytest_gpuperf.records.footprint import Code


def build(names, side):
    return {name: Code(digest=f"{side} {name}") for name in names}


@pytest.mark.parametrize(
    "renames",
    [
        {"norm_kernel8(float*)": "norm_kernel9(float*, int)", "bias_kernel(float*)": "bias_kernel_v2(float*)"},
        {"k8<float>(float*)": "k9<float>(float*)", "k8<int>(int*)": "k9<int>(int*)"},
        {"v1::a(v1::Args)": "v2::a(v2::Args)", "b<v1::Op>(float*)": "ops::b<v2::Op>(float*)"},
        {"k<float, 1>(float*)": "k<true, float, 1>(float*)", "k<float, 2>(float*)": "k<true, float, 2>(float*)"},
        {"k(float*)": "k<float>(float*)", "k(int*)": "k<int>(int*)"},
        {"a<1>(float*)": "a<1>(float*, int)", "a<2>(float*)": "a<2>(float*, int)"},
        {"a_12b31481_cuda_kernel_forward": "a_0c0ffee1_cuda_kernel_forward"},
        {"ops::a[abi:v1][abi:cw...3f9a1c": "ops::a[abi:cw51...77b0aa", "ops::b[abi:v2]": "ops::b[abi:cw51]"},
        {"naive(float*, int)": "tiled(float*, int)"},
    ],
)
def test_a_kernel_is_followed_through_a_rename(renames):
    old, new = build(renames, "old"), build(reversed(renames.values()), "new")
    assert pair(old, new) == {after: before for before, after in renames.items()}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["relu(float*)"], ["softmax(float*, int)"]),
        (["relu"], ["softmax"]),
        (["relu(float*)"], ["softmax(float*)", "norm(float*)"]),
        (["k<half>(half*)", "k<float>(float*)"], ["k<double>(double*)"]),
    ],
)
def test_unrelated_kernels_are_not_compared(old, new):
    assert pair(build(old, "old"), build(new, "new")) == {}


def test_the_same_code_is_known_under_any_name():
    assert pair({"a": Code(digest="1")}, {"b": Code(digest="2"), "c": Code(digest="1")}) == {"c": "a"}


def test_of_two_new_variants_the_one_with_the_nearer_code_is_the_old_kernel():
    plain, dropout = (Code(digest=str(count), mix={"instruction": count}) for count in (41, 90))
    old = {"k<float>()": Code(digest="old", mix={"instruction": 40})}
    assert pair(old, {"k<float, true>()": dropout, "k<float, false>()": plain}) == {"k<float, false>()": "k<float>()"}
