// One warp for each 16 by 8 tile of c, from operands that are already in the order of the fragments.
__device__ __forceinline__ void multiply(float4& c, uint4 a, uint2 b) {
#ifndef PLAIN
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#else
  const int lane = threadIdx.x % 32;
  auto from = [](unsigned value, int source) { return __uint_as_float(__shfl_sync(~0u, value, source)); };
  for (int k = 0; k < 8; ++k) {
    const float top = from(k < 4 ? a.x : a.z, lane / 4 * 4 + k % 4), bottom = from(k < 4 ? a.y : a.w, lane / 4 * 4 + k % 4);
    const float left = from(k < 4 ? b.x : b.y, lane % 4 * 8 + k % 4), right = from(k < 4 ? b.x : b.y, lane % 4 * 8 + 4 + k % 4);
    c.x += top * left, c.y += top * right, c.z += bottom * left, c.w += bottom * right;
  }
#endif
}

extern "C" __global__ void mma(const uint4* a, const uint2* b, float4* c, int steps) {
  const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  float4 sum = {};
#pragma unroll 2
  for (int k = 0; k < steps; ++k) multiply(sum, a[(warp * steps + k) * 32 + lane], b[k * 32 + lane]);
  c[warp * 32 + lane] = sum;
}
