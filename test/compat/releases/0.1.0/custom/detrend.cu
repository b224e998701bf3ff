// One thread follows each column down the rows.
extern "C" __global__ void detrend(const float *x, float *trend, float *out, long long rows,
                                   long long columns, float decay) {
  const long long column = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (column >= columns)
    return;
  float average = trend[column];
  for (long long i = column; i < rows * columns; i += columns) {
    average = decay * average + (1 - decay) * x[i];
    out[i] = x[i] - average;
  }
  trend[column] = average;
}
