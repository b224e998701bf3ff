#include "core/checkpoint.h"

#include "core/call.h"
#include "core/check.h"
#include "core/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/// Host memory for the largest state, once as the context has it and once as a file does.
typedef struct {
  char *stored, *row_major;
} Staging;

/// Of the whole state, even where a rank holds only a part of it.
static int64_t bytes_of(size_t index) {
  const ingot_tensor_info *info = ingot_library.info->states[index];
  int64_t bytes = info->dtype.bits / 8;
  for (int32_t axis = 0; axis < info->ndim; ++axis)
    bytes *= info->shape[axis];
  return bytes;
}

/// `host` is in the state's own order.
static ingot_status copy_state(ingot_context *context, size_t index, const char *host, bool write,
                               ingot_error *error) {
  const ingot_tensor_info *info = ingot_library.info->states[index];
  int64_t strides[info->ndim + 1];
  ingot_dense_strides(info, info->shape, strides);
  const DLTensor tensor = {(char *)host,           {kDLCPU, 0}, info->ndim, info->dtype,
                           (int64_t *)info->shape, strides,     0};
  return ingot_call_state_copy(context, info->name, &tensor, write, NULL, error);
}

static ingot_status allocate_staging(Staging *staging, ingot_error *error) {
  int64_t largest = 8;
  for (size_t i = 0; i < ingot_library.info->num_states; ++i)
    largest = max_of(largest, bytes_of(i));
  staging->stored = malloc(2 * largest);
  staging->row_major = staging->stored ? staging->stored + largest : NULL;
  return staging->stored ? INGOT_OK : ingot_out_of_host_memory(error);
}

static bool is_row_major(const ingot_tensor_info *info) {
  for (int32_t axis = 0; axis < info->ndim; ++axis)
    if (info->order[axis] != axis)
      return false;
  return true;
}

/// Copies state number `index` from its own order to row-major, or the other way.
static void reorder(size_t index, const char *from, char *to, bool to_row_major) {
  const ingot_tensor_info *info = ingot_library.info->states[index];
  const int64_t width = info->dtype.bits / 8;
  int64_t strides[info->ndim + 1];
  ingot_dense_strides(info, info->shape, strides);
  const int64_t count = bytes_of(index) / width;
  for (int64_t i = 0; i < count; ++i) {
    int64_t stored = 0, rest = i;
    for (int32_t axis = info->ndim - 1; axis >= 0; rest /= info->shape[axis--])
      stored += rest % info->shape[axis] * strides[axis];
    memcpy(to + ((to_row_major ? i : stored) * width), from + ((to_row_major ? stored : i) * width),
           width);
  }
}

//===- Saving ---------------------------------------------------------------------------------===//

static void write_name(FILE *file, const char *name) {
  fputc('"', file);
  for (; *name; ++name)
    fprintf(file, (unsigned char)*name < ' ' || *name == '"' || *name == '\\' ? "\\u%04x" : "%c",
            *name);
  fputc('"', file);
}

static void write_dtype(FILE *file, DLDataType dtype) {
  static const char *const kinds[] = {
      [kDLInt] = "I", [kDLUInt] = "U", [kDLFloat] = "F", [kDLBfloat] = "BF"};
  if (dtype.code == kDLBool)
    fputs("BOOL", file);
  else
    fprintf(file, "%s%d", kinds[dtype.code], dtype.bits);
}

static bool write_header(FILE *file) {
  const ingot_model_info *model = ingot_library.info;
  uint64_t length = 0;
  fwrite(&length, sizeof length, 1, file);
  fputs("{\"__metadata__\":{\"format\":\"pt\",\"ingot.format\":\"1\"}", file);
  int64_t offset = 0;
  for (size_t i = 0; i < model->num_states; offset += bytes_of(i++)) {
    const ingot_tensor_info *info = model->states[i];
    fputc(',', file);
    write_name(file, info->name);
    fputs(":{\"dtype\":\"", file);
    write_dtype(file, info->dtype);
    fputs("\",\"shape\":[", file);
    for (int32_t axis = 0; axis < info->ndim; ++axis)
      fprintf(file, "%s%" PRId64, axis ? "," : "", info->shape[axis]);
    fprintf(file, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", offset, offset + bytes_of(i));
  }
  fprintf(file, "}%*s", (int)(7 - (ftell(file) % 8)), "");
  length = ftell(file) - sizeof length;
  return fseek(file, 0, SEEK_SET) == 0 && fwrite(&length, sizeof length, 1, file) == 1 &&
         fseek(file, 0, SEEK_END) == 0;
}

static ingot_status write_file(ingot_context *context, Staging staging, FILE *file,
                               const char *path, ingot_error *error) {
  if (!write_header(file))
    return ingot_fail_on_file(error, "write", path);
  for (size_t i = 0; i < ingot_library.info->num_states; ++i) {
    INGOT_TRY(copy_state(context, i, staging.stored, false, error));
    const bool plain = is_row_major(ingot_library.info->states[i]);
    if (!plain)
      reorder(i, staging.stored, staging.row_major, true);
    if (fwrite(plain ? staging.stored : staging.row_major, 1, bytes_of(i), file) !=
        (size_t)bytes_of(i))
      return ingot_fail_on_file(error, "write", path);
  }
  // State that a faulted run left behind must not take the place of a good file.
  INGOT_TRY(ingot_library.backend->synchronize(context, error));
  const bool done = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
  return done ? INGOT_OK : ingot_fail_on_file(error, "write", path);
}

/// Writes beside `path` and then renames, so that a failure leaves an earlier file as it was.
static ingot_status replace_file(ingot_context *context, Staging staging, const char *path,
                                 ingot_error *error) {
  struct stat earlier;
  if (stat(path, &earlier) == 0 && !S_ISREG(earlier.st_mode))
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "cannot replace %s: it is not a regular file",
                      path);
  char draft[PATH_MAX];
  errno = ENAMETOOLONG;
  const bool fits = snprintf(draft, sizeof draft, "%s.%d-%" PRIxPTR ".tmp", path, (int)getpid(),
                             (uintptr_t)context) < (int)sizeof draft;
  FILE *file = fits ? fopen(draft, "wbxe") : NULL;
  if (!file)
    return ingot_fail_on_file(error, "write", path);
  ingot_status status = write_file(context, staging, file, path, error);
  const bool closed = fclose(file) == 0;
  if (status == INGOT_OK && (!closed || rename(draft, path) != 0))
    status = ingot_fail_on_file(error, "write", path);
  if (status != INGOT_OK)
    unlink(draft);
  return status;
}

ingot_status ingot_save_checkpoint(ingot_context *context, const char *path, ingot_error *error) {
  Staging staging;
  INGOT_TRY(allocate_staging(&staging, error));
  const ingot_status status = replace_file(context, staging, path, error);
  free(staging.stored);
  return status;
}

//===- Loading --------------------------------------------------------------------------------===//

static const DLTensor *find_tensor(const IngotTensorFile *file, const char *name) {
  for (size_t i = 0; i < file->count; ++i)
    if (strcmp(file->names[i], name) == 0)
      return &file->tensors[i];
  return NULL;
}

static ingot_status check_contents(const IngotTensorFile *file, const char *path,
                                   ingot_error *error) {
  const ingot_model_info *model = ingot_library.info;
  for (size_t i = 0; i < model->num_states; ++i) {
    const ingot_tensor_info *info = model->states[i];
    const IngotArgument saved = {"the saved state", info, find_tensor(file, info->name)};
    if (!saved.tensor)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s lacks the state '%s'", path, info->name);
    INGOT_TRY(ingot_check_type(saved, info->shape, error));
  }
  for (size_t i = 0; i < file->count; ++i) {
    size_t state = 0;
    while (state < model->num_states && strcmp(model->states[state]->name, file->names[i]) != 0)
      ++state;
    if (state == model->num_states)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                        "%s has '%s', which is no state of the model", path, file->names[i]);
  }
  return INGOT_OK;
}

static ingot_status read_states(ingot_context *context, Staging staging,
                                const IngotTensorFile *file, ingot_error *error) {
  for (size_t i = 0; i < ingot_library.info->num_states; ++i) {
    const ingot_tensor_info *info = ingot_library.info->states[i];
    const DLTensor *saved = find_tensor(file, info->name);
    const char *bytes = (const char *)saved->data + saved->byte_offset;
    // A file need not align its tensors, so even a row-major one is copied.
    if (is_row_major(info))
      memcpy(staging.stored, bytes, bytes_of(i));
    else
      reorder(i, bytes, staging.stored, false);
    INGOT_TRY(copy_state(context, i, staging.stored, true, error));
  }
  return INGOT_OK;
}

ingot_status ingot_load_checkpoint(ingot_context *context, const char *path, ingot_error *error) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0)
    return ingot_fail_on_file(error, "read", path);
  IngotTensorFile file = {0};
  Staging staging = {0};
  ingot_status status = ingot_map_safetensors(descriptor, path, &file, error);
  close(descriptor);
  if (status == INGOT_OK)
    status = check_contents(&file, path, error);
  if (status == INGOT_OK)
    status = allocate_staging(&staging, error);
  if (status == INGOT_OK)
    status = read_states(context, staging, &file, error);
  free(staging.stored);
  ingot_close_safetensors(&file);
  return status;
}
