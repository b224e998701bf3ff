// Preloaded into ingot by test_outputs.py, so that something happens just before one exact step.
//
//   FAULT=kill|full|stop   SIGKILL, a disk that is full from then on, or SIGSTOP
//   FAULT_AT=N             The number of the step, from 1
//   FAULT_ON=FUNCTION      Counts only calls of this function
//   FAULT_NO_TMPFILE=1     A file system on which every file has a name, as NFS is

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool full;

__attribute__((constructor)) static void spare_children(void) { unsetenv("LD_PRELOAD"); }

/// Returns whether the disk is full.
static bool step(const char *function) {
  static long steps;
  const char *fault = getenv("FAULT"), *only = getenv("FAULT_ON"), *at = getenv("FAULT_AT");
  if (fault && at && (!only || strcmp(only, function) == 0) && ++steps == strtol(at, NULL, 10)) {
    dprintf(STDERR_FILENO, "fault before %s\n", function);
    full = strcmp(fault, "full") == 0;
    // The C compiler inherits the limit.
    if (full)
      setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    else
      kill(getpid(), strcmp(fault, "kill") == 0 ? SIGKILL : SIGSTOP);
  }
  if (full)
    errno = ENOSPC;
  return full;
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
  // Of the many writes to one file, the first two stand for all.
  static int latest = -1, repeats;
  repeats = file == latest ? repeats + 1 : 0;
  latest = file;
  if ((repeats < 2 || full) && step("pwrite"))
    return -1;
  return REAL(pwrite)(file, bytes, count, offset);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
  return step("linkat") ? -1 : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to) {
  // Replacing a file takes no room.
  return step("rename") && access(to, F_OK) != 0 ? (errno = ENOSPC, -1) : REAL(rename)(from, to);
}

int flock(int file, int operation) {
  step("flock");
  return REAL(flock)(file, operation);
}

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const arguments[],
                char *const environment[]) {
  if (strcmp(path, "/bin/sh") != 0)
    step("posix_spawn");
  return REAL(posix_spawn)(child, path, actions, attributes, arguments, environment);
}

int open(const char *path, int flags, ...) {
  const bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = nameless || flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (!nameless || !getenv("FAULT_NO_TMPFILE"))
    return REAL(open)(path, flags, mode);
  errno = EOPNOTSUPP;
  return -1;
}
