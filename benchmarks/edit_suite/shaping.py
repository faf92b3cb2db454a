"""The edits that the rules were written against."""

# ruff: noqa: E501

from edit_suite.edit import Edit

HARMFUL = [
    Edit("scale", "a literal without f", {"0.1f": "0.1"}),
    Edit(
        "scale", "a struct that is not aligned", {"// y": "struct Four { float x, y, z, w; };\n// y", "float4": "Four"}
    ),
    Edit(
        "scale",
        "one element for each thread",
        {
            "float4": "float",
            "v.x = v.x": "v = v",
            "v.y = v.y * 0.1f + bias;": "",
            "v.z = v.z * 0.1f + bias;": "",
            "v.w = v.w * 0.1f + bias;": "",
        },
    ),
    Edit("scale", "a division by an argument", {"* 0.1f + bias": "/ bias"}),
    Edit("scale", "a printf left in", {"y[i] = v;": 'y[i] = v; if (i == 0) printf("%d", n);'}),
    Edit("gelu", "tanh in doubles", {"__fdividef(x, 1.0f + __expf(-inner))": "0.5 * x * (1.0 + tanh(0.5 * inner))"}),
    Edit("gelu", "powf for a cube", {"x * x * x": "powf(x, 3.0f)"}),
    Edit("gelu", "no inlining", {"__forceinline__": "__noinline__"}),
    Edit("gelu", "a modulo by an argument", {"int n)": "int n, int columns)", "i & 2047": "i % columns"}),
    Edit("softmax", "a division in the loop", {"* inverse;": "/ sum;"}),
    Edit("softmax", "a sum in doubles", {"-1e30f, sum = 0.0f": "-1e30f; double sum = 0"}),
    Edit("softmax", "volatile input", {"const float* __restrict__ x": "const volatile float* x"}),
    Edit(
        "matmul",
        "a barrier in the inner loop",
        {"sum += a_tile[y][k] * b_tile[k][x];": "{ sum += a_tile[y][k] * b_tile[k][x]; __syncthreads(); }"},
    ),
    Edit("matmul", "the sum kept in memory", {"  c[row * n + column] = sum;": "", "sum +=": "c[row * n + column] +="}),
    Edit("mma", "no tensor cores", {}, ("-DPLAIN",)),
    Edit("staged", "plain copies", {'asm volatile("cp.async.cg': '*shared = *global; // ("'}),
    Edit("reduce", "an atomic for each element", {"sum += x[i];": "atomicAdd(total, x[i]);"}),
    Edit("reduce", "a fence in the loop", {"__syncthreads();": "__threadfence(); __syncthreads();"}),
    Edit(
        "histogram",
        "global counters",
        {"&own[x[i]]": "&counts[x[i]]", "  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);": ""},
    ),
    Edit("nbody", "one over sqrtf", {"rsqrtf(": "1.0f / sqrtf("}),
    Edit("nbody", "a debug build", {}, ("-G",)),
    Edit("stencil", "a width that is not a constant", {"i / WIDTH": "i / width", "i % WIDTH": "i % width"}),
    Edit("stencil", "an array indexed at run time", {"window[9]": "window[81]", "window[k] =": "window[k * shift] ="}),
    Edit("gemm", "too few registers", {"(256)": "(256, 6)"}),
    Edit(
        "stencil",
        "a 64-bit division",
        {"const int i =": "const long long i = (long long)", "i / WIDTH": "i / width", "i % WIDTH": "i % width"},
    ),
    Edit("rope", "the precise sine", {"__sincosf": "sincosf"}),
    Edit("spmv", "a division for each element", {"values[k] * x[columns[k]]": "values[k] / x[columns[k]]"}),
]

HARMLESS = [
    Edit("scale", "comments", {"  if (i": "  // the last block may be short\n\n  if (i"}),
    Edit("scale", "other names", {"bias": "offset", "v.": "value.", "v =": "value =", "= v;": "= value;"}),
    Edit("scale", "another constant", {"0.1f": "0.3f"}),
    Edit("scale", "a double that folds to a float", {"0.1f": "float(1.0 / 10)"}),
    Edit(
        "scale",
        "a bias from memory",
        {"float bias": "const float* biases", "  float4 v": "  const float bias = biases[blockIdx.y];\n  float4 v"},
    ),
    Edit(
        "scale",
        "a loop over the grid",
        {
            "const int i = blockIdx.x * blockDim.x + threadIdx.x;": "",
            "if (i >= n) return;": "for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {",
            "y[i] = v;": "y[i] = v; }",
        },
    ),
    Edit("gelu", "a renamed helper", {"activate": "gelu_of"}),
    Edit("gelu", "no unrolling", {"  for (": "#pragma unroll 1\n  for ("}),
    Edit("gelu", "restrict", {"__half2* x": "__half2* __restrict__ x", "__half2* y": "__half2* __restrict__ y"}),
    Edit(
        "softmax",
        "a shift for a division",
        {"threadIdx.x / 32": "(threadIdx.x >> 5)", "threadIdx.x % 32": "threadIdx.x & 31"},
    ),
    Edit(
        "softmax",
        "a temperature, divided once",
        {
            "int columns)": "int columns, float temperature)",
            "  float most": "  const float sharpness = 1.0f / temperature;\n  float most",
            "x[c] - most": "(x[c] - most) * sharpness",
        },
    ),
    Edit(
        "softmax",
        "a loop over rows",
        {
            "int columns)": "int columns, int rows)",
            "const int row = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;": "const int lane = threadIdx.x % 32;\n  for (int row = blockIdx.x * 8 + threadIdx.x / 32; row < rows; row += gridDim.x * 8) {",
            "  x += (size_t)row * columns;\n  y += (size_t)row * columns;\n": "",
            "x[c]": "x[row * columns + c]",
            "y[c]": "y[row * columns + c]",
            "* inverse;": "* inverse; }",
        },
    ),
    Edit("matmul", "a padded tile", {"b_tile[TILE][TILE]": "b_tile[TILE][TILE + 1]"}),
    Edit(
        "matmul",
        "bounds checks",
        {"= a[row": "= row >= n ? 0 : a[row", "  c[row": "  if (row < n && column < n) c[row"},
    ),
    Edit("matmul", "an unrolled outer loop", {"  for (int start": "#pragma unroll 2\n  for (int start"}),
    Edit("mma", "less unrolling", {"unroll 2": "unroll 1"}),
    Edit("staged", "other order of arguments", {"float* sums, int tiles": "int tiles, float* sums"}),
    Edit("reduce", "a constant block size", {"blockDim.x / 2": "128"}),
    Edit(
        "reduce",
        "shuffles for the last warp",
        {
            "half > 0": "half > 16",
            "if (threadIdx.x == 0) atomicAdd(total, partial[0]);": "sum = partial[threadIdx.x];\n  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);\n  if (threadIdx.x == 0) atomicAdd(total, sum);",
        },
    ),
    Edit("histogram", "more unrolling", {"  for (": "#pragma unroll 8\n  for ("}),
    Edit("nbody", "fast math", {}, ("--use_fast_math",)),
    Edit(
        "stencil",
        "another table and kernel before it",
        {
            "__constant__ float weights": '__constant__ float others[8];\nextern "C" __global__ void first(float* x) { x[0] = others[threadIdx.x]; }\n__constant__ float weights'
        },
    ),
    Edit("rope", "a static assertion", {"  float sine": '  static_assert(sizeof(float2) == 8, "");\n  float sine'}),
    Edit("spmv", "one more term in doubles", {"alpha * sum": "alpha * sum + 0.5 * y[row]"}),
    Edit("spmv", "floats for doubles", {"double": "float"}),
]
