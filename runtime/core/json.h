// Reads JSON piece by piece, for a caller that knows what must come next.

#ifndef INGOT_RUNTIME_CORE_JSON_H
#define INGOT_RUNTIME_CORE_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/// A place in text that ends in a zero. Once reading has failed, the functions do nothing.
typedef struct {
  char *next;
  bool failed;
} IngotJson;

/// Skips white space, and then `word` if that is there.
bool ingot_json_take(IngotJson *json, const char *word);
void ingot_json_expect(IngotJson *json, const char *word);

/// Whether an object or array, of which `index` items have been read, has another.
bool ingot_json_has_item(IngotJson *json, size_t index, const char *closing);

/// Decodes the string in place. U+0000 becomes the bytes C0 80, so that it ends nothing early.
const char *ingot_json_string(IngotJson *json);
const char *ingot_json_key(IngotJson *json);

/// A whole number that is not negative.
int64_t ingot_json_size(IngotJson *json);

/// Skips a value that nests at most `depth` deep.
void ingot_json_skip(IngotJson *json, int depth);

#endif // INGOT_RUNTIME_CORE_JSON_H
