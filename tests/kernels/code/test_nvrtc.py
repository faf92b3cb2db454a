import json
import re

import pytest

from pytest_gpuperf.kernels.code import nvrtc
from pytest_gpuperf.kernels.code.nvrtc import check_architecture, compile_kernel, nvrtc_version
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.errors import GpuperfError

cupy = pytest.importorskip("cupy")

SIMPLE = 'extern "C" __global__ void k(float* x) { x[threadIdx.x] *= 2; }'
SIZED = """
extern "C" __global__ void k(float* x) {
  __shared__ float s[N];
  s[threadIdx.x] = x[0];
  __syncthreads();
  x[1] = s[int(x[2])];
}
"""
HUNGRY = """
__device__ INLINING float churn(const float* x, int n) {
  float a[72], sum = 0;
  _Pragma("unroll") for (int k = 0; k < 72; ++k) a[k] = x[k];
  _Pragma("unroll 1") for (int j = 0; j < n; ++j) {
    _Pragma("unroll") for (int k = 0; k < 72; ++k) a[k] = a[k] * a[(k + 1) % 72] + x[j];
  }
  _Pragma("unroll") for (int k = 0; k < 72; ++k) sum += a[k];
  return sum;
}
extern "C" __global__ void roomy(float* x, int n) { x[threadIdx.x] = churn(x + threadIdx.x, n); }
extern "C" __global__ void __launch_bounds__(1024) cramped(float* x, int n) {
  x[threadIdx.x] = churn(x + threadIdx.x, n);
}
extern "C" __global__ void idle() {}
"""
TEMPLATE = """
template <typename T, int N> __global__ void fill(T* x, T value) {
  __shared__ T s[N];
  s[threadIdx.x] = value;
  __syncthreads();
  x[0] = s[int(x[1])];
}
"""
EXPRESSIONS = ["fill<float, 64>", "fill<double, 128>"]


def compiled(source, name="k", arch="sm_90", block=(256,), grid=(1,), shared_mem=0):
    return compile_kernel(source, Launch(kernel=name, grid=grid, block=block, shared_mem=shared_mem), arch)


def kernel(code, *options, **settings):
    return cupy.RawKernel(code, "k", options, **settings)


def hungry(*options, inlining="__forceinline__"):
    return cupy.RawModule(code=HUNGRY, options=(f"-DINLINING={inlining}", *options))


@pytest.mark.parametrize(
    ("given", "name"),
    [("sm_90", "sm_90"), ("90", "sm_90"), ("9.0", "sm_90"), (" SM_90a", "sm_90a"), ("12.0f", "sm_120f")],
)
def test_an_architecture_has_several_spellings(given, name):
    assert check_architecture(given) == name


@pytest.mark.parametrize("given", ["sm_91", "sm_35", "sm_80a", "sm_90f", "9", "hopper", ""])
def test_an_unknown_architecture_lists_the_known_ones(given):
    with pytest.raises(GpuperfError, match=rf"NVRTC {nvrtc_version()} .*{given!r}; it knows .*sm_75, .*sm_90a, "):
        check_architecture(given)


def test_every_architecture_since_turing_compiles_and_has_an_occupancy():
    for number in filter(lambda number: number >= 75, cupy.cuda.nvrtc.getSupportedArchs()):
        result = compiled(kernel(SIZED, "-DN=300"), arch=str(number))
        assert (result.resources.static_shared_bytes, result.resources.occupancy) == (1200, 1.0)
        assert result.parameter_sizes == [8]


def test_cudas_and_cupys_headers_are_found_with_no_driver():
    headers = "#include <cuda_fp16.h>\n#include <cupy/complex.cuh>\n#include <cuda/std/cstdint>\n"
    code = headers + 'extern "C" __global__ void k(__half, complex<double>, cuda::std::int8_t) {}'
    assert compiled(kernel(code)).parameter_sizes == [2, 16, 1]


def test_the_launch_counts_towards_occupancy():
    resources = compiled(kernel(SIZED, "-DN=300"), shared_mem=100_000).resources
    assert (resources.dynamic_shared_bytes, resources.occupancy, resources.limiter) == (100_000, 0.25, "shared memory")


@pytest.mark.parametrize("inlining", ["__forceinline__", "__noinline__"])
def test_each_kernel_of_a_source_has_its_own_figures(inlining):
    roomy, cramped, idle = (
        compiled(hungry(inlining=inlining), name).resources for name in ("roomy", "cramped", "idle")
    )
    assert roomy.registers > 72
    assert (roomy.limiter, roomy.max_threads) == ("registers", None)
    assert (cramped.registers, cramped.max_threads) == (64, 1024)
    assert min(cramped.spill_store_bytes, cramped.spill_load_bytes, cramped.local_bytes) > 0
    for unspilled in (roomy, idle):
        assert (unspilled.spill_store_bytes, unspilled.spill_load_bytes, unspilled.local_bytes) == (0, 0, 0)


@pytest.mark.parametrize("option", ["--maxrregcount=40", "--ptxas-options=--maxrregcount=40"])
def test_a_register_cap_makes_it_spill(option):
    resources = compiled(hungry(option), "roomy").resources
    assert resources.registers == 40
    assert resources.spill_store_bytes > 0


def test_spills_are_unknown_in_a_debug_build(monkeypatch):
    monkeypatch.setenv("CUPY_CUDA_COMPILE_WITH_DEBUG", "1")
    resources = compiled(hungry(inlining="__noinline__"), "roomy").resources
    assert resources.spill_store_bytes is None
    assert resources.local_bytes >= 72 * 4


def test_templates_are_found_by_their_name_expressions():
    module = cupy.RawModule(code=TEMPLATE, name_expressions=EXPRESSIONS)
    results = [compiled(module, name) for name in EXPRESSIONS]
    assert [result.resources.static_shared_bytes for result in results] == [256, 1024]
    assert [result.parameter_sizes for result in results] == [[8, 4], [8, 8]]
    with pytest.raises(GpuperfError, match=r"no kernel called fill<int, 1> \(it has fill<double, 128>, fill<float"):
        compiled(module, "fill<int, 1>")


@pytest.mark.parametrize("arch", ["sm_75", "sm_120"])
@pytest.mark.parametrize(
    ("parameters", "sizes"), [("", []), ("char, double, int*, short", [1, 8, 8, 2]), ("Big, int", [20_000, 4])]
)
def test_parameter_sizes(arch, parameters, sizes):
    code = f'struct Big {{ char bytes[20000]; }}; extern "C" __global__ void k({parameters}) {{}}'
    assert compiled(kernel(code), arch=arch).parameter_sizes == sizes


@pytest.mark.parametrize(
    "form",
    [
        lambda folder: kernel('#include "outer.cuh"\n' + SIZED, f"-I{folder}"),
        lambda folder: kernel("#include <outer.cuh>\n" + SIZED, f"--include-path={folder}"),
        lambda folder: kernel('#include "outer.cuh"\n' + SIZED, "-I", str(folder)),
        lambda folder: kernel(f'#include "{folder}/outer.cuh"\n' + SIZED),
        lambda folder: kernel(SIZED, f"--pre-include={folder}/outer.cuh"),
    ],
    ids=["quoted", "angled", "two words", "absolute", "pre-include"],
)
def test_the_digest_follows_what_headers_say_and_not_where_they_lie(tmp_path, form):
    def checkout(name, size):
        folder = tmp_path / name
        (folder / "detail").mkdir(parents=True, exist_ok=True)
        (folder / "outer.cuh").write_text('#pragma once\n#include "detail/size.cuh"\n')
        (folder / "detail/size.cuh").write_text(f'#pragma once\n#include "../outer.cuh"\n#define N {size}\n')
        return compiled(form(folder)).resources

    first, moved, edited = checkout("a", 256), checkout("b c", 256), checkout("a", 512)
    assert re.fullmatch("[0-9a-f]{12}", first.source)
    assert moved == first
    assert edited.source != first.source
    assert (first.static_shared_bytes, edited.static_shared_bytes) == (1024, 2048)


def test_the_digest_follows_source_and_options():
    sources = kernel(SIMPLE), kernel(SIMPLE, "--use_fast_math"), kernel(SIMPLE.replace("2", "3"))
    assert len({compiled(source).resources.source for source in sources}) == 3


def test_the_working_folder_is_not_searched_since_cupy_does_not(tmp_path, monkeypatch):
    (tmp_path / "here.cuh").write_text("#define N 256\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GpuperfError, match=r"open source file .here\.cuh"):
        compiled(kernel('#include "here.cuh"\n' + SIZED))


def test_a_source_is_compiled_once_for_each_architecture(monkeypatch):
    calls, real = [], cupy.cuda.nvrtc.compileProgram
    monkeypatch.setattr(cupy.cuda.nvrtc, "compileProgram", lambda *args: calls.append(real(*args)))
    for arch, block in [("sm_90", (32,)), ("9.0", (64,)), ("sm_80", (32,))]:
        compiled(kernel(SIMPLE + "// once"), arch=arch, block=block)
    assert len(calls) == 2


@pytest.mark.parametrize("translate", [False, True])
def test_a_compile_error_shows_the_line(translate):
    code = 'extern "C" __global__ void k(float* x) {\n  x[0] = nothing;\n}'
    with pytest.raises(GpuperfError) as caught:
        compiled(kernel(code, translate_cucomplex=translate))
    assert str(caught.value).startswith('k does not compile for sm_90:\nsource.cu(2): error: identifier "nothing"')
    assert "x[0] = nothing;" in str(caught.value)


@pytest.mark.filterwarnings("ignore:jitify")
@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            lambda: kernel(SIMPLE.replace('extern "C"', "")),
            r'no kernel called k \(it has _Z1kPf\). Declare it extern "C"',
        ),
        (lambda: kernel('extern "C" __device__ void k() {}'), r"no kernel called k\. "),
        (lambda: kernel(SIMPLE, "--no-such-option"), "unrecognized option --no-such-option"),
        (lambda: kernel(SIZED, "-DN=20000"), "sm_90:\nptxas error.* too much shared data"),
        (lambda: cupy.RawModule(code=SIMPLE, name_expressions=["absent<int>"]), '"absent" is undefined'),
        (lambda: cupy.RawModule(path="built.cubin"), r"loaded from built\.cubin"),
        (lambda: kernel(SIMPLE, backend="nvcc"), "backend='nvcc'"),
        (lambda: kernel(SIMPLE, "-rdc=true"), "relocatable device code"),
        (lambda: kernel(SIMPLE, "-dlto"), "when it is linked"),
        (lambda: kernel(SIMPLE, jitify=True), "jitify=True"),
        (lambda: cupy.RawModule(code=SIMPLE, jitify=True), "jitify=True"),
    ],
)
def test_what_cannot_be_compiled_is_explained(source, message):
    with pytest.raises(GpuperfError, match=message):
        compiled(source())


def test_missing_figures_are_an_error(monkeypatch):
    monkeypatch.setattr(cupy.cuda.nvrtc, "getProgramLog", lambda program: "")
    with pytest.raises(GpuperfError, match="did not report its resources"):
        compiled(kernel(SIMPLE + "// silent"))


@pytest.mark.parametrize(
    ("source", "fits", "too_much", "message"),
    [
        (kernel(SIMPLE), {"block": (32, 32)}, {"block": (32, 33)}, "1056 threads, but CUDA allows 1024"),
        (kernel(SIMPLE), {"block": (1, 1, 64)}, {"block": (1, 1, 65)}, r"a block of \(1, 1, 65\) is beyond"),
        (kernel(SIMPLE), {"grid": (1, 65_535)}, {"grid": (1, 65_536)}, r"a grid of \(1, 65536\) is beyond"),
        (
            kernel(SIMPLE.replace("void", "void __launch_bounds__(128)")),
            {"block": (128,)},
            {"block": (129,)},
            "its __launch_bounds__ allow 128",
        ),
        (hungry(), {"name": "roomy"}, {"name": "roomy", "block": (1024,)}, r"its \d+ registers a thread leave room"),
        (
            kernel(SIZED, "-DN=256"),
            {"shared_mem": 98 * 1024, "arch": "sm_86"},
            {"shared_mem": 98 * 1024 + 1, "arch": "sm_86"},
            "1024 static bytes are more than the 101376",
        ),
    ],
)
def test_a_launch_that_cannot_run_is_refused(source, fits, too_much, message):
    assert compiled(source, **fits).resources.occupancy > 0
    with pytest.raises(GpuperfError, match=f"cannot launch on sm_.*{message}"):
        compiled(source, **too_much)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("sys.modules['cupy'] = None", "needs CuPy and NVRTC"),
        ("import cupy; cupy.cuda.nvrtc.getVersion = Mock(side_effect=RuntimeError)", "cannot load NVRTC"),
    ],
)
def test_without_nvrtc_it_says_what_to_install(project, sabotage, cause):
    code = f"import sys; from unittest.mock import Mock; {sabotage}; import {nvrtc.__name__} as o; o.nvrtc_version()"
    last = project.python("-c", code).output.splitlines()[-1]
    assert re.search(rf"BackendUnavailableError: .*{cause}.*pytest-gpuperf\[cuda13\]", last)


# Each source needs one of CuPy's options or headers to compile, or to come out as it does.
LIKE_CUPY = {
    "spills": {"code": HUNGRY, "name": "cramped", "options": ["-DINLINING=__noinline__"]},
    "capped": {"code": HUNGRY, "name": "roomy", "options": ["-DINLINING=", "--maxrregcount=48"]},
    "template": {"code": TEMPLATE, "name": EXPRESSIONS[1], "name_expressions": EXPRESSIONS},
    "standard": {"code": "#define N (__cplusplus % 10000)\n" + SIZED},
    "own standard": {"code": "#define N (__cplusplus % 10000)\n" + SIZED, "options": ["-std=c++20"]},
    "unannotated": {"code": "int one() { return 1; }\n#define N 256\n" + SIZED.replace("x[0]", "one()")},
    "ftz": {"code": SIMPLE.replace("*= 2", "= 1 / x[1]")},
    "headers": {
        "code": """
            #include <cooperative_groups.h>
            #include <cub/block/block_reduce.cuh>
            #include <cuda_fp16.h>
            #include <cupy/complex.cuh>
            extern "C" __global__ void k(complex<float>* z, __half* h) {
              __shared__ cub::BlockReduce<float, 256>::TempStorage storage;
              h[0] = cub::BlockReduce<float, 256>(storage).Sum(abs(z[threadIdx.x]));
              cooperative_groups::this_grid().sync();
            }
        """,
        "enable_cooperative_groups": True,
    },
    "cucomplex": {
        "code": '#include <cuComplex.h>\nextern "C" __global__ void k(cuComplex* z) { z[0] = z[1] * cuConjf(z[2]); }',
        "translate_cucomplex": True,
    },
}
COMPARISON = """
    import json, sys
    import cupy
    from pytest_gpuperf.kernels.cuda import driver
    from pytest_gpuperf.kernels.code.nvrtc import compile_kernel
    from pytest_gpuperf.records.benchmark import Launch

    def ours(source, name):
        launch = Launch(kernel=name, grid=(1,), block=(256,), shared_mem=0)
        result = compile_kernel(source, launch, cupy.cuda.Device().compute_capability)
        used = result.resources
        return used.registers, used.static_shared_bytes, used.local_bytes, result.parameter_sizes

    figures = {}
    for case, settings in json.loads(sys.argv[1]).items():
        name = settings.pop("name", "k")
        module = cupy.RawModule(options=tuple(settings.pop("options", ())), **settings)
        kernel = module.get_function(name)
        sizes = driver.parameter_sizes(kernel.kernel.ptr)
        figures[case] = {
            "cupy": (kernel.num_regs, kernel.shared_size_bytes, kernel.local_size_bytes, sizes),
            "module": ours(module, name),
            "function": ours(kernel, kernel.name),
        }
    print(json.dumps(figures))
"""


@pytest.mark.slow
def test_the_figures_are_those_of_cupys_own_compile(project):
    project.use_standin()
    done = project.python(project.write("compare.py", COMPARISON), json.dumps(LIKE_CUPY))
    assert done.status == 0, done.output
    figures = json.loads(done.output.splitlines()[-1])
    assert figures.keys() == LIKE_CUPY.keys()
    for case, by in figures.items():
        assert by["module"] == by["function"] == by["cupy"], case
