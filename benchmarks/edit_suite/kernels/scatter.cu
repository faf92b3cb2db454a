// The gradient of an embedding: each row is added to the row of its token.
extern "C" __global__ void scatter(const int* tokens, const float* rows, float* table, int width) {
  const int token = tokens[blockIdx.x];
  for (int c = threadIdx.x; c < width; c += blockDim.x) atomicAdd(&table[token * width + c], rows[blockIdx.x * width + c]);
}
