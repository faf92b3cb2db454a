// c = transpose(a) b. Each thread keeps 8 by 8 of c in registers.
extern "C" __global__ void __launch_bounds__(256) gemm(const float4* a, const float4* b, float* c, int n, int depth) {
  const int row = (blockIdx.y * 16 + threadIdx.x / 16) * 2, column = (blockIdx.x * 16 + threadIdx.x % 16) * 2;
  float sums[8][8] = {};
#pragma unroll 1
  for (int k = 0; k < depth; ++k) {
    const float4 p = a[k * n + row], q = a[k * n + row + 1], r = b[k * n + column], s = b[k * n + column + 1];
    const float left[] = {p.x, p.y, p.z, p.w, q.x, q.y, q.z, q.w}, right[] = {r.x, r.y, r.z, r.w, s.x, s.y, s.z, s.w};
#pragma unroll
    for (int i = 0; i < 64; ++i) sums[i / 8][i % 8] += left[i / 8] * right[i % 8];
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) c[(row * 4 + i / 8) * n * 4 + column * 4 + i % 8] = sums[i / 8][i % 8];
}
