extern "C" __global__ void nbody(const float4* bodies, float4* forces, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 own = bodies[i];
  float4 force = {};
#pragma unroll 2
  for (int j = 0; j < n; ++j) {
    const float4 other = bodies[j];
    const float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
    const float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + 1e-9f);
    const float pull = other.w * inverse * inverse * inverse;
    force.x += dx * pull, force.y += dy * pull, force.z += dz * pull;
  }
  forces[i] = force;
}
