/* Preloaded into MPI ranks, this writes what goes into and comes out of each collective to
 * $COLLECTIVES/RANK.NUMBER.given and .result. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int number;

static void save(const char *suffix, const void *data, int count, MPI_Datatype type) {
  int rank = 0;
  int width = 0;
  char path[4096];
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Type_size(type, &width);
  (void)snprintf(path, sizeof path, "%s/%d.%d.%s", getenv("COLLECTIVES"), rank, number, suffix);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, width, count, file) != (size_t)count || fclose(file) != 0)
    abort();
}

static int finish(const void *result, int count, MPI_Datatype type, MPI_Request *request) {
  save("result", result, count, type);
  ++number;
  return PMPI_Ibarrier(MPI_COMM_SELF, request);
}

int MPI_Iallreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm group, MPI_Request *request) {
  /* With a maximum, the ranks only check that they agree. */
  if (op == MPI_MAX)
    return PMPI_Iallreduce(from, to, count, type, op, group, request);
  save("given", to, count, type);
  PMPI_Allreduce(from, to, count, type, op, group);
  return finish(to, count, type, request);
}

int MPI_Iallgather(const void *from, int count, MPI_Datatype type, void *to, int same_count,
                   MPI_Datatype same_type, MPI_Comm group, MPI_Request *request) {
  int size = 0;
  PMPI_Comm_size(group, &size);
  save("given", from, count, type);
  PMPI_Allgather(from, count, type, to, same_count, same_type, group);
  return finish(to, count * size, type, request);
}
