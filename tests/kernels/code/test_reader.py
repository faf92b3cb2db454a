"""nvdisasm takes half a second to start, so all kernels are in one module, which is read once."""

import gzip

import pytest

from cubins import cubin
from pytest_gpuperf.gate.code import compare
from pytest_gpuperf.gate.findings import worded
from pytest_gpuperf.kernels.code import disassembly, names, reader, tools
from pytest_gpuperf.kernels.code.cubin import Cubin

SOURCE = r"""#define KERNEL(name) extern "C" __global__ void name(float* x, float* y, int n, int d)
#define EACH _Pragma("unroll 1") for (int i = threadIdx.x; i < n; i += 256)
__device__ float tenth(float x) { return x * 0.1; }
KERNEL(plain) { EACH y[i] = x[i] * 0.1f; }
KERNEL(renamed) { /* a comment */ EACH { const float value = x[i]; y[i] = value * 0.1f; } }
KERNEL(doubles) { EACH y[i] = tenth(x[i]); }
KERNEL(vectors) { EACH ((float4*)y)[i] = ((float4*)x)[i]; }
KERNEL(divides) { EACH y[i] = x[i / d] / x[i]; y[0] = sqrtf(x[0]); }
KERNEL(sine) { y[0] = sinf(x[0]); }
KERNEL(nested) { for (int k = 0; k < d; ++k) { EACH atomicAdd(y + k, x[i]); __syncthreads(); } }
KERNEL(tensor) {
  asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
      : "+f"(y[0]), "+f"(y[1]), "+f"(y[2]), "+f"(y[3]) : "r"(n), "r"(d));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(n), "l"(x));
}
__device__ float first[64], second[64];
__constant__ float early[4], late[4];
KERNEL(uses_first) { y[0] = first[n] * early[1]; printf("%d", n); }
KERNEL(uses_second) { y[0] = second[n] * late[1]; printf("%d", n); }
KERNEL(uses_other_element) { y[0] = second[n] * late[3]; printf("%d", n); }
KERNEL(array) { float own[64]; own[n] = x[0]; own[n + 1] = x[1]; y[0] = own[d]; }
"""


@pytest.fixture(scope="module", params=["sm_80", "sm_120"])
def code(request):
    image = cubin(SOURCE, request.param, "-lineinfo")
    return reader.read_all(image, list(Cubin(image).functions))


def test_the_digest_ignores_comments_names_and_where_variables_lie(code):
    assert code["plain"].digest == code["renamed"].digest != code["doubles"].digest
    assert code["uses_first"].digest == code["uses_second"].digest != code["uses_other_element"].digest


def test_the_mix_tells_widths_loops_and_lines_apart(code):
    vectors, divides = code["vectors"], code["divides"]
    assert vectors.in_loops.keys() == {"128-bit load", "128-bit store", "instruction"}
    assert (vectors.loop_depth, code["nested"].loop_depth, vectors.compiler[:3]) == (1, 2, "13.")
    assert (divides.in_loops["integer division"], divides.in_loops["fp32 division"]) == (1, 1)
    assert (divides.mix["fp32 square root"], divides.in_loops.get("fp32 square root")) == (1, None)
    assert divides.source_lines["fp32 division"] == {"source.cu": [8]}
    assert {"global atomic", "barrier"} <= code["nested"].in_loops.keys()
    assert {"tensor core instruction", "asynchronous copy"} <= code["tensor"].mix.keys()
    assert code["uses_first"].mix["printf call"] == 1
    assert (code["array"].local_bytes, code["array"].mix["local load"], code["plain"].local_bytes) == (256, 1, 0)


def test_the_rare_case_of_a_sine_is_neither_fp64_nor_a_loop(code):
    sine = code["sine"]
    assert (sine.mix["fp32 sine or cosine"], sine.mix["32-bit load"] <= 3, sine.in_loops) == (1, True, {})
    assert not any("fp64" in name for name in sine.mix)


def test_an_inlined_function_is_named_by_its_own_line(code):
    assert str(worded(compare(code["plain"], code["doubles"])[0])) == (
        "1 fp64 multiplication and 2 conversions are new, at source.cu:3; a literal without `f`?"
    )


def test_a_jump_back_from_a_rare_case_is_no_loop():
    listing = """\t.section\t.text.k,"ax",@progbits
k:
  /*0000*/ @P0 BRA `(.L_x_1) ;
.L_x_0:
\t//## File "/usr/local/cuda/include/cuda_fp16.hpp", line 90 inlined at "/src/my kernel.cu", line 7
\t//## File "/src/my kernel.cu", line 7
  /*0010*/ FADD R0, R0, R0 ;
.L_x_2:
  /*0020*/ @P1 BRA `(.L_x_2) ;
  /*0030*/ EXIT ;
.L_x_1:
  /*0040*/ BRA `(.L_x_0) ;"""
    [(name, [routine])] = disassembly.parse(listing.splitlines())
    assert (name, disassembly.loops(routine), routine.instructions[1].line) == ("k", [[2]], ("my kernel.cu", 7))


def test_listings_are_cached_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    image, runs = cubin(SOURCE, "sm_80", "-lineinfo"), []
    listing = '\t.section\t.text.plain,"ax",@progbits\n  /*0000*/ DMUL R0, R0, R0 ;\n'
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tools, "output", lambda *args: runs.append(args) or [listing])
    first = reader.read(image, "plain")
    assert (reader.read(image, "plain"), first.mix["fp64 multiplication"], len(runs)) == (first, 1, 1)
    [entry] = tmp_path.rglob("*.gz")
    entry.write_bytes(gzip.compress(listing.encode())[:-6])
    assert (reader.read(image, "plain"), len(runs)) == (first, 2)


def test_without_the_extra_the_code_is_unknown(monkeypatch):
    image = cubin(SOURCE, "sm_80", "-lineinfo")
    monkeypatch.setattr(tools, "find", lambda tool: None)
    assert reader.read(image, "plain") is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_ZN3ops36_GLOBAL__N__d5537897_4_k_cu__Z4devaf4anonEPf", "ops::(anonymous namespace)::anon(float*)"),
        ("_ZN3c1036_GLOBAL__N__d5537897_4_k_cu__Z4devaf4anonEPf", "c10::(anonymous namespace)::anon(float*)"),
        ("_ZN3cu136_GLOBAL__N__d5537897_4_k_cu__Z4devaf4anonEPf", "cu1::(anonymous namespace)::anon(float*)"),
        ("__nv_static_25__d5537897_4_k_cu__Z4devaf__Z1kPf", "k(float*)"),
        ("plain", "plain"),
    ],
)
def test_a_name_is_the_same_in_every_build(name, text):
    assert names.readable(name) == text
    assert names.stable(name) == names.stable(name.replace("d5537897", "0c0c7144"))
