/* demo::detrend subtracts a moving average from each row of `x`, and keeps it in `trend`. */

#include <ingot/op.h>

typedef struct {
  const float *x;
  float *trend, *out;
  int64_t rows, columns;
  float decay;
} Problem;

static ingot_status describe(const ingot_op_call *call, Problem *problem) {
  const DLTensor *x = call->arguments[0].as.tensor;
  const DLTensor *trend = call->arguments[1].as.tensor;
  if (x->dtype.code != kDLFloat || x->dtype.bits != 32 || trend->dtype.code != kDLFloat ||
      trend->dtype.bits != 32)
    return ingot_op_fail(call, "x and trend must be float32");
  if (x->ndim != 2 || ingot_op_elements(trend) != x->shape[1])
    return ingot_op_fail(call, "x must be a matrix, and trend as long as its rows");
  *problem = (Problem){x->data,     trend->data, call->results[0].data,
                       x->shape[0], x->shape[1], (float)call->arguments[2].as.real};
  return INGOT_OK;
}

ingot_status detrend_cpu(const ingot_op_call *call) {
  Problem p;
  const ingot_status status = describe(call, &p);
  for (int64_t i = 0; status == INGOT_OK && i < p.rows * p.columns; ++i) {
    float *trend = &p.trend[i % p.columns];
    *trend = (p.decay * *trend) + ((1 - p.decay) * p.x[i]);
    p.out[i] = p.x[i] - *trend;
  }
  return status;
}

ingot_status detrend_cuda(const ingot_op_call *call) {
  Problem p;
  const ingot_status status = describe(call, &p);
  if (status != INGOT_OK)
    return status;
  const ingot_op_grid grid = {{(uint32_t)((p.columns + 127) / 128), 1, 1}, {128, 1, 1}, 0};
  void *parameters[] = {
      (void *)&p.x, (void *)&p.trend, (void *)&p.out, &p.rows, &p.columns, &p.decay, NULL};
  return call->launch(call, "detrend", grid, parameters);
}
