/* What the implementation of a custom operator receives. C99; see docs/custom-ops.md.
 *
 *   ingot_status scale(const ingot_op_call *call) {
 *     const DLTensor *x = call->arguments[0].as.tensor, *y = &call->results[0];
 *     ...
 *     return INGOT_OK;
 *   }
 *
 * Compatibility is as for ingot.h. ingot_op_call grows at the end, and ingot_op_value keeps its
 * size.
 */
#ifndef INGOT_OP_H
#define INGOT_OP_H

#include "ingot/ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN: this is C. */

enum {
  INGOT_OP_NONE = 0,
  INGOT_OP_TENSOR = 1,
  INGOT_OP_INT = 2,
  INGOT_OP_BOOL = 3, /* In `as.integer`. */
  INGOT_OP_FLOAT = 4,
  INGOT_OP_STRING = 5,
  INGOT_OP_DTYPE = 6,
  INGOT_OP_LIST = 7
};

/* One argument. Tensors are contiguous, with their strides filled in and no byte offset. */
typedef struct ingot_op_value {
  int32_t kind;
  int32_t length; /* Of a list. */
  union {
    const DLTensor *tensor;
    int64_t integer;
    double real;
    const char *string;
    DLDataType dtype;
    const struct ingot_op_value *list;
  } as;
} ingot_op_value;

typedef struct ingot_op_grid {
  uint32_t blocks[3]; /* A launch with a 0 here is skipped. */
  uint32_t threads[3];
  uint32_t shared_bytes;
} ingot_op_grid;

/* This and all that it points to last until the implementation returns. */
typedef struct ingot_op_call {
  size_t struct_size;
  const char *name; /* "mylib.scale.default" */

  /* One for each argument of the schema, in its order, with defaults filled in. */
  size_t num_arguments;
  const ingot_op_value *arguments;
  /* Allocated, and to be filled. A list of results is spread out. */
  size_t num_results;
  const DLTensor *results;

  /* The CUstream to queue all work on, which may be capturing. NULL on a CPU. */
  void *stream;
  /* Queues an `extern "C"` kernel of the file's "kernels" on the stream. `parameters` holds the
   * address of each of its parameters. NULL on a CPU. */
  ingot_status (*launch)(const struct ingot_op_call *call, const char *kernel, ingot_op_grid grid,
                         void **parameters);

  /* For the cause of a status other than INGOT_OK. Never NULL. */
  ingot_error *error;
} ingot_op_call;

typedef ingot_status ingot_op_function(const ingot_op_call *call);

static inline int64_t ingot_op_elements(const DLTensor *tensor) {
  int64_t count = 1;
  int32_t axis;
  for (axis = 0; axis < tensor->ndim; ++axis)
    count *= tensor->shape[axis];
  return count;
}

/* `return ingot_op_fail(call, "x must be float32");` */
static inline ingot_status ingot_op_fail(const ingot_op_call *call, const char *message) {
  size_t i;
  for (i = 0; message[i] && i + 1 < sizeof call->error->message; ++i)
    call->error->message[i] = message[i];
  call->error->message[i] = 0;
  return INGOT_FAULT;
}

/* NOLINTEND */

#ifdef __cplusplus
}
#endif

#endif
