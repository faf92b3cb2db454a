#define WIDTH 2048
__constant__ float weights[9];

extern "C" __global__ void stencil(const float* __restrict__ in, float* __restrict__ out, int width, int shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = i / WIDTH + 1, column = i % WIDTH + 1;
  float window[9];
  for (int k = 0; k < 9; ++k) window[k] = in[(row + k / 3 - 1) * (WIDTH + 2) + column + k % 3 - 1];
  float sum = 0;
  for (int k = 0; k < 9; ++k) sum += weights[k] * window[k];
  out[i] = sum;
}
