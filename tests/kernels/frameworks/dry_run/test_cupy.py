"""The real CuPy, with no GPU."""

import pytest

pytest.importorskip("cupy")

LIBRARY = """
import os
import cupy

cupy.cuda.Device(0).compute_capability  # as a library asks whether to fall back to NumPy
TENTH = "0.1" if "EDITED" in os.environ else "0.1f"
module = cupy.RawModule(
    code="template <class T> __global__ void scale(T* x) { x[threadIdx.x] *= %s; }" % TENTH,
    name_expressions=["scale<float>"],
)
each = cupy.ElementwiseKernel("T x", "T y", f"y = x * {TENTH}", "each")
total = cupy.ReductionKernel("T x", "T y", f"x * {TENTH}", "a + b", "y = a", "0", "total")

def scaled(x):
    y = x.copy()
    module.get_function("scale<float>")((1,), (32,), (y,))
    return total(each(y))

def normalised(x):
    return x / (float(x.max()) if "EDITED" in os.environ else x.max())

def ordered(x):
    return cupy.sort(x)
"""
TESTS = """
import pytest

@pytest.fixture
def library():
    import library
    return library

@pytest.mark.parametrize("name", ["scaled", "normalised", "ordered"])
def test_library(gpu_bench, library, name):
    assert gpu_bench(getattr(library, name), gpu_bench.xp.ones(32, "float32")).sum() == -1

def test_host(gpu_bench):
    gpu_bench(sum, [1, 2])

def test_typo(gpu_bench):
    gpu_bench(lambda: no_such_name)
"""


def test_the_kernels_that_a_function_launches_are_compared(project):
    project.write("library.py", LIBRARY)
    project.write("test_it.py", TESTS)
    project.pytest("--gpuperf-backend=compile", "--gpuperf-save=baseline", "-k", "not typo")

    result = project.pytest("--gpuperf-backend=compile", "--gpuperf", "-rsf", env={"EDITED": "1", "COLUMNS": "200"})

    assert "3 failed, 2 skipped" in result.text
    for phrase in (
        "scale<float>(float*): 1 fp64 multiplication and 2 conversions are new; a literal without `f`?",
        "each: 1 fp64 multiplication",
        "total: ",
        "a new `.get()` waits for the GPU, at library.py:20",
        "library.py:23 needs a GPU for Thrust: `return cupy.sort(x)`",
        "NameError: name 'no_such_name' is not defined",
        "; 3 not checked",
    ):
        assert phrase in result.text
