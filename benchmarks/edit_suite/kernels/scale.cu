// y = x / 10 + bias, four elements at a time.
extern "C" __global__ void scale(const float4* __restrict__ x, float4* __restrict__ y, float bias, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 v = x[i];
  v.x = v.x * 0.1f + bias;
  v.y = v.y * 0.1f + bias;
  v.z = v.z * 0.1f + bias;
  v.w = v.w * 0.1f + bias;
  y[i] = v;
}
