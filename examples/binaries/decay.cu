template <class T>
__global__ void decay(T* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = x[i] * 0.9f;
}

template __global__ void decay(float*, int);
template __global__ void decay(int*, int);
