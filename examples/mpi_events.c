/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Appends beside MPI. In each step of a computation, every rank but 0 appends an event to rank 0's log, and
 * waits for that to complete. Then all ranks join in an MPI_Allreduce.
 *
 * Rank 0 is inside that MPI_Allreduce already, and MPI makes no progress on an endpoint that is ours. With
 * manual progress the job would hang. So rank 0 asks for FI_PROGRESS_AUTO, and a thread of the provider
 * serves its log. A worker would do too: see docs/worker.md.
 */
#include <mpi.h>

#include "node.h"

enum { kKey = 1 };

struct event {
  uint64_t rank;
  uint64_t step;
};

static int rank;
static int ranks;
static size_t steps;

static void compute(size_t step) {
  const uint64_t ours = step + 1;
  uint64_t sum = 0;
  MPI_Allreduce(&ours, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
  EXPECT(sum == ours * ranks);
}

/* Each step has one event from each rank but 0, and no step overtakes another. */
static void check_events(const struct event* events, size_t bytes) {
  size_t* next_step = allocate(ranks * sizeof *next_step);
  EXPECT(bytes == steps * (ranks - 1) * sizeof *events);
  for (size_t i = 0; i < bytes / sizeof *events; ++i) {
    EXPECT(events[i].rank > 0 && events[i].rank < (uint64_t)ranks && events[i].step == i / (ranks - 1));
    EXPECT(events[i].step == next_step[events[i].rank]);
    ++next_step[events[i].rank];
  }
  free(next_step);
}

static void with_appends(void) {
  const size_t bytes = fi_rdmo_log_size(steps * (ranks - 1) * sizeof(struct event));
  struct name* names = allocate(ranks * sizeof *names);
  struct fi_rdmo_log* log = NULL;
  struct fid_mr* region = NULL;
  struct node node;
  open_node(&node, rank == 0 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL);
  if (rank == 0) {
    log = allocate(bytes);
    CHECK(fi_rdmo_log_init(log, bytes, 0));
    region = expose(&node, log, bytes, kKey);
  }
  MPI_Allgather(&node.name, sizeof *names, MPI_BYTE, names, sizeof *names, MPI_BYTE, MPI_COMM_WORLD);
  add_peers(&node, names, ranks);

  const double began = now();
  for (size_t step = 0; step < steps; ++step) {
    const struct event event = {rank, step};
    if (rank != 0) POST(&node, fi_rdmo_append(node.ep, &event, sizeof event, NULL, 0, 0, kKey, NULL));
    complete_all(&node);
    compute(step);
  }
  if (rank == 0) {
    size_t held = 0;
    print_time("append", began);
    const struct event* events = fi_rdmo_log_peek(log, &held);
    check_events(events, held);
    CHECK(fi_close(&region->fid));
  }
  close_node(&node);
  free(log);
  free(names);
}

/* Without: a window that holds a count of bytes, and then the events. */
static void with_a_window(void) {
  const uint64_t size = sizeof(struct event);
  const size_t bytes = sizeof(uint64_t) + (rank == 0 ? steps * (ranks - 1) * size : 0);
  uint64_t* memory = allocate(bytes);
  MPI_Win window;
  MPI_Win_create(memory, (MPI_Aint)bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);

  const double began = now();
  for (size_t step = 0; step < steps; ++step) {
    const struct event event = {rank, step};
    uint64_t offset = 0;
    if (rank != 0) {
      MPI_Fetch_and_op(&size, &offset, MPI_UINT64_T, 0, 0, MPI_SUM, window);
      MPI_Win_flush(0, window);
      MPI_Put(&event, 2, MPI_UINT64_T, 0, (MPI_Aint)(sizeof *memory + offset), 2, MPI_UINT64_T, window);
      MPI_Win_flush(0, window);
    }
    compute(step);
  }
  if (rank == 0) print_time("without RDMOs: MPI_Fetch_and_op, MPI_Put", began);
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
  if (rank == 0) check_events((const struct event*)&memory[1], memory[0]);
  free(memory);
}

int main(int argc, char** argv) {
  steps = count_argument(argc, argv, "steps", 10000);
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks < 2) errx(2, "needs two ranks or more; start it with mpiexec");
  with_appends();
  with_a_window();
  if (rank == 0) printf("ok: all %zu events are there, in order\n", steps * (ranks - 1));
  MPI_Finalize();
  return 0;
}
