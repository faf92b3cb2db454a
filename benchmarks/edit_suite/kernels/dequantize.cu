// Four signed bytes for each thread, with one scale for every 128.
extern "C" __global__ void dequantize(const char4* q, const float* scales, float4* y, int group) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  const char4 in = q[i];
  const float scale = scales[i / 32];
  y[i] = make_float4(in.x * scale, in.y * scale, in.z * scale, in.w * scale);
}
