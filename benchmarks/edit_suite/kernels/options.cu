__device__ float normal(float d) {
  const float k = __fdividef(1.0f, 1.0f + 0.2316419f * fabsf(d));
  const float tail = 0.39894228f * __expf(-0.5f * d * d) * k * (0.4361836f + k * (-0.1201676f + k * 0.9372980f));
  return d > 0 ? 1.0f - tail : tail;
}

// The price of a call, by Black and Scholes.
extern "C" __global__ void options(const float2* spot_and_strike, const float* years, float* price, float rate, float sigma) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float2 s = spot_and_strike[i];
  const float t = years[i], spread = sigma * t * rsqrtf(t);
  const float d = __fdividef(__logf(__fdividef(s.x, s.y)) + (rate + 0.5f * sigma * sigma) * t, spread);
  price[i] = s.x * normal(d) - s.y * __expf(-rate * t) * normal(d - spread);
}
