#include "core/safetensors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/// The format's own limit.
enum { MAX_HEADER_BYTES = 100000000 };

/// Reads a copy of the header, which ends in a zero. Strings are decoded in place.
typedef struct {
  char *next;
  int64_t *sizes; ///< Room for the numbers that are still to come.
  bool failed;
} Parser;

static bool take(Parser *parser, char expected) {
  parser->next += strspn(parser->next, " \t\r\n");
  if (parser->failed || *parser->next != expected)
    return false;
  ++parser->next;
  return true;
}

static void expect(Parser *parser, char expected) { parser->failed |= !take(parser, expected); }

/// Whether another item of an object or array follows.
static bool has_item(Parser *parser, size_t index, char closing) {
  if (take(parser, closing))
    return false;
  if (index > 0)
    expect(parser, ',');
  return !parser->failed;
}

static uint32_t read_code_unit(Parser *parser) {
  char digits[5] = {0};
  if (strspn(parser->next, "0123456789abcdefABCDEF") < 4) {
    parser->failed = true;
    return 0;
  }
  memcpy(digits, parser->next, 4);
  parser->next += 4;
  return strtoul(digits, NULL, 16);
}

/// Writes what follows a backslash as UTF-8, and returns the end of that.
static char *decode_escape(Parser *parser, char *to) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = *parser->next ? strchr(letters, *parser->next) : NULL;
  if (!letter && *parser->next != 'u') {
    parser->failed = true;
    return to;
  }
  ++parser->next;
  uint32_t code = letter ? (uint32_t)meanings[letter - letters] : read_code_unit(parser);
  if (code >> 10 == 0x36 && strncmp(parser->next, "\\u", 2) == 0) {
    parser->next += 2;
    code = 0x10000 + ((code & 0x3ff) << 10 | (read_code_unit(parser) & 0x3ff));
  }
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *to++ = (char)(leads[more] | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i)
    *to++ = (char)(0x80 | (code >> 6 * i & 0x3f));
  return to;
}

static const char *read_string(Parser *parser) {
  expect(parser, '"');
  char *const begin = parser->next;
  char *end = begin;
  while (!parser->failed && *parser->next && *parser->next != '"') {
    const char c = *parser->next++;
    if (c == '\\')
      end = decode_escape(parser, end);
    else
      *end++ = c;
  }
  expect(parser, '"');
  if (parser->failed)
    return "";
  *end = '\0';
  return begin;
}

static const char *read_key(Parser *parser) {
  const char *key = read_string(parser);
  expect(parser, ':');
  return key;
}

static int64_t *read_sizes(Parser *parser, int32_t *count) {
  int64_t *const sizes = parser->sizes;
  expect(parser, '[');
  for (*count = 0; has_item(parser, *count, ']'); ++*count) {
    const char *begin = parser->next;
    errno = 0;
    const int64_t size = strtoll(begin, &parser->next, 10);
    parser->failed |= parser->next == begin || size < 0 || errno != 0;
    *parser->sizes++ = size;
  }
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

/// Returns what is wrong with the tensor, if anything is but the syntax.
static const char *read_tensor(Parser *parser, DLTensor *tensor, int64_t data_bytes) {
  const int64_t *offsets = NULL;
  int32_t num_offsets = 0;
  expect(parser, '{');
  for (size_t i = 0; has_item(parser, i, '}'); ++i) {
    const char *key = read_key(parser);
    if (strcmp(key, "dtype") == 0)
      tensor->dtype = dtype_of(read_string(parser));
    else if (strcmp(key, "shape") == 0)
      tensor->shape = read_sizes(parser, &tensor->ndim);
    else if (strcmp(key, "data_offsets") == 0)
      offsets = read_sizes(parser, &num_offsets);
    else
      parser->failed = true;
  }
  if (parser->failed)
    return NULL;
  if (!tensor->shape || num_offsets != 2)
    return "lacks a shape or data_offsets";
  if (tensor->dtype.lanes == 0)
    return "has a dtype that ingot does not read";
  int64_t bytes = tensor->dtype.bits / 8;
  bool overflowed = false;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis)
    overflowed |= __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes);
  if (overflowed || bytes != offsets[1] - offsets[0])
    return "has data_offsets that do not fit its shape and dtype";
  tensor->byte_offset = offsets[0];
  return offsets[1] > data_bytes ? "lies past the end, so the file is truncated" : NULL;
}

/// Returns the version of ingot's conventions. A file that does not say follows the first.
static const char *read_metadata(Parser *parser) {
  const char *version = "1";
  expect(parser, '{');
  for (size_t i = 0; has_item(parser, i, '}'); ++i) {
    const char *key = read_key(parser);
    const char *value = read_string(parser);
    if (strcmp(key, "ingot.format") == 0)
      version = value;
  }
  return version;
}

static ingot_status read_header(IngotTensorFile *file, const char *data, int64_t data_bytes,
                                const char *path, ingot_error *error) {
  Parser parser = {file->text, file->sizes, false};
  expect(&parser, '{');
  for (size_t i = 0; has_item(&parser, i, '}'); ++i) {
    const char *name = read_key(&parser);
    if (strcmp(name, "__metadata__") == 0) {
      const char *version = read_metadata(&parser);
      if (!parser.failed && strcmp(version, "1") != 0)
        return ingot_fail(error, INGOT_INVALID_ARGUMENT,
                          "%s has format %s, which is newer than this library (ingot %s)", path,
                          version, ingot_library.compiler_version);
      continue;
    }
    DLTensor *tensor = &file->tensors[file->count];
    *tensor = (DLTensor){.data = (char *)data, .device = {kDLCPU, 0}};
    file->names[file->count++] = name;
    const char *problem = read_tensor(&parser, tensor, data_bytes);
    if (problem)
      return ingot_fail(error, INGOT_INVALID_ARGUMENT, "'%s' in %s %s", name, path, problem);
  }
  if (parser.failed)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s has a damaged header, near byte %td", path,
                      parser.next - file->text);
  return INGOT_OK;
}

static size_t count_of(const char *text, const char *characters) {
  size_t count = 0;
  for (; (text = strpbrk(text, characters)); ++text)
    ++count;
  return count;
}

ingot_status ingot_parse_safetensors(const char *bytes, size_t size, const char *path,
                                     IngotTensorFile *file, ingot_error *error) {
  uint64_t header_bytes = 0;
  if (size > sizeof header_bytes)
    memcpy(&header_bytes, bytes, sizeof header_bytes);
  if (header_bytes == 0 || header_bytes > MAX_HEADER_BYTES || bytes[sizeof header_bytes] != '{')
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s is not a safetensors file", path);
  const size_t data_start = sizeof header_bytes + header_bytes;
  if (data_start > size)
    return ingot_fail(error, INGOT_INVALID_ARGUMENT, "%s is truncated inside its header", path);
  file->text = strndup(bytes + sizeof header_bytes, header_bytes);
  if (!file->text)
    return ingot_out_of_host_memory(error);
  // Each tensor has a brace before it, and each number a bracket or a comma.
  const size_t most_tensors = count_of(file->text, "{") + 1;
  file->names = (const char **)calloc(most_tensors, sizeof *file->names);
  file->tensors = calloc(most_tensors, sizeof *file->tensors);
  file->sizes = calloc(count_of(file->text, "[,") + 1, sizeof *file->sizes);
  if (!file->names || !file->tensors || !file->sizes)
    return ingot_out_of_host_memory(error);
  return read_header(file, bytes + data_start, (int64_t)(size - data_start), path, error);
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
  free(file->text);
  free(file->sizes);
  *file = (IngotTensorFile){0};
}
