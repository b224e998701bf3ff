#include "core/external.h"

#include "core/check.h"

#include <string.h>

typedef struct {
  const int64_t *next;
  DLDevice device;
  DLTensor *free_tensors;
  ingot_op_value *free_values;
  int64_t *free_strides;
} Reader;

/// Reads a word that holds an address or a double.
static void read_bits(Reader *reader, void *to) { memcpy(to, reader->next++, sizeof(int64_t)); }

static DLDataType read_dtype(Reader *reader) {
  reader->next += 2;
  return (DLDataType){(uint8_t)reader->next[-2], (uint8_t)reader->next[-1], 1};
}

static const DLTensor *read_tensor(Reader *reader) {
  DLTensor *tensor = reader->free_tensors++;
  *tensor = (DLTensor){.device = reader->device};
  read_bits(reader, (void *)&tensor->data);
  tensor->dtype = read_dtype(reader);
  tensor->ndim = (int32_t)*reader->next++;
  tensor->shape = (int64_t *)reader->next;
  reader->next += tensor->ndim;
  tensor->strides = reader->free_strides;
  reader->free_strides += tensor->ndim;
  ingot_strides_in_order(NULL, tensor->shape, tensor->ndim, tensor->strides);
  return tensor;
}

static const ingot_op_value *read_values(Reader *reader, int64_t count) {
  ingot_op_value *values = reader->free_values;
  reader->free_values += count;
  for (ingot_op_value *value = values; value < values + count; ++value) {
    *value = (ingot_op_value){.kind = (int32_t)*reader->next++};
    if (value->kind == INGOT_OP_TENSOR) {
      value->as.tensor = read_tensor(reader);
    } else if (value->kind == INGOT_OP_DTYPE) {
      value->as.dtype = read_dtype(reader);
    } else if (value->kind == INGOT_OP_LIST) {
      value->length = (int32_t)*reader->next++;
      value->as.list = read_values(reader, value->length);
    } else if (value->kind != INGOT_OP_NONE) {
      read_bits(reader, &value->as);
    }
  }
  return values;
}

ingot_status ingot_call_external(IngotExternalCall site, const int64_t *words, size_t num_words,
                                 ingot_error *error) {
  // A tensor takes at least four words, and a value or a size at least one.
  DLTensor tensors[(num_words / 4) + 1];
  ingot_op_value values[num_words];
  int64_t strides[num_words];
  Reader reader = {words, site.model->device, tensors, values, strides};
  ingot_op_function *function = NULL;
  ingot_error cause;
  cause.message[0] = '\0';

  ingot_op_call *call = &site.call;
  call->struct_size = sizeof *call;
  call->error = &cause;
  read_bits(&reader, (void *)&function);
  read_bits(&reader, (void *)&call->name);
  reader.next = words + INGOT_HEADER_WORDS;
  call->num_arguments = words[INGOT_WORD_NUM_ARGUMENTS];
  call->arguments = read_values(&reader, words[INGOT_WORD_NUM_ARGUMENTS]);
  call->num_results = words[INGOT_WORD_NUM_RESULTS];
  call->results = reader.free_tensors;
  for (size_t i = 0; i < call->num_results; ++i)
    read_tensor(&reader);

  const ingot_status status = function(call);
  if (status == INGOT_OK)
    return INGOT_OK;
  // Earlier launches have run, so a status that promises an unchanged context would mislead.
  const bool kept = status >= INGOT_OUT_OF_MEMORY && status <= INGOT_DEVICE_ERROR;
  cause.message[sizeof cause.message - 1] = '\0';
  return ingot_fail(error, kept ? status : INGOT_FAULT, "%s failed: %s", call->name,
                    cause.message[0] ? cause.message : "it gave no reason");
}
