"""Edits of other kernels, which were written after the rules were fixed. No rule was changed for them."""

# ruff: noqa: E501

from edit_suite.edit import Edit

HARMFUL = [
    Edit("rmsnorm", "no alignment", {"alignas(16) ": ""}),
    Edit("rmsnorm", "half the alignment", {"alignas(16)": "alignas(8)"}),
    Edit("rmsnorm", "a division for each element", {"rsqrtf(": "sqrtf(", "* scale": "/ scale"}),
    Edit(
        "rmsnorm",
        "squares by pow",
        {"float(in.values[k]) * float(in.values[k])": "pow(double(float(in.values[k])), 2.0)"},
    ),
    Edit(
        "rmsnorm",
        "a shared atomic for each element",
        {
            "squares += float(in.values[k]) * float(in.values[k]);": "atomicAdd(partial, float(in.values[k]) * float(in.values[k]));"
        },
    ),
    Edit(
        "rmsnorm",
        "a row kept in an array",
        {
            "  float squares": "  Pack kept[8];\n  float squares",
            "const Pack in = x[p];": "const Pack in = kept[p / 256] = x[p];",
            "in = x[p], gain": "in = kept[p / 256], gain",
        },
    ),
    Edit("adam", "one minus a double", {"0.1f * gradient": "(1 - 0.9) * gradient"}),
    Edit("adam", "a tiny literal without f", {"1e-16f": "1e-16"}),
    Edit(
        "adam", "the textbook denominator", {"* rsqrtf(square * second + 1e-16f)": "/ (sqrtf(square * second) + 1e-8f)"}
    ),
    Edit("adam", "volatile moments", {"float* m, float* v": "volatile float* m, volatile float* v"}),
    Edit("adam", "an atomic update", {"w[i] -= rate": "atomicAdd(w + i, -rate", "1e-16f);": "1e-16f));"}),
    Edit("transpose", "no padding, so bank conflicts", {"[33]": "[32]"}),
    Edit(
        "transpose",
        "strided stores",
        {
            "out[(left + warp + k) * n + top + lane] = tile[lane][warp + k]": "out[(left + lane) * n + top + warp + k] = tile[warp + k][lane]"
        },
    ),
    Edit("transpose", "a large tile in shared memory", {"tile[32][33]": "tile[32][353]"}),
    Edit("transpose", "wrapping by a modulo", {"in[(top + warp + k) * n": "in[(top + warp + k) % n * n"}),
    Edit("scatter", "atomics on halves", {"// The": "#include <cuda_fp16.h>\n// The", "float*": "__half*"}),
    Edit("scatter", "a fence after each atomic", {"atomicAdd(": "__threadfence(), atomicAdd("}),
    Edit(
        "dequantize",
        "bytes one by one",
        {
            "const char4 in = q[i];": "const signed char* p = (const signed char*)q + 4 * i;\n  const char4 in = {p[0], p[1], p[2], p[3]};"
        },
    ),
    Edit(
        "dequantize",
        "floats stored one by one",
        {
            "y[i] = make_float4(in.x * scale, in.y * scale, in.z * scale, in.w * scale);": "float* out = (float*)y + 4 * i;\n  out[0] = in.x * scale, out[1] = in.y * scale, out[2] = in.z * scale, out[3] = in.w * scale;"
        },
    ),
    Edit("dequantize", "a group size from an argument", {"i / 32": "i / group"}),
    Edit("options", "a comparison with a double", {"d > 0 ?": "d > 1e-9 ?"}),
    Edit("options", "precise functions", {"__expf": "expf", "__logf": "logf"}),
    Edit("options", "plain divisions", {"__fdividef(s.x, s.y)": "s.x / s.y"}),
    Edit(
        "options",
        "a pair loaded as two floats",
        {
            "s = spot_and_strike[i]": "s = {((const float*)spot_and_strike)[2 * i], ((const float*)spot_and_strike)[2 * i + 1]}"
        },
    ),
]

HARMLESS = [
    Edit("rmsnorm", "a renamed type", {"Pack": "Vector"}),
    Edit("rmsnorm", "a unit offset in the gain", {"* float(gain.values[k])": "* (1.0f + float(gain.values[k]))"}),
    Edit("rmsnorm", "halves for bfloats", {"cuda_bf16": "cuda_fp16", "__nv_bfloat16": "__half"}),
    Edit(
        "rmsnorm",
        "the scale saved for the backward pass",
        {
            "float epsilon)": "float epsilon, float* scales)",
            "epsilon);": "epsilon);\n  if (threadIdx.x == 0) scales[blockIdx.x] = scale;",
        },
    ),
    Edit("rmsnorm", "one over sqrtf, once for each row", {"rsqrtf(": "1.0f / sqrtf("}),
    Edit("rmsnorm", "launch bounds", {"void rmsnorm": "void __launch_bounds__(256) rmsnorm"}),
    Edit(
        "adam",
        "named constants",
        {"  const float first": "  constexpr float beta = 0.9f;\n  const float first", "0.9f * m": "beta * m"},
    ),
    Edit("adam", "weight decay", {"w[i] -= rate": "w[i] = w[i] * (1.0f - 0.01f * rate) - rate"}),
    Edit("adam", "64-bit indices", {"int i =": "size_t i =", "int n)": "size_t n)"}),
    Edit("adam", "precise powers, once for each thread", {"__powf": "powf"}),
    Edit("adam", "explicit multiply-adds", {"0.9f * m[i] + 0.1f * gradient": "fmaf(0.9f, m[i], 0.1f * gradient)"}),
    Edit("transpose", "other formatting", {"; k += 8) ": "; k += 8)\n    "}),
    Edit(
        "transpose",
        "bounds checks",
        {
            "8) tile": "8) if (top + warp + k < n && left + lane < n) tile",
            "8) out": "8) if (left + warp + k < n && top + lane < n) out",
        },
    ),
    Edit(
        "transpose",
        "loads through the read-only cache",
        {"in[(top + warp + k) * n + left + lane]": "__ldg(&in[(top + warp + k) * n + left + lane])"},
    ),
    Edit(
        "transpose",
        "a batch dimension",
        {"  __shared__": "  in += (size_t)blockIdx.z * n * n, out += (size_t)blockIdx.z * n * n;\n  __shared__"},
    ),
    Edit("scatter", "a padding token skipped", {"  for (": "  if (token < 0) return;\n  for ("}),
    Edit("scatter", "an assertion", {"  for (": "  assert(token >= 0);\n  for ("}),
    Edit(
        "scatter",
        "64-bit tokens",
        {"const int* tokens": "const long long* tokens", "const int token": "const long long token"},
    ),
    Edit("dequantize", "another group size", {"i / 32": "i / 24"}),
    Edit(
        "dequantize",
        "a zero point",
        {"const char4 in = q[i];": "char4 in = q[i];\n  in.x -= 3, in.y -= 3, in.z -= 3, in.w -= 3;"},
    ),
    Edit(
        "dequantize",
        "halves as the output",
        {
            "// Four": "#include <cuda_fp16.h>\nstruct alignas(8) Halves { __half x, y, z, w; };\n// Four",
            "float4* y": "Halves* y",
            "make_float4(in.x * scale, in.y * scale, in.z * scale, in.w * scale)": "Halves{in.x * scale, in.y * scale, in.z * scale, in.w * scale}",
        },
    ),
    Edit("options", "forced inlining", {"__device__ float": "__device__ __forceinline__ float"}),
    Edit(
        "options",
        "an unused helper in doubles",
        {"// The price": "__device__ double exact(double d) { return 0.5 * erfc(-d / sqrt(2.0)); }\n// The price"},
    ),
    Edit("options", "the sign by a copy", {"d > 0 ? 1.0f - tail : tail": "0.5f + copysignf(0.5f - tail, d)"}),
]
