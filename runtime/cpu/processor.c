#define _GNU_SOURCE
#include "processor.h"
#include "cpu.h"

#include <cpuid.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { EAX, EBX, ECX, EDX };

static bool has_bit(unsigned leaf, int reg, int bit) {
  unsigned regs[4];
  return __get_cpuid_count(leaf, 0, &regs[EAX], &regs[EBX], &regs[ECX], &regs[EDX]) &&
         (regs[reg] >> bit & 1);
}

/// Whether the kernel saves all the register files in `mask` when it switches threads.
static bool kernel_saves(unsigned mask) {
  if (!has_bit(1, ECX, 27))
    return false;
  unsigned low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & mask) == mask;
}

const char *ingot_cpu_missing_feature(void) {
  static const struct {
    const char *name;
    unsigned leaf;
    int reg, bit;
  } features[] = {
      {"SSSE3", 1, ECX, 9},   {"SSE4.1", 1, ECX, 19}, {"SSE4.2", 1, ECX, 20},
      {"POPCNT", 1, ECX, 23}, {"AVX", 1, ECX, 28},    {"AVX2", 7, EBX, 5},
      {"FMA", 1, ECX, 12},    {"F16C", 1, ECX, 29},   {"MOVBE", 1, ECX, 22},
      {"BMI1", 7, EBX, 3},    {"BMI2", 7, EBX, 8},    {"LZCNT", 0x80000001, ECX, 5},
  };
  for (size_t i = 0; i < sizeof features / sizeof *features; ++i)
    if (!has_bit(features[i].leaf, features[i].reg, features[i].bit))
      return features[i].name;
  return kernel_saves(0x06) ? NULL : "AVX support in the operating system";
}

bool ingot_cpu_has_avx512(void) { return has_bit(7, EBX, 16) && kernel_saves(0xe6); }

/// The container's CPU quota in whole processors, or 0 if it has none. Threads beyond the quota
/// would spend it on spinning and get the whole process throttled.
static int cgroup_processors(void) {
  FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
  if (!file)
    return 0;
  char line[64];
  char *end = fgets(line, sizeof line, file);
  fclose(file);
  if (!end)
    return 0;
  long quota = strtol(line, &end, 10);
  long period = strtol(end, NULL, 10);
  return quota > 0 && period > 0 ? (int)((quota + period - 1) / period) : 0;
}

int ingot_cpu_default_threads(void) {
  const char *setting = getenv("INGOT_NUM_THREADS");
  long asked = setting ? strtol(setting, NULL, 10) : 0;
  if (asked > 0)
    return asked < INGOT_CPU_MAX_THREADS ? (int)asked : INGOT_CPU_MAX_THREADS;

  cpu_set_t mask;
  int count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                            : (int)sysconf(_SC_NPROCESSORS_ONLN);
  int quota = cgroup_processors();
  if (quota > 0 && quota < count)
    count = quota;
  return count > 0 ? count : 1;
}
