#define _GNU_SOURCE // For mkostemp and secure_getenv

#include "lazy/cache.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_VALUE_BYTES = 64 << 20 };

/// FNV-1a. Its starting value is folded in, so that callers can start from 0.
IngotDigest ingot_digest(IngotDigest digest, const void *bytes, size_t size) {
  const IngotDigest start = (IngotDigest)0x6c62272e07bb0142 << 64 | 0x62b821756295c58d;
  const IngotDigest prime = (IngotDigest)1 << 88 | 0x13b;
  digest ^= start;
  for (size_t i = 0; i < size; ++i)
    digest = (digest ^ ((const unsigned char *)bytes)[i]) * prime;
  return digest;
}

IngotDigest ingot_digest_text(IngotDigest digest, const char *text) {
  return ingot_digest(digest, text, strlen(text) + 1);
}

static bool path_of(IngotDigest key, const char *suffix, char path[PATH_MAX]) {
  static const struct {
    const char *variable, *folder;
  } places[] = {{"INGOT_CACHE", ""}, {"XDG_CACHE_HOME", "/ingot"}, {"HOME", "/.cache/ingot"}};
  for (size_t i = 0; i < sizeof places / sizeof *places; ++i) {
    const char *root = secure_getenv(places[i].variable);
    if (!root || !*root)
      continue;
    return strcmp(root, "0") != 0 &&
           snprintf(path, PATH_MAX, "%s%s/lazy/%016llx%016llx%s", root, places[i].folder,
                    (unsigned long long)(key >> 64), (unsigned long long)key, suffix) < PATH_MAX;
  }
  return false;
}

/// A file is its value, and then the digest of the key and the value.
static char *read_value(FILE *file, IngotDigest key) {
  struct stat status;
  IngotDigest checksum = 0;
  if (fstat(fileno(file), &status) != 0 || status.st_size < (off_t)sizeof checksum ||
      status.st_size > MAX_VALUE_BYTES)
    return NULL;
  const size_t size = status.st_size - sizeof checksum;
  char *value = calloc(size + 1, 1);
  if (value && fread(value, 1, size, file) == size && fread(&checksum, sizeof checksum, 1, file) &&
      checksum == ingot_digest(key, value, size))
    return value;
  free(value);
  return NULL;
}

char *ingot_cache_load(IngotDigest key) {
  char path[PATH_MAX];
  FILE *file = path_of(key, "", path) ? fopen(path, "rbe") : NULL;
  if (!file)
    return NULL;
  char *value = read_value(file, key);
  (void)fclose(file);
  return value;
}

static void make_folders(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    (void)mkdir(path, 0700);
    *slash = '/';
  }
}

void ingot_cache_store(IngotDigest key, const void *value, size_t size) {
  char path[PATH_MAX];
  char temporary[PATH_MAX];
  if (!path_of(key, "", path) || !path_of(key, ".XXXXXX", temporary))
    return;
  make_folders(path);
  const int file = mkostemp(temporary, O_CLOEXEC);
  if (file < 0)
    return;
  const IngotDigest checksum = ingot_digest(key, value, size);
  const bool written = write(file, value, size) == (ssize_t)size &&
                       write(file, &checksum, sizeof checksum) == sizeof checksum;
  if (close(file) != 0 || !written || rename(temporary, path) != 0)
    (void)unlink(temporary);
}
