extern "C" __global__ void transpose(const float* in, float* out, int n) {
  __shared__ float tile[32][33];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, top = blockIdx.y * 32, left = blockIdx.x * 32;
  for (int k = 0; k < 32; k += 8) tile[warp + k][lane] = in[(top + warp + k) * n + left + lane];
  __syncthreads();
  for (int k = 0; k < 32; k += 8) out[(left + warp + k) * n + top + lane] = tile[lane][warp + k];
}
