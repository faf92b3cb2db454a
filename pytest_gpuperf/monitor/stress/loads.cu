// The loads of the stress test. Each launch does a fixed amount of work, so its time shows the GPU's speed.

// Eight independent chains of fused multiply-adds in each thread keep the FP32 units full. Each step is the chaotic
// map x * x - 1.9, which stays within [-1.9, 1.71] and keeps the bits changing, as they must to draw power.
extern "C" __global__ void gpuperf_stress_compute(unsigned steps, float* sink) {
  float x[8];
#pragma unroll
  for (int chain = 0; chain < 8; chain++) x[chain] = (threadIdx.x * 8 + chain) / (8.0f * blockDim.x);
#pragma unroll 16
  for (unsigned step = 0; step < steps; step++) {
#pragma unroll
    for (int chain = 0; chain < 8; chain++) x[chain] = fmaf(x[chain], x[chain], -1.9f);
  }
  float sum = 0;
#pragma unroll
  for (int chain = 0; chain < 8; chain++) sum += x[chain];
  if (sum > 100.0f) *sink = sum;  // never, but it keeps the arithmetic alive
}

// Reads and rewrites a buffer that is larger than L2, with values that do not compress.
extern "C" __global__ void gpuperf_stress_memory(uint4* buffer, unsigned long long count) {
  const unsigned long long stride = (unsigned long long)gridDim.x * blockDim.x;
  for (unsigned long long i = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    const uint4 old = buffer[i];
    const unsigned mixed = old.w * 1664525u + (unsigned)i * 2654435761u + 1013904223u;
    buffer[i] = make_uint4(mixed, old.x ^ mixed, old.y + mixed, old.z - mixed);
  }
}
