// NVTX has no library to link. A profiler names one of its own in the environment, which is handed
// tables of slots and fills them with its functions. Numbers and layouts are those of NVTX 3.

#define _GNU_SOURCE
#include "core/ranges.h"

#include "core/shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE_CALLBACKS = 1, TABLE_VERSION = 3, MODULE_CORE = 1, RANGE_PUSH = 9, RANGE_POP = 11 };
/// More than NVTX defines, since a profiler fills in every function that it has.
enum { MODULES = 8, SLOTS = 32 };

typedef void (*Function)(void);
static Function functions[MODULES][SLOTS];
static Function *slots[MODULES][SLOTS + 1];
static bool attached;

static int get_slots(unsigned module, Function ***table, unsigned *size) {
  if (module == 0 || module >= MODULES)
    return 0;
  for (int slot = 1; slot < SLOTS; ++slot)
    slots[module][slot] = &functions[module][slot];
  if (table)
    *table = slots[module];
  if (size)
    *size = SLOTS;
  return 1;
}

static void ignore_version(uint32_t version) { (void)version; }

static const void *get_table(uint32_t id) {
  static const struct {
    size_t struct_size;
    int (*get_slots)(unsigned, Function ***, unsigned *);
  } callbacks = {sizeof callbacks, get_slots};
  static const struct {
    size_t struct_size;
    uint32_t version, reserved;
    void (*set_version)(uint32_t);
  } version = {sizeof version, 3, 0, ignore_version};
  if (id == TABLE_CALLBACKS)
    return &callbacks;
  return id == TABLE_VERSION ? &version : NULL;
}

static void attach(void) {
  const char *path = secure_getenv("NVTX_INJECTION64_PATH");
  const char *wanted = getenv("INGOT_NVTX");
  if (!path || !*path || (wanted && strcmp(wanted, "0") == 0))
    return;
  void *profiler = dlopen(path, RTLD_LAZY);
  int (*initialize)(const void *(*)(uint32_t)) =
      profiler ? dlsym(profiler, "InitializeInjectionNvtx2") : NULL;
  attached = initialize && initialize(get_table) && functions[MODULE_CORE][RANGE_PUSH] &&
             functions[MODULE_CORE][RANGE_POP];
}

bool ingot_ranges_wanted(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  return attached;
}

static void push(const char *text, size_t length) {
  char name[256];
  (void)snprintf(name, sizeof name, "%.*s", (int)length, text);
  ((int (*)(const char *))functions[MODULE_CORE][RANGE_PUSH])(name);
}

static void pop(void) { ((int (*)(void))functions[MODULE_CORE][RANGE_POP])(); }

/// Whether the first `length` characters of `path` name a module that `other` does not lie in.
static bool is_apart(const char *path, size_t length, const char *other) {
  if (path[length] != '.' && path[length] != '\0')
    return false;
  return !other || strncmp(path, other, length) != 0 ||
         (other[length] != '.' && other[length] != '\0');
}

void ingot_ranges_move(const char *from, const char *to) {
  for (size_t length = from ? strlen(from) : 0; length > 0; --length)
    if (is_apart(from, length, to))
      pop();
  if (from && !to)
    pop();
  if (to && !from)
    push(ingot_library.info->name, strlen(ingot_library.info->name));
  for (size_t length = 1; to && to[length - 1] != '\0'; ++length)
    if (is_apart(to, length, from))
      push(to, length);
}
