extern "C" __global__ void adam(float* w, const float* g, float* m, float* v, float rate, int step, int n) {
  const float first = __frcp_rn(1.0f - __powf(0.9f, step)), second = __frcp_rn(1.0f - __powf(0.999f, step));
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const float gradient = g[i];
    const float mean = 0.9f * m[i] + 0.1f * gradient, square = 0.999f * v[i] + 0.001f * gradient * gradient;
    m[i] = mean, v[i] = square;
    w[i] -= rate * mean * first * rsqrtf(square * second + 1e-16f);
  }
}
