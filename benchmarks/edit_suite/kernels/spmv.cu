// A sparse matrix in CSR times a vector, in doubles, with one thread for each row.
extern "C" __global__ void spmv(const int* starts, const int* columns, const double* values, const double* x,
                                double* y, double alpha) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x, end = starts[row + 1];
  double sum = 0;
  for (int k = starts[row]; k < end; ++k) sum += values[k] * x[columns[k]];
  y[row] = alpha * sum;
}
