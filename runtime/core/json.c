#include "core/json.h"

#include <stdlib.h>
#include <string.h>

static void skip_space(IngotJson *json) {
  while (*json->next == ' ' || *json->next == '\t' || *json->next == '\r' || *json->next == '\n')
    ++json->next;
}

bool ingot_json_take(IngotJson *json, const char *word) {
  if (json->failed)
    return false;
  skip_space(json);
  char *end = json->next;
  for (; *word; ++word, ++end)
    if (*end != *word)
      return false;
  json->next = end;
  return true;
}

void ingot_json_expect(IngotJson *json, const char *word) {
  json->failed = !ingot_json_take(json, word);
}

bool ingot_json_has_item(IngotJson *json, size_t index, const char *closing) {
  if (ingot_json_take(json, closing))
    return false;
  if (index > 0)
    ingot_json_expect(json, ",");
  return !json->failed;
}

static bool is_surrogate(uint32_t code) { return code >= 0xd800 && code <= 0xdfff; }

/// How many bytes follow the first in the UTF-8 of `code`.
static int count_continuations(uint32_t code) {
  return (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
}

static uint32_t read_code_unit(IngotJson *json) {
  char digits[5] = {0};
  for (int i = 0; i < 4 && !json->failed; ++i) {
    json->failed = !*json->next || !strchr("0123456789abcdefABCDEF", *json->next);
    if (!json->failed)
      digits[i] = *json->next++;
  }
  return strtoul(digits, NULL, 16);
}

/// Reads what follows a backslash.
static uint32_t read_escape(IngotJson *json) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = *json->next ? strchr(letters, *json->next) : NULL;
  json->failed = !letter && *json->next != 'u';
  if (json->failed)
    return 0;
  ++json->next;
  const uint32_t code = letter ? (uint32_t)meanings[letter - letters] : read_code_unit(json);
  if (code >> 10 != 0x36 || strncmp(json->next, "\\u", 2) != 0)
    return code;
  json->next += 2;
  const uint32_t low = read_code_unit(json);
  json->failed |= low >> 10 != 0x37;
  return 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
}

/// Reads the rest of a character of several bytes.
static uint32_t read_utf8(IngotJson *json, uint8_t lead) {
  const int more = (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
  uint32_t code = lead & 0x3f >> more;
  for (int i = 0; i < more && !json->failed; ++i) {
    json->failed = (*json->next & 0xc0) != 0x80;
    if (!json->failed)
      code = code << 6 | (*json->next++ & 0x3f);
  }
  json->failed |= more == 0 || lead > 0xf4 || code > 0x10ffff || count_continuations(code) != more;
  return code;
}

static char *write_utf8(uint32_t code, char *to) {
  static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
  const int more = code == 0 ? 1 : count_continuations(code);
  *to++ = (char)(leads[more] | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i)
    *to++ = (char)(0x80 | (code >> 6 * i & 0x3f));
  return to;
}

const char *ingot_json_string(IngotJson *json) {
  ingot_json_expect(json, "\"");
  char *const begin = json->next;
  char *end = begin;
  while (!json->failed && (uint8_t)*json->next >= ' ') {
    const uint8_t c = *json->next++;
    if (c == '"') {
      *end = '\0';
      return begin;
    }
    const uint32_t code = c == '\\' ? read_escape(json) : c >= 0x80 ? read_utf8(json, c) : c;
    json->failed |= is_surrogate(code);
    if (!json->failed)
      end = write_utf8(code, end);
  }
  json->failed = true;
  return "";
}

const char *ingot_json_key(IngotJson *json) {
  const char *key = ingot_json_string(json);
  ingot_json_expect(json, ":");
  return key;
}

/// Skips one or more digits, and returns the first.
static const char *skip_digits(IngotJson *json) {
  const char *first = json->next;
  while (*json->next >= '0' && *json->next <= '9')
    ++json->next;
  json->failed |= json->next == first;
  return first;
}

static const char *skip_whole_part(IngotJson *json) {
  const char *first = skip_digits(json);
  json->failed |= *first == '0' && json->next > first + 1;
  return first;
}

int64_t ingot_json_size(IngotJson *json) {
  if (json->failed)
    return 0;
  skip_space(json);
  int64_t size = 0;
  for (const char *digit = skip_whole_part(json); digit != json->next; ++digit)
    json->failed |= __builtin_mul_overflow(size, 10, &size) ||
                    __builtin_add_overflow(size, *digit - '0', &size);
  return json->failed ? 0 : size;
}

static void skip_number(IngotJson *json) {
  json->next += *json->next == '-';
  skip_whole_part(json);
  if (*json->next == '.') {
    ++json->next;
    skip_digits(json);
  }
  if (*json->next == 'e' || *json->next == 'E') {
    json->next += 1 + (json->next[1] == '+' || json->next[1] == '-');
    skip_digits(json);
  }
}

void ingot_json_skip(IngotJson *json, int depth) {
  const bool is_object = ingot_json_take(json, "{");
  if (is_object || ingot_json_take(json, "[")) {
    json->failed = depth == 0;
    for (size_t i = 0; ingot_json_has_item(json, i, is_object ? "}" : "]"); ++i) {
      if (is_object)
        ingot_json_key(json);
      ingot_json_skip(json, depth - 1);
    }
  } else if (*json->next == '"') {
    ingot_json_string(json);
  } else if (!json->failed && !ingot_json_take(json, "null") && !ingot_json_take(json, "true") &&
             !ingot_json_take(json, "false")) {
    skip_number(json);
  }
}
