// The parts of the C interface that take tensors. include/ingot/ingot.h describes each.

#ifndef INGOT_RUNTIME_CORE_CALL_H
#define INGOT_RUNTIME_CORE_CALL_H

#include "core/backend.h"

ingot_status ingot_call_output_shapes(const ingot_model *model, const char *entry,
                                      const DLTensor *inputs, size_t num_inputs, DLTensor *outputs,
                                      size_t num_outputs, ingot_error *error);

// The caller of these has claimed the context.
ingot_status ingot_call_run(ingot_context *context, const char *entry, const DLTensor *inputs,
                            size_t num_inputs, DLTensor *outputs, size_t num_outputs, void *stream,
                            ingot_error *error);
ingot_status ingot_call_state_copy(ingot_context *context, const char *name, const DLTensor *tensor,
                                   bool write, void *stream, ingot_error *error);
ingot_status ingot_call_state_view(ingot_context *context, const char *name, DLTensor *view,
                                   ingot_error *error);
ingot_status ingot_call_state_reset(ingot_context *context, const char *name, void *stream,
                                    ingot_error *error);

#endif // INGOT_RUNTIME_CORE_CALL_H
