__device__ __forceinline__ void fetch(float4* shared, const float4* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(shared)), "l"(global));
}

// Sums neighbours' products, while the next tile is on its way to shared memory.
extern "C" __global__ void staged(const float4* x, float* sums, int tiles) {
  __shared__ float4 tile[2][256];
  const int t = threadIdx.x;
  x += (size_t)blockIdx.x * (tiles + 1) * 256;
  float sum = 0;
  fetch(&tile[0][t], x + t);
  for (int k = 0; k < tiles; ++k) {
    asm volatile("cp.async.wait_all;");
    __syncthreads();
    fetch(&tile[~k & 1][t], x + (k + 1) * 256 + t);
    const float4 a = tile[k & 1][t], b = tile[k & 1][t ^ 32];
    sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }
  sums[blockIdx.x * 256 + t] = sum;
}
