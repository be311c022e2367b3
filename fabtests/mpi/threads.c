/* SPDX-License-Identifier: BSD-2-Clause */

/* MPI_THREAD_MULTIPLE: four threads of each rank exchange messages at once, each under its own tag. */
#include <pthread.h>
#include <sched.h>

#include "mpi_test.h"

enum { kThreads = 4, kRounds = 12, kMaxBytes = 100000 };

struct worker {
  const struct world* world;
  MPI_Comm comm;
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
    MPI_Irecv(in, bytes, MPI_BYTE, world->previous, worker->tag, worker->comm, &receive);
    MPI_Isend(out, bytes, MPI_BYTE, world->next, worker->tag, worker->comm, &send);
    wait_yielding(&receive);
    wait_yielding(&send);
    EXPECT(holds(in, bytes, seed + world->previous));
  }
  free(in);
  free(out);
  return NULL;
}

static void run_threads(const struct world* world, const MPI_Comm comms[kThreads]) {
  struct worker workers[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    workers[i] = (struct worker){.world = world, .comm = comms[i], .tag = i};
    EXPECT(pthread_create(&workers[i].thread, NULL, exchange, &workers[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) EXPECT(pthread_join(workers[i].thread, NULL) == 0);
}

void test_threads(const struct world* world) {
  MPI_Comm comms[kThreads];
  for (int i = 0; i < kThreads; ++i) comms[i] = MPI_COMM_WORLD;
  run_threads(world, comms);
}

/* Each thread has a communicator of its own, which an MPI may give its own endpoint. */
void test_threads_apart(const struct world* world) {
  MPI_Comm comms[kThreads];
  for (int i = 0; i < kThreads; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
  run_threads(world, comms);
  for (int i = 0; i < kThreads; ++i) MPI_Comm_free(&comms[i]);
}
