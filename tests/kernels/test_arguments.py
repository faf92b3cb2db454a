import numpy as np
import pytest

from pytest_gpuperf import GpuperfError
from pytest_gpuperf.kernels.arguments import checked, declarations


@pytest.mark.parametrize(
    ("source", "kernel", "expected"),
    [
        ("__global__ void k(float* x,\n   int  n) {}", "k", ["float* x", "int n"]),
        ("__global__ void k(float* x /* in, out */, // rows, all\n int n) {}", "k", ["float* x", "int n"]),
        ("__global__ void __launch_bounds__(256) k(int n) {}", "k", ["int n"]),
        ("__global__ void peak(char c) {}\n__global__ void k(int n) {}", "k", ["int n"]),
        ("template <class T> __global__ void k(T* x) {}", "ns::k<float>", ["T* x"]),
        ("__global__ void k(int n) {}\n__global__ void k(float x) {}", "k", []),
        ("__global__ void k(Pair<int, int> p) {}", "k", []),
        (None, "k", []),
    ],
)
def test_parameters_are_read_from_the_source_only_where_that_is_certain(source, kernel, expected):
    assert declarations(source, kernel) == expected


@pytest.mark.parametrize(
    ("declared", "size", "value", "expected"),
    [
        ("int n", 4, -(2**31), np.int32),
        ("unsigned int n", 4, 2**32 - 1, np.uint32),
        ("uint8_t n", 1, 255, np.uint8),
        ("size_t n", 8, 2**40, int),
        ("double a", 8, 0.5, float),
        ("const int half", 4, np.int32(16), np.int32),
        ("int half = 2", 4, 16, np.int32),
        ("float uint", 4, np.float32(2), np.float32),
        ("signed char", 1, -1, np.int8),
        ("bool flag", 1, True, bool),
        ("const float* x", 8, None, type(None)),
        ("float* x", 8, np.uint64(0x1000), np.uint64),
        ("Config c", 12, np.zeros(1, "i4,i4,f4"), np.ndarray),
    ],
)
def test_a_fitting_argument_keeps_its_value(declared, size, value, expected):
    (passed,) = checked("k", (value,), [size], [declared])
    assert type(passed) is expected
    assert passed == value


@pytest.mark.parametrize(
    ("declared", "size", "value", "phrase"),
    [
        ("int n", 4, 2**31, "cannot hold"),
        ("unsigned n", 4, -1, "cannot hold"),
        ("int n", 4, np.float32(1), "misread"),
        ("double a", 8, 2, "misread"),
        ("half half", 2, np.int16(2), "misread"),
        ("const half", 2, np.int16(2), "misread"),
        ("float a", 4, np.int32(2), "misread"),
        ("double a", 8, np.float32(2), "takes 8 bytes"),
        ("long long n", 8, np.int32(2), "takes 8 bytes"),
        ("float* x", 8, 2.0, "float"),
        ("float* x", 8, np.zeros(2, "f"), "host memory"),
        ("double* x", 8, np.zeros(1), "host memory"),
    ],
)
def test_an_argument_that_the_kernel_would_misread_is_refused(declared, size, value, phrase):
    with pytest.raises(GpuperfError, match=f"argument 1 of k .*{phrase}"):
        checked("k", (value,), [size], [declared])
