/* SPDX-License-Identifier: BSD-2-Clause */

/* MPI_THREAD_MULTIPLE: four threads of each rank exchange messages at once, each under its own tag. */
#include <pthread.h>
#include <sched.h>

#include "mpi_test.h"

enum { kThreads = 4, kRounds = 12, kMaxBytes = 100000 };

struct worker {
  const struct world* world;
  int tag;
  pthread_t thread;
};

/* A blocking call would spin, and there are many more threads than cores. */
static void wait_yielding(MPI_Request* request) {
  for (int done = 0; !done; sched_yield()) MPI_Test(request, &done, MPI_STATUS_IGNORE);
}

static void* exchange(void* argument) {
  static const int kSizes[] = {8, 4000, 50000, kMaxBytes};
  const struct worker* worker = argument;
  const struct world* world = worker->world;
  char* out = allocate(kMaxBytes);
  char* in = allocate(kMaxBytes);
  for (int round = 0; round < kRounds; ++round) {
    const int bytes = kSizes[(round + worker->tag) % COUNT(kSizes)];
    const int seed = round * kThreads + worker->tag;
    MPI_Request receive = MPI_REQUEST_NULL;
    MPI_Request send = MPI_REQUEST_NULL;
    fill(out, bytes, seed + world->rank);
    MPI_Irecv(in, bytes, MPI_BYTE, world->previous, worker->tag, MPI_COMM_WORLD, &receive);
    MPI_Isend(out, bytes, MPI_BYTE, world->next, worker->tag, MPI_COMM_WORLD, &send);
    wait_yielding(&receive);
    wait_yielding(&send);
    EXPECT(holds(in, bytes, seed + world->previous));
  }
  free(in);
  free(out);
  return NULL;
}

void test_threads(const struct world* world) {
  struct worker workers[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    workers[i] = (struct worker){.world = world, .tag = i};
    EXPECT(pthread_create(&workers[i].thread, NULL, exchange, &workers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) EXPECT(pthread_join(workers[i].thread, NULL) == 0);
}
