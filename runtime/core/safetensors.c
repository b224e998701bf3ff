#include "core/safetensors.h"

#include "core/backend.h"
#include "core/json.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/// The first is the format's own limit. docs/limits.md states them all.
enum { MAX_HEADER_BYTES = 100000000, MAX_ENTRIES = 500000, MAX_RANK = 64, MAX_DEPTH = 32 };

typedef struct {
  IngotJson json;
  IngotTensorFile *file;
  int64_t *sizes; ///< Room for the numbers that are still to come.
  const char *data;
  int64_t data_bytes;
  bool any_dtype;
} Reader;

/// Stops at the first number past `most`.
static int64_t *read_sizes(Reader *reader, int32_t most, int32_t *count) {
  int64_t *const sizes = reader->sizes;
  ingot_json_expect(&reader->json, "[");
  for (*count = 0; *count <= most && ingot_json_has_item(&reader->json, *count, "]"); ++*count)
    *reader->sizes++ = ingot_json_size(&reader->json);
  return sizes;
}

/// Zero lanes if the dtype is unknown.
static DLDataType dtype_of(const char *spelling) {
  static const struct {
    const char *spelling;
    uint8_t code, bits;
  } rows[] = {{"BOOL", kDLBool, 8},    {"U8", kDLUInt, 8},    {"U16", kDLUInt, 16},
              {"U32", kDLUInt, 32},    {"U64", kDLUInt, 64},  {"I8", kDLInt, 8},
              {"I16", kDLInt, 16},     {"I32", kDLInt, 32},   {"I64", kDLInt, 64},
              {"BF16", kDLBfloat, 16}, {"F16", kDLFloat, 16}, {"F32", kDLFloat, 32},
              {"F64", kDLFloat, 64}};
  for (size_t i = 0; i < sizeof rows / sizeof *rows; ++i)
    if (strcmp(spelling, rows[i].spelling) == 0)
      return (DLDataType){rows[i].code, rows[i].bits, 1};
  return (DLDataType){0};
}

static bool has_bytes(const DLTensor *tensor, int64_t wanted) {
  int64_t bytes = tensor->dtype.bits / 8;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
      return false;
  return bytes == wanted;
}

/// Returns what is wrong with the tensor, if anything is but the syntax.
static const char *read_tensor(Reader *reader, size_t index) {
  IngotJson *json = &reader->json;
  DLTensor *tensor = &reader->file->tensors[index];
  *tensor = (DLTensor){.data = (char *)reader->data, .device = {kDLCPU, 0}};
  const char *dtype = NULL;
  const int64_t *offsets = NULL;
  int32_t num_offsets = 0;
  ingot_json_expect(json, "{");
  for (size_t i = 0; ingot_json_has_item(json, i, "}"); ++i) {
    const char *key = ingot_json_key(json);
    bool repeated = false;
    if (strcmp(key, "dtype") == 0) {
      repeated = dtype;
      dtype = ingot_json_string(json);
    } else if (strcmp(key, "shape") == 0) {
      repeated = tensor->shape;
      tensor->shape = read_sizes(reader, MAX_RANK, &tensor->ndim);
    } else if (strcmp(key, "data_offsets") == 0) {
      repeated = offsets;
      offsets = read_sizes(reader, 2, &num_offsets);
    } else {
      ingot_json_skip(json, MAX_DEPTH);
    }
    if (repeated)
      return "has the same key twice";
    if (tensor->ndim > MAX_RANK)
      return "has more than 64 axes";
    if (num_offsets > 2)
      break;
  }
  if (json->failed)
    return NULL;
  if (!dtype || !tensor->shape || num_offsets != 2)
    return "lacks a valid dtype, shape or data_offsets";
  tensor->dtype = dtype_of(dtype);
  if (tensor->dtype.lanes == 0 && !reader->any_dtype)
    return "has a dtype that ingot does not read";
  if (offsets[1] < offsets[0] ||
      (tensor->dtype.lanes != 0 && !has_bytes(tensor, offsets[1] - offsets[0])))
    return "has data_offsets that do not fit its shape and dtype";
  tensor->byte_offset = offsets[0];
  reader->file->dtypes[index] = dtype;
  reader->file->offsets[index] = offsets;
  return offsets[1] > reader->data_bytes ? "lies past the end, so the file is truncated" : NULL;
}

static ingot_status refuse_count(const char *things, ingot_error *error) {
  return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the header has more than %d %s", MAX_ENTRIES,
                    things);
}

static ingot_status refuse_repeat(const char *name, ingot_error *error) {
  return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the header has '%s' twice", name);
}

static ingot_status read_notes(IngotJson *json, IngotTensorFile *file, ingot_error *error) {
  if (ingot_json_take(json, "null"))
    return INGOT_OK;
  ingot_json_expect(json, "{");
  for (; ingot_json_has_item(json, file->num_notes, "}"); ++file->num_notes) {
    if (file->num_notes == MAX_ENTRIES)
      return refuse_count("keys in its __metadata__", error);
    file->notes[2 * file->num_notes] = ingot_json_key(json);
    file->notes[(2 * file->num_notes) + 1] = ingot_json_string(json);
  }
  return INGOT_OK;
}

static ingot_status read_header(Reader *reader, size_t length, ingot_error *error) {
  IngotJson *json = &reader->json;
  IngotTensorFile *file = reader->file;
  bool has_notes = false;
  ingot_json_expect(json, "{");
  for (size_t i = 0; ingot_json_has_item(json, i, "}"); ++i) {
    const char *name = ingot_json_key(json);
    if (strcmp(name, "__metadata__") == 0) {
      INGOT_TRY(has_notes ? refuse_repeat(name, error) : read_notes(json, file, error));
      has_notes = true;
      continue;
    }
    if (file->count == MAX_ENTRIES)
      return refuse_count("tensors", error);
    file->names[file->count] = name;
    const char *problem = read_tensor(reader, file->count++);
    if (problem)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT, "'%s' %s", name, problem);
  }
  if (!ingot_json_take(json, "") || json->next != file->text + length)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the header is damaged, near byte %td",
                      json->next - file->text);
  return INGOT_OK;
}

typedef struct {
  const char *name;
  int64_t begin, end;
} Extent;

static int compare_names(const void *a, const void *b) {
  return strcmp(((const Extent *)a)->name, ((const Extent *)b)->name);
}

static int compare_places(const void *left, const void *right) {
  const Extent *a = left, *b = right;
  if (a->begin != b->begin)
    return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

/// The format allows no name twice, and gives each byte of the data to exactly one tensor.
static ingot_status check_extents(Extent *extents, size_t count, int64_t data_bytes,
                                  ingot_error *error) {
  qsort(extents, count, sizeof *extents, compare_names);
  for (size_t i = 1; i < count; ++i)
    if (compare_names(&extents[i - 1], &extents[i]) == 0)
      return refuse_repeat(extents[i].name, error);
  qsort(extents, count, sizeof *extents, compare_places);
  int64_t end = 0;
  size_t i = 0;
  for (; i < count && extents[i].begin == end; ++i)
    end = extents[i].end;
  if (i < count && extents[i].begin < end)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "'%s' overlaps '%s'", extents[i].name,
                      extents[i - 1].name);
  if (i < count || end != data_bytes)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "byte %" PRId64 " of the data belongs to no tensor", end);
  return INGOT_OK;
}

static ingot_status check_layout(const IngotTensorFile *file, int64_t data_bytes,
                                 ingot_error *error) {
  Extent *extents = calloc(file->count + 1, sizeof *extents);
  if (!extents)
    return ingot_out_of_host_memory(error);
  for (size_t i = 0; i < file->count; ++i)
    extents[i] = (Extent){file->names[i], file->offsets[i][0], file->offsets[i][1]};
  const ingot_status status = check_extents(extents, file->count, data_bytes, error);
  free(extents);
  return status;
}

/// Copies the header, and makes room for as much as it could describe.
static bool make_room(IngotTensorFile *file, const char *header, size_t length) {
  file->text = malloc(length + 1);
  if (!file->text)
    return false;
  memcpy(file->text, header, length);
  file->text[length] = '\0';
  // A colon comes before each value of an object, and a bracket or a comma before each number. One
  // more of each may be begun before reading fails.
  size_t entries = 1, numbers = 1;
  for (size_t i = 0; i < length; ++i) {
    entries += file->text[i] == ':';
    numbers += file->text[i] == '[' || file->text[i] == ',';
  }
  const size_t most_numbers = (size_t)MAX_ENTRIES * (MAX_RANK + 4);
  entries = entries < MAX_ENTRIES ? entries : MAX_ENTRIES;
  numbers = numbers < most_numbers ? numbers : most_numbers;
  file->names = (const char **)calloc(entries, sizeof *file->names);
  file->tensors = calloc(entries, sizeof *file->tensors);
  file->dtypes = (const char **)calloc(entries, sizeof *file->dtypes);
  file->offsets = (const int64_t **)calloc(entries, sizeof *file->offsets);
  file->notes = (const char **)calloc(2 * entries, sizeof *file->notes);
  file->sizes = calloc(numbers, sizeof *file->sizes);
  return file->names && file->tensors && file->dtypes && file->offsets && file->notes &&
         file->sizes;
}

static ingot_status scan(const char *bytes, size_t size, bool any_dtype, IngotTensorFile *file,
                         ingot_error *error) {
  uint64_t length = 0;
  if (size <= sizeof length || bytes[sizeof length] != '{')
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "it is not a safetensors file");
  memcpy(&length, bytes, sizeof length);
  const char *header = bytes + sizeof length;
  if (length > MAX_HEADER_BYTES)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                      "it is not a safetensors file, whose header has at most %d bytes",
                      MAX_HEADER_BYTES);
  if (length > size - sizeof length)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "the file is truncated inside its header");
  if (!make_room(file, header, length))
    return ingot_out_of_host_memory(error);
  const int64_t data_bytes = (int64_t)(size - sizeof length - length);
  Reader reader = {{file->text, false}, file, file->sizes, header + length, data_bytes, any_dtype};
  INGOT_TRY(read_header(&reader, length, error));
  return check_layout(file, data_bytes, error);
}

ingot_status ingot_scan_safetensors(const char *bytes, size_t size, IngotTensorFile *file,
                                    ingot_error *error) {
  return scan(bytes, size, true, file, error);
}

/// A file that does not name a version of ingot's conventions follows the first.
static ingot_status check_version(const IngotTensorFile *file, ingot_error *error) {
  for (size_t i = 0; i < 2 * file->num_notes; i += 2)
    if (strcmp(file->notes[i], "ingot.format") == 0 && strcmp(file->notes[i + 1], "1") != 0)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                        "it has format %s, which is newer than this library", file->notes[i + 1]);
  return INGOT_OK;
}

ingot_status ingot_parse_safetensors(const char *bytes, size_t size, const char *path,
                                     IngotTensorFile *file, ingot_error *error) {
  ingot_error cause;
  ingot_status status = scan(bytes, size, false, file, &cause);
  // A newer format may well hold what this library takes for a fault.
  if (check_version(file, &cause) != INGOT_OK)
    status = INGOT_INVALID_ARGUMENT;
  return status == INGOT_OK ? INGOT_OK : ingot_fail(error, status, "%s: %s", path, cause.message);
}

ingot_status ingot_map_safetensors(int descriptor, const char *path, IngotTensorFile *file,
                                   ingot_error *error) {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s is not a safetensors file", path);
  char *mapping = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping == MAP_FAILED)
    return ingot_fail_on_file(error, "map", path);
  file->mapping = mapping;
  file->mapped_bytes = status.st_size;
  return ingot_parse_safetensors(mapping, status.st_size, path, file, error);
}

void ingot_close_safetensors(IngotTensorFile *file) {
  if (file->mapping)
    munmap(file->mapping, file->mapped_bytes);
  free((void *)file->names);
  free(file->tensors);
  free((void *)file->dtypes);
  free((void *)file->offsets);
  free((void *)file->notes);
  free(file->text);
  free(file->sizes);
  *file = (IngotTensorFile){0};
}
