#include <cuda_bf16.h>

struct alignas(16) Pack { __nv_bfloat16 values[8]; };

// One block for each row.
extern "C" __global__ void rmsnorm(const Pack* __restrict__ x, const Pack* __restrict__ weight, Pack* __restrict__ y,
                                   int packs, float epsilon) {
  __shared__ float partial[8];
  x += blockIdx.x * packs, y += blockIdx.x * packs;
  float squares = 0.0f;
  for (int p = threadIdx.x; p < packs; p += blockDim.x) {
    const Pack in = x[p];
    for (int k = 0; k < 8; ++k) squares += float(in.values[k]) * float(in.values[k]);
  }
  for (int step = 16; step; step /= 2) squares += __shfl_xor_sync(~0u, squares, step);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = squares;
  __syncthreads();
  float total = 0.0f;
  for (int w = 0; w < 8; ++w) total += partial[w];
  const float scale = rsqrtf(total / (8.0f * packs) + epsilon);
  for (int p = threadIdx.x; p < packs; p += blockDim.x) {
    const Pack in = x[p], gain = weight[p];
    Pack out;
    for (int k = 0; k < 8; ++k) out.values[k] = float(in.values[k]) * scale * float(gain.values[k]);
    y[p] = out;
  }
}
