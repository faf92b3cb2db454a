// Rotary embedding: each pair turns by an angle that grows with its position.
extern "C" __global__ void rope(float2* x, const float* frequencies, int pairs) {
  const int position = blockIdx.x, pair = threadIdx.x;
  float sine, cosine;
  __sincosf(position * frequencies[pair], &sine, &cosine);
  const float2 v = x[position * pairs + pair];
  x[position * pairs + pair] = make_float2(v.x * cosine - v.y * sine, v.x * sine + v.y * cosine);
}
