// The kernels that gpuperf itself launches.

static __device__ __forceinline__ unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Keeps its stream busy until the host sets *release, so that the work queued behind it runs back to back.
// Both flags are in mapped host memory. One thread.
extern "C" __global__ void gpuperf_hold(const volatile unsigned* release, volatile unsigned* timed_out,
                                        unsigned long long timeout_ns) {
  const unsigned long long start = now_ns();
  while (*release == 0) {
    if (now_ns() - start > timeout_ns) {
      *timed_out = 1;
      __threadfence_system();
      return;
    }
  }
}

// Evicts L2 by reading a larger buffer. Writing it instead would leave dirty lines for the timed kernel to write back.
// The buffer is all zeros, so the store never happens; it only keeps the loads alive.
extern "C" __global__ void gpuperf_flush(const uint4* buffer, unsigned long long count, unsigned* sink) {
  const unsigned long long stride = (unsigned long long)gridDim.x * blockDim.x;
  unsigned seen = 0;
  for (unsigned long long i = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    const uint4 value = __ldcg(buffer + i);
    seen |= value.x | value.y | value.z | value.w;
  }
  if (seen != 0) *sink = seen;
}

// Runs for a known time by the device's own clock, and reports the time that it really ran. One thread.
extern "C" __global__ void gpuperf_spin(unsigned long long ns, unsigned long long* elapsed_ns) {
  const unsigned long long start = now_ns();
  unsigned long long elapsed;
  do {
    elapsed = now_ns() - start;
  } while (elapsed < ns);
  if (elapsed_ns) *elapsed_ns = elapsed;
}

// The same for a number of cycles of the SM's clock, which has no part in the steps of any timer. One thread.
extern "C" __global__ void gpuperf_cycles(unsigned long long cycles, unsigned long long* elapsed_ns) {
  const unsigned long long start = now_ns(), first = clock64();
  while (clock64() - first < cycles) {}
  if (elapsed_ns) *elapsed_ns = now_ns() - start;
}

// Does so many multiply-adds in each thread, in two chains. They converge on 2, so the store never happens.
extern "C" __global__ void gpuperf_arithmetic(unsigned count, float* sink) {
  float a = threadIdx.x, b = blockIdx.x;
#pragma unroll 64
  for (unsigned i = 0; i < count / 2; i++) a = fmaf(a, 0.5f, 1.0f), b = fmaf(b, 0.5f, 1.0f);
  if (a + b < 0) *sink = a;
}
