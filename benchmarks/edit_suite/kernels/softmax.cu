// One warp for each row.
extern "C" __global__ void softmax(const float* __restrict__ x, float* __restrict__ y, int columns) {
  const int row = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
  x += (size_t)row * columns;
  y += (size_t)row * columns;
  float most = -1e30f, sum = 0.0f;
  for (int c = lane; c < columns; c += 32) most = fmaxf(most, x[c]);
  for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
  for (int c = lane; c < columns; c += 32) sum += __expf(x[c] - most);
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  const float inverse = 1.0f / sum;
  for (int c = lane; c < columns; c += 32) y[c] = __expf(x[c] - most) * inverse;
}
