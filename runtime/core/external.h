// Calls of code that ingot did not generate: custom operators and collectives.
//
// A shim describes a call as 64-bit words, which a GPU's recording can keep and compare. The words
// of the header come first, then each argument, then each result's tensor:
//
//   tensor     address, dtype, rank, and each size
//   dtype      DLPack's code and bits
//   argument   its INGOT_OP_* kind, and then a tensor, a dtype, one word, nothing for None, or
//              for a list its length and its elements

#ifndef INGOT_RUNTIME_CORE_EXTERNAL_H
#define INGOT_RUNTIME_CORE_EXTERNAL_H

#include "core/backend.h"

enum {
  INGOT_WORD_FUNCTION,
  INGOT_WORD_NAME,
  INGOT_WORD_IS_COLLECTIVE, ///< Other ranks wait for it, so it runs even after a failure.
  INGOT_WORD_NUM_ARGUMENTS,
  INGOT_WORD_NUM_RESULTS,
  INGOT_HEADER_WORDS
};

/// What the runtime's own functions find behind the call that they are given.
typedef struct {
  ingot_op_call call;
  const ingot_model *model;
  int32_t *fault; ///< The context's fault word on a CPU, and NULL on a GPU.
} IngotExternalCall;

/// Fills in the rest of `site`, whose model, fault word, stream and launch are set, and calls.
ingot_status ingot_call_external(IngotExternalCall site, const int64_t *words, size_t num_words,
                                 ingot_error *error);

#endif // INGOT_RUNTIME_CORE_EXTERNAL_H
