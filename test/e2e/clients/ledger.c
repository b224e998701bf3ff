#define _GNU_SOURCE
#include "ledger.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { MAX_BLOCKS = 1024, MAX_DESCRIPTORS = 128 };

typedef struct {
  uintptr_t begin, end;
} Range;

typedef struct {
  const void *address;
  size_t bytes;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block blocks[MAX_BLOCKS];
static _Atomic long num_blocks, first_refused, end_refused;
static Range library_code;
/// Empty in other threads, where libc allocates only for a sanitizer.
static _Thread_local Range libc_code;
_Atomic long num_requests, num_refusals;

/// Widens a range of one address to the segment that holds it.
static int widen(struct dl_phdr_info *object, size_t size, void *argument) {
  Range *range = argument;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    const uintptr_t begin = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && range->begin - begin < segment->p_memsz) {
      *range = (Range){begin, begin + segment->p_memsz};
      return 1;
    }
  }
  return 0;
}

static Range code_around(uintptr_t function) {
  Range range = {function, function};
  EXPECT(dl_iterate_phdr(widen, &range));
  return range;
}

void follow(Library library) {
  library_code = code_around((uintptr_t)library.api->model_load);
  if (device.device_type == kDLCPU)
    libc_code = code_around((uintptr_t)dlsym(RTLD_NEXT, "gnu_get_libc_version"));
}

static bool holds(Range range, const void *address) {
  return (uintptr_t)address >= range.begin && (uintptr_t)address < range.end;
}

#define FOLLOWED                                                                                   \
  (holds(library_code, __builtin_return_address(0)) ||                                             \
   holds(libc_code, __builtin_return_address(0)))

void refuse_requests(long begin, long end) {
  first_refused = begin;
  end_refused = end;
}

static bool refuses(bool followed) {
  if (!followed)
    return false;
  const long request = num_requests++;
  if (request < first_refused || request >= end_refused)
    return false;
  ++num_refusals;
  errno = ENOMEM;
  return true;
}

static void *enter(bool followed, void *address, size_t bytes) {
  if (followed && address && address != MAP_FAILED) {
    pthread_mutex_lock(&lock);
    EXPECT(num_blocks < MAX_BLOCKS);
    blocks[num_blocks++] = (Block){address, bytes};
    pthread_mutex_unlock(&lock);
  }
  return address;
}

/// Forgets the block that began there last, and returns whether there was one.
static bool strike(const void *address) {
  if (num_blocks == 0)
    return false;
  pthread_mutex_lock(&lock);
  long index = num_blocks - 1;
  while (index >= 0 && blocks[index].address != address)
    --index;
  if (index >= 0)
    blocks[index] = blocks[--num_blocks];
  pthread_mutex_unlock(&lock);
  return index >= 0;
}

/// The function that this file hides, which is a sanitizer's if there is one.
#define NEXT(name)                                                                                 \
  ({                                                                                               \
    static __typeof__(&(name)) _Atomic next;                                                       \
    if (!next)                                                                                     \
      next = dlsym(RTLD_NEXT, #name);                                                              \
    next;                                                                                          \
  })

static void (*next_free(void))(void *) { return NEXT(free); }

void *malloc(size_t bytes) {
  // Later, dlsym may begin by freeing an error's message.
  next_free();
  return refuses(FOLLOWED) ? NULL : enter(FOLLOWED, NEXT(malloc)(bytes), bytes);
}

void *calloc(size_t count, size_t size) {
  return refuses(FOLLOWED) ? NULL : enter(FOLLOWED, NEXT(calloc)(count, size), count * size);
}

void *realloc(void *old, size_t bytes) {
  if (refuses(FOLLOWED))
    return NULL;
  strike(old);
  return enter(FOLLOWED, NEXT(realloc)(old, bytes), bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes) {
  return refuses(FOLLOWED) ? NULL : enter(FOLLOWED, NEXT(aligned_alloc)(alignment, bytes), bytes);
}

int posix_memalign(void **result, size_t alignment, size_t bytes) {
  const int code = refuses(FOLLOWED) ? ENOMEM : NEXT(posix_memalign)(result, alignment, bytes);
  if (code == 0)
    enter(FOLLOWED, *result, bytes);
  return code;
}

void free(void *address) {
  if (!address)
    return;
  strike(address);
  next_free()(address);
}

void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  if (refuses(FOLLOWED))
    return MAP_FAILED;
  return enter(FOLLOWED, NEXT(mmap)(at, bytes, access, flags, file, offset), bytes);
}

int munmap(void *address, size_t bytes) {
  strike(address);
  return NEXT(munmap)(address, bytes);
}

/// A thread counts as an empty block until it is joined.
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument) {
  const int code =
      refuses(FOLLOWED) ? EAGAIN : NEXT(pthread_create)(thread, attributes, start, argument);
  if (code == 0)
    enter(FOLLOWED, (void *)*thread, 0);
  return code;
}

int pthread_join(pthread_t thread, void **result) {
  strike((void *)thread);
  return NEXT(pthread_join)(thread, result);
}

static void *allocate(void *user, DLDevice where, size_t bytes, size_t alignment) {
  void *data = NULL;
  EXPECT(where.device_type == device.device_type && alignment <= 256);
  if (refuses(true) || ingot_device_allocate(lender, bytes, &data, NULL) != INGOT_OK)
    return NULL;
  return enter(true, data, bytes);
}

static void release(void *user, DLDevice where, void *data) {
  EXPECT(strike(data));
  ingot_device_free(lender, data);
}

const ingot_allocator counted_allocator = {sizeof counted_allocator, NULL, allocate, release};

Holdings holdings(void) {
  Holdings now = {0};
  pthread_mutex_lock(&lock);
  for (; now.blocks < num_blocks; ++now.blocks)
    now.bytes += (long)blocks[now.blocks].bytes;
  pthread_mutex_unlock(&lock);
  struct stat file;
  for (int descriptor = 0; descriptor < MAX_DESCRIPTORS; ++descriptor)
    now.files += fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode);
  return now;
}

void expect_holdings(Holdings expected) {
  const Holdings now = holdings();
  const bool same = memcmp(&now, &expected, sizeof now) == 0;
  if (!same)
    fprintf(stderr, "%+ld blocks, %+ld bytes, %+ld files\n", now.blocks - expected.blocks,
            now.bytes - expected.bytes, now.files - expected.files);
  EXPECT(same);
}
