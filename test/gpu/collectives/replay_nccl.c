/* Stands in for NCCL on one rank. Collective NUMBER gives what $COLLECTIVES/RANK.NUMBER.replay
 * holds, and its operand goes to .sent when the communicator is destroyed. */

#include "cuda/driver.h"

#include <stdio.h>
#include <stdlib.h>

// NOLINTBEGIN: the names are those of NCCL and the driver.
#define DECLARE(name, version, parameters) CUresult name##version parameters;
INGOT_CUDA_FUNCTIONS(DECLARE)

typedef struct {
  char bytes[128];
} Id;

enum { MOST = 64, MOST_BYTES = 1 << 22, REFUSED = 4 };
static struct {
  void *result, *sent;
  size_t result_bytes, sent_bytes;
} calls[MOST];
static int own_rank, num_ranks, count, next;
static char host[MOST_BYTES];

static FILE *open_file(int number, const char *suffix, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%d.%d.%s", getenv("COLLECTIVES"), own_rank, number, suffix);
  return fopen(path, mode);
}

int ncclCommInitRank(void **comm, int size, Id id, int rank) {
  (void)id;
  own_rank = rank;
  num_ranks = size;
  *comm = calls;
  for (FILE *file; count < MOST && (file = open_file(count, "replay", "rb")); ++count) {
    const size_t bytes = calls[count].result_bytes = fread(host, 1, sizeof host, file);
    if (fclose(file) || cuMemAlloc_v2(&calls[count].result, bytes) ||
        cuMemAlloc_v2(&calls[count].sent, bytes) ||
        cuMemcpyHtoDAsync_v2(calls[count].result, host, bytes, NULL) || cuStreamSynchronize(NULL))
      return REFUSED;
  }
  return 0;
}

static int replay(const void *from, void *to, size_t sent, size_t received, CUstream stream) {
  if (next == count || calls[next].result_bytes != received)
    return REFUSED;
  calls[next].sent_bytes = sent;
  ++next;
  return cuMemcpyDtoDAsync_v2(calls[next - 1].sent, from, sent, stream) ||
         cuMemcpyDtoDAsync_v2(to, calls[next - 1].result, received, stream);
}

static size_t width_of(int type) { return (size_t[]){1, 1, 4, 4, 8, 8, 2, 4, 8, 2}[type]; }

int ncclAllReduce(const void *from, void *to, size_t n, int type, int op, void *comm,
                  CUstream stream) {
  return op || comm != calls ? REFUSED
                             : replay(from, to, n * width_of(type), n * width_of(type), stream);
}

int ncclAllGather(const void *from, void *to, size_t n, int type, void *comm, CUstream stream) {
  const size_t bytes = n * width_of(type);
  return comm != calls ? REFUSED : replay(from, to, bytes, bytes * num_ranks, stream);
}

int ncclCommDestroy(void *comm) {
  (void)comm;
  for (int i = 0; i < count; ++i) {
    FILE *file = open_file(i, "sent", "wb");
    if (calls[i].sent_bytes > 0)
      cuMemcpyDtoHAsync_v2(host, calls[i].sent, calls[i].sent_bytes, NULL);
    cuStreamSynchronize(NULL);
    fwrite(host, 1, calls[i].sent_bytes, file);
    fclose(file);
    cuMemFree_v2(calls[i].result);
    cuMemFree_v2(calls[i].sent);
  }
  return 0;
}

int ncclGetUniqueId(Id *id) { return *id = (Id){{0}}, 0; }
int ncclCommGetAsyncError(void *comm, int *result) { return (void)comm, *result = 0; }
const char *ncclGetErrorString(int result) { return (void)result, "the replay has no such call"; }

#define UNUSED(name)                                                                               \
  int name(void) { return REFUSED; }
UNUSED(ncclCommSplit)
UNUSED(ncclCommCount)
UNUSED(ncclCommUserRank)
UNUSED(ncclCommCuDevice)
UNUSED(ncclCommAbort)
UNUSED(ncclReduceScatter)
UNUSED(ncclSend)
UNUSED(ncclRecv)
UNUSED(ncclGroupStart)
UNUSED(ncclGroupEnd)
// NOLINTEND
