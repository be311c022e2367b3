/* SPDX-License-Identifier: BSD-2-Clause */

/* Collectives, which the MPIs build from messages, at sizes on both sides of their algorithms' switches. */
#include "mpi_test.h"

static void broadcast(const struct world* world, int bytes) {
  const int root = world->size - 1;
  char* buffer = allocate(bytes);
  if (world->rank == root) fill(buffer, bytes, root);
  MPI_Bcast(buffer, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
  EXPECT(holds(buffer, bytes, root));
  free(buffer);
}

static void sum_everywhere(const struct world* world, int count) {
  int* values = allocate(count * sizeof *values);
  MPI_Request request = MPI_REQUEST_NULL;
  for (int i = 0; i < count; ++i) values[i] = i + world->rank;
  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Iallreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  const int sum_of_ranks = world->size * (world->size - 1) / 2;
  for (int i = 0; i < count; ++i) EXPECT(values[i] == (i * world->size + sum_of_ranks) * world->size);
  free(values);
}

static void exchange_all(const struct world* world, int bytes) {
  const size_t share = bytes;
  char* out = allocate(share * world->size);
  char* in = allocate(share * world->size);
  for (int peer = 0; peer < world->size; ++peer) fill(out + share * peer, share, world->rank * 16 + peer);
  MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
  for (int peer = 0; peer < world->size; ++peer)
    EXPECT(holds(in + share * peer, share, peer * 16 + world->rank));
  MPI_Allgather(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, MPI_COMM_WORLD);
  for (int peer = 0; peer < world->size; ++peer) EXPECT(holds(in + share * peer, share, peer * 16));
  free(in);
  free(out);
}

static void count_in_halves(const struct world* world) {
  const int one = 1;
  int before = 0;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world->rank % 2, world->rank, &half);
  MPI_Scan(&one, &before, 1, MPI_INT, MPI_SUM, half);
  EXPECT(before == world->rank / 2 + 1);
  MPI_Comm_free(&half);
}

void test_collectives(const struct world* world) {
  static const int kSizes[] = {1, 3000, 150000};
  for (size_t i = 0; i < COUNT(kSizes); ++i) {
    broadcast(world, kSizes[i]);
    sum_everywhere(world, kSizes[i]);
    exchange_all(world, kSizes[i]);
  }
  count_in_halves(world);
}
