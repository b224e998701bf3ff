// A folder of values by key, which any number of processes share.
//
// A value appears by rename and carries a checksum, so a reader sees a whole one or none. The cache
// only saves time: every failure is a miss, and a damaged value is replaced by the next store.

#ifndef INGOT_RUNTIME_LAZY_CACHE_H
#define INGOT_RUNTIME_LAZY_CACHE_H

#include <stddef.h>

typedef unsigned __int128 IngotDigest;

/// Continues a digest, which begins as 0. It guards against accidents, not against forgery.
IngotDigest ingot_digest(IngotDigest digest, const void *bytes, size_t size);
IngotDigest ingot_digest_text(IngotDigest digest, const char *text);

/// The value, to be freed, or NULL. A zero byte follows it.
char *ingot_cache_load(IngotDigest key);
void ingot_cache_store(IngotDigest key, const void *value, size_t size);

#endif // INGOT_RUNTIME_LAZY_CACHE_H
