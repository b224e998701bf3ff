/* The operators of test_custom_ops.py. All tensors are float32, unless said otherwise. */

#include <ingot/op.h>
#include <string.h>

static float *floats(const ingot_op_value *value) { return value->as.tensor->data; }

/* Counts by the strides, which DLPack no longer lets a producer leave out. */
static int64_t extent(const DLTensor *tensor) {
  int64_t last = 0;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    last += (tensor->shape[axis] - 1) * tensor->strides[axis];
  return last + 1;
}

/* Appends the numbers in a value to a float64 tensor. */
static double *spell(const ingot_op_value *value, double *out) {
  *out++ = value->kind;
  if (value->kind == INGOT_OP_TENSOR)
    *out++ = (double)extent(value->as.tensor) + floats(value)[1];
  if (value->kind == INGOT_OP_INT || value->kind == INGOT_OP_BOOL)
    *out++ = (double)value->as.integer;
  if (value->kind == INGOT_OP_FLOAT)
    *out++ = value->as.real;
  if (value->kind == INGOT_OP_DTYPE)
    *out++ = value->as.dtype.bits;
  for (size_t i = 0; value->kind == INGOT_OP_STRING && i < strlen(value->as.string); ++i)
    *out++ = (unsigned char)value->as.string[i];
  for (int i = 0; value->kind == INGOT_OP_LIST && i < value->length; ++i)
    out = spell(&value->as.list[i], out);
  return out;
}

ingot_status echo(const ingot_op_call *call) {
  double *out = call->results[0].data;
  memset(out, 0, ingot_op_elements(call->results) * sizeof *out);
  for (size_t i = 0; i < call->num_arguments; ++i)
    out = spell(&call->arguments[i], out);
  return INGOT_OK;
}

/* Named like a variable of the shim. Adds `x` to each tensor of a list, and to `extra`. */
ingot_status state(const ingot_op_call *call) {
  const ingot_op_value *list = &call->arguments[0];
  const ingot_op_value *x = &call->arguments[1];
  const int64_t count = ingot_op_elements(x->as.tensor);
  for (int k = 0; k <= list->length; ++k) {
    const ingot_op_value *target = k < list->length ? &list->as.list[k] : &call->arguments[2];
    for (int64_t i = 0; target->kind == INGOT_OP_TENSOR && i < count; ++i)
      floats(target)[i] += floats(x)[i];
  }
  return INGOT_OK;
}

ingot_status powers(const ingot_op_call *call) {
  const float *x = floats(&call->arguments[0]);
  for (int64_t i = 0; i < ingot_op_elements(call->results); ++i) {
    if (x[i] > 100)
      return ingot_op_fail(call, "x is too large");
    float power = 1;
    for (size_t k = 0; k < call->num_results; ++k)
      ((float *)call->results[k].data)[i] = power *= x[i];
  }
  return INGOT_OK;
}
