from pathlib import Path

import pytest

from pytest_gpuperf.kernels.code.sources import headers_digest

INSIDE = Path(__file__).parent / "inside"


@pytest.mark.parametrize("args", [(), ("--gpuperf", "--gpuperf-max-time=5ms")], ids=["plain", "measured"])
def test_launches(project, args):
    project.use_standin()
    project.check_inside(INSIDE / "check_launch.py", *args)


def test_mistakes_get_a_message_and_no_traceback_also_on_a_driver_that_cannot_list_parameters(project):
    project.write(
        "test_k.py",
        """
        import cupy
        CODE = 'extern "C" __global__ void fill(float* x, int n) { x[0] = n; }'

        def test_count(gpu_bench):
            gpu_bench.kernel(cupy.RawKernel(CODE, "fill"), 1, 1, (cupy.empty(1, "f"),))

        def test_compile(gpu_bench):
            gpu_bench.kernel(cupy.RawKernel(CODE.replace("= n", "= oops"), "fill"), 1, 1)

        def test_sound(gpu_bench):
            gpu_bench.kernel(cupy.RawKernel(CODE, "fill"), 1, 1, (cupy.empty(1, "f"), 1))
        """,
    )
    project.use_standin(param_info=False)
    result = project.pytest("--gpuperf")
    assert 'identifier "oops" is undefined' in result.text
    assert "fill takes 2 arguments" in result.text
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.no_fnmatch_line("*pytest_gpuperf/*.py*")


KERNELS = """
    import os, cupy

    def source(tag, header='"tile.h"'):
        body = "{ __shared__ volatile int s[N]; s[0] = 1; }"
        return f'#include {header}\\nextern "C" __global__ void k(int*) {body} // {tag}'

    OPTIONS = (f"-I{os.getcwd()}",)

    def launched(tag, header='"tile.h"', *options):
        kernel = cupy.RawKernel(source(tag, header), "k", options=(*OPTIONS, *options))
        kernel((1,), (1,), (None,))
        return kernel
"""
HEADER_TESTS = """
    import os, cupy, pytest
    from conftest import in_conftest
    from kernels import OPTIONS, launched, source

    at_import = launched("import")

    @pytest.fixture
    def in_fixture():
        return launched("fixture")

    def test_a(gpu_bench, in_fixture):
        plain = cupy.RawKernel(source("plain"), "k", options=OPTIONS)
        gpu_bench.kernel(plain, 1, 1, (None,), name="plain")
        kernels = {
            "plain": plain,
            "module": cupy.RawModule(code=source("module"), options=OPTIONS).get_function("k"),
            "callable": gpu_bench.options(name="callable")(launched, "callable"),
            "macro": launched("macro", "HEADER", '-DHEADER="tile.h"'),
            "fixture": in_fixture,
            "import": at_import,
            "conftest": in_conftest,
        }
        sizes = {way: kernel.shared_size_bytes for way, kernel in kernels.items()}
        assert sizes == dict.fromkeys(kernels, 4 * int(os.environ["N"]))
"""


@pytest.mark.slow
def test_every_way_of_compiling_sees_an_edited_header_and_compiles_it_once(project):
    project.write("kernels.py", KERNELS)
    project.write("conftest.py", "from kernels import launched\nin_conftest = launched('conftest')")
    project.write("test_a.py", HEADER_TESTS)
    project.write("tile.h", '#include "size.h"')
    project.use_standin()
    cache, stamps = project.path / "cache", []
    for size in ("256", "512", "256"):
        project.write("size.h", f"#define N {size}")
        variables = {"N": size, "CUPY_CACHE_DIR": str(cache)}
        project.pytest("--gpuperf", "--gpuperf-max-time=1ms", env=variables).assert_outcomes(passed=1)
        stamps.append({path: path.stat().st_mtime_ns for path in cache.iterdir()})
    assert len(stamps[1]) - len(stamps[0]) == 7
    assert stamps[2] == stamps[1]


def test_cudas_and_cupys_headers_are_not_the_users_own(tmp_path):
    for name in ("cupy/include/carray.cuh", "cuda/cuda_fp16.h", "own/tile.h"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    options = tuple(f"-I{tmp_path / folder}" for folder in ("cupy/include", "cuda", "own"))
    code = "#include <carray.cuh>\n#include <cuda_fp16.h>\n"
    assert headers_digest(code, options, tmp_path / "cupy") is None
    assert headers_digest(code + "#include <tile.h>", options, tmp_path / "cupy")
