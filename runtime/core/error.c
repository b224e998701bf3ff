#include "core/backend.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(ingot_error *error, const char *format, va_list arguments) {
  const size_t used = strlen(error->message);
  (void)vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
}

ingot_status ingot_fail(ingot_error *error, ingot_status status, const char *format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    error->message[0] = '\0';
    append(error, format, arguments);
    va_end(arguments);
  }
  return status;
}

void ingot_append(ingot_error *error, const char *format, ...) {
  if (error) {
    va_list arguments;
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
  }
}

ingot_status ingot_refuse_tuning(ingot_error *error) {
  return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                    "only a library that was compiled with --kernels lazy tunes itself");
}

ingot_status ingot_out_of_host_memory(ingot_error *error) {
  return ingot_fail(error, INGOT_OUT_OF_MEMORY, "out of host memory");
}

ingot_status ingot_fail_on_file(ingot_error *error, const char *action, const char *path) {
  ingot_status status = INGOT_UNAVAILABLE;
  if (errno == ENOENT || errno == ENOTDIR)
    status = INGOT_NOT_FOUND;
  else if (errno == ENOMEM)
    status = INGOT_OUT_OF_MEMORY;
  return ingot_fail(error, status, "cannot %s %s: %s", action, path, strerror(errno));
}

ingot_status ingot_take_fault(const ingot_model *model, int32_t *word, ingot_error *error) {
  if (__atomic_load_n(word, __ATOMIC_RELAXED) == 0)
    return INGOT_OK;
  const int32_t code = __atomic_exchange_n(word, 0, __ATOMIC_RELAXED);
  if (code < 1 || (size_t)code > model->variant->num_faults)
    return ingot_fail(error, INGOT_FAULT, "a kernel reported the unknown fault %d", code);
  return ingot_fail(error, INGOT_FAULT, "%s", model->variant->faults[code - 1]);
}
