// A fork-join pool for jobs that last microseconds.
//
// A job's chunks are dealt to the threads in equal runs, so consecutive kernels find their data in
// the same core's cache. A thread that finishes its run takes from the others'. The caller waits
// for chunks, not for threads, so a worker that is asleep or descheduled delays nobody.

#define _GNU_SOURCE
#include "pool.h"
#include "processor.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  /// Longer than the serial stretches inside a model, and short beside a scheduler's time slice.
  SPIN_NANOSECONDS = 200 * 1000,
  CHUNKS_PER_THREAD = 4,
  /// In place of a count of chunks, tells a worker to exit.
  STOP = -1,
};

/// A number that one thread can wait on, alone in its cache line.
typedef struct {
  _Alignas(64) atomic_int value;
  atomic_bool sleeping;
} Counter;

typedef struct {
  /// How many chunks at the end of this thread's run nobody has taken yet.
  Counter unclaimed;
  int64_t run_end;
  pthread_t thread;
  void *scratch;
} Slot;

static struct {
  /// Held for the length of a job, and to start or stop workers.
  pthread_mutex_t lock;
  int users;
  /// Workers own slots 1 to `workers`. Slot 0 is the caller's.
  int workers;

  // The job. A worker may read it only between claiming a chunk and reporting to `unfinished`.
  _Alignas(64) IngotCpuChunk chunk;
  const void *job;
  int threads;
  unsigned float_mode;

  Counter unfinished;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

static Slot slots[INGOT_CPU_MAX_THREADS];

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/// Returns the counter's value once it is no longer `old`.
static int await_change(Counter *counter, int old) {
  int value;
  for (int64_t deadline = 0;;) {
    for (int i = 0; i < 64; ++i) {
      if ((value = atomic_load_explicit(&counter->value, memory_order_acquire)) != old)
        return value;
      _mm_pause();
    }
    if (deadline == 0)
      deadline = nanoseconds() + SPIN_NANOSECONDS;
    else if (nanoseconds() > deadline)
      break;
  }
  atomic_store(&counter->sleeping, true);
  if (atomic_load(&counter->value) == old)
    syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
  atomic_store(&counter->sleeping, false);
  return atomic_load(&counter->value);
}

static void wake(Counter *counter) {
  if (atomic_load(&counter->sleeping))
    syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static bool claim(Slot *slot, int64_t *index) {
  int left = atomic_load_explicit(&slot->unclaimed.value, memory_order_relaxed);
  while (left > 0) {
    if (atomic_compare_exchange_weak(&slot->unclaimed.value, &left, left - 1)) {
      *index = slot->run_end - left;
      return true;
    }
  }
  return false;
}

/// Runs chunks until none is unclaimed, starting with slot `self`, and counts them.
static int drain(int self, void *scratch) {
  int done = 0;
  for (int i = 0; i < pool.threads; ++i) {
    Slot *slot = &slots[(self + i) % pool.threads];
    for (int64_t index; claim(slot, &index); ++done)
      pool.chunk(pool.job, index, scratch);
  }
  return done;
}

static void *work(void *argument) {
  Slot *slot = argument;
  while (await_change(&slot->unclaimed, 0) != STOP) {
    int64_t index;
    if (!claim(slot, &index))
      continue;
    // A caller that flushes denormals must get the same bits from every thread.
    _mm_setcsr(pool.float_mode);
    pool.chunk(pool.job, index, slot->scratch);
    int done = 1 + drain((int)(slot - slots), slot->scratch);
    atomic_fetch_sub(&pool.unfinished.value, done);
    wake(&pool.unfinished);
  }
  return NULL;
}

static void *map_scratch(void) {
  void *memory = mmap(NULL, INGOT_CPU_SCRATCH_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

static void unmap_scratch(void *scratch) { munmap(scratch, INGOT_CPU_SCRATCH_BYTES); }

static bool start_worker(Slot *slot) {
  atomic_store(&slot->unclaimed.value, 0);
  slot->scratch = map_scratch();
  if (!slot->scratch)
    return false;
  if (pthread_create(&slot->thread, NULL, work, slot) != 0) {
    unmap_scratch(slot->scratch);
    return false;
  }
  pthread_setname_np(slot->thread, "ingot");
  return true;
}

/// Starts workers until `cpu` has its threads, or settles for fewer if the system refuses.
static void start_workers(IngotCpu *cpu) {
  // Workers inherit this mask, which keeps the application's signal handlers off them.
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  while (pool.workers + 1 < cpu->threads && start_worker(&slots[pool.workers + 1]))
    ++pool.workers;
  cpu->threads = (int)ingot_min(cpu->threads, pool.workers + 1);
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static void stop_workers(void) {
  while (pool.workers > 0) {
    // Uncounted first, so that a child forked meanwhile does not unmap its scratch again.
    Slot *slot = &slots[pool.workers--];
    atomic_store(&slot->unclaimed.value, STOP);
    wake(&slot->unclaimed);
    pthread_join(slot->thread, NULL);
    unmap_scratch(slot->scratch);
  }
}

/// A forked child has none of the workers. Its next job starts new ones.
static void forget_workers(void) {
  pthread_mutex_init(&pool.lock, NULL);
  while (pool.workers > 0)
    unmap_scratch(slots[pool.workers--].scratch);
}

__attribute__((constructor)) static void on_load(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}

/// Workers must not outlive their code, even if the application leaked a context. The lock is
/// taken only when the process exits in the middle of a job, and then the code stays mapped.
__attribute__((destructor)) static void on_unload(void) {
  if (pthread_mutex_trylock(&pool.lock) != 0)
    return;
  stop_workers();
  pthread_mutex_unlock(&pool.lock);
}

IngotCpu *ingot_cpu_create(int threads) {
  IngotCpu *cpu = malloc(sizeof *cpu);
  if (!cpu)
    return NULL;
  cpu->scratch = map_scratch();
  if (!cpu->scratch) {
    free(cpu);
    return NULL;
  }
  cpu->avx512 = ingot_cpu_has_avx512();
  cpu->threads =
      (int)ingot_min(threads > 0 ? threads : ingot_cpu_default_threads(), INGOT_CPU_MAX_THREADS);
  pthread_mutex_lock(&pool.lock);
  ++pool.users;
  start_workers(cpu);
  pthread_mutex_unlock(&pool.lock);
  return cpu;
}

void ingot_cpu_destroy(IngotCpu *cpu) {
  if (!cpu)
    return;
  pthread_mutex_lock(&pool.lock);
  if (--pool.users == 0)
    stop_workers();
  pthread_mutex_unlock(&pool.lock);
  unmap_scratch(cpu->scratch);
  free(cpu);
}

int ingot_cpu_threads(const IngotCpu *cpu) { return cpu->threads; }

void ingot_cpu_parallel(IngotCpu *cpu, int threads, int32_t count, IngotCpuChunk chunk,
                        const void *job) {
  if (threads < 2 || count < 2 || pthread_mutex_trylock(&pool.lock) != 0) {
    for (int64_t index = 0; index < count; ++index)
      chunk(job, index, cpu->scratch);
    return;
  }
  if (pool.workers + 1 < cpu->threads)
    start_workers(cpu);

  pool.chunk = chunk;
  pool.job = job;
  pool.threads = (int)ingot_min(ingot_min(threads, cpu->threads), count);
  pool.float_mode = _mm_getcsr();
  atomic_store_explicit(&pool.unfinished.value, count, memory_order_relaxed);
  for (int i = 0; i < pool.threads; ++i) {
    int64_t begin = ingot_split_point(count, pool.threads, i);
    slots[i].run_end = ingot_split_point(count, pool.threads, i + 1);
    atomic_store(&slots[i].unclaimed.value, (int)(slots[i].run_end - begin));
    wake(&slots[i].unclaimed);
  }

  int done = drain(0, cpu->scratch);
  for (int left = atomic_fetch_sub(&pool.unfinished.value, done) - done; left != 0;)
    left = await_change(&pool.unfinished, left);
  pthread_mutex_unlock(&pool.lock);
}

typedef struct {
  IngotCpuKernel kernel;
  void *const *buffers;
  const int64_t *sizes;
  int64_t tasks, chunks;
} Launch;

static void run_launch_chunk(const void *job, int64_t index, void *scratch) {
  (void)scratch;
  const Launch *launch = job;
  launch->kernel(launch->buffers, launch->sizes,
                 ingot_split_point(launch->tasks, launch->chunks, index),
                 ingot_split_point(launch->tasks, launch->chunks, index + 1));
}

void ingot_cpu_launch(IngotCpu *cpu, IngotCpuKernel kernel, void *const *buffers,
                      const int64_t *sizes, int64_t tasks, int64_t grain) {
  if (tasks <= 0)
    return;
  int64_t grains = tasks / ingot_max(grain, 1);
  int threads = (int)ingot_min(grains, cpu->threads);
  if (threads < 2) {
    kernel(buffers, sizes, 0, tasks);
    return;
  }
  int64_t chunks = threads * ingot_min(grains / threads, CHUNKS_PER_THREAD);
  Launch launch = {kernel, buffers, sizes, tasks, chunks};
  ingot_cpu_parallel(cpu, threads, (int32_t)chunks, run_launch_chunk, &launch);
}
