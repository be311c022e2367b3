/* SPDX-License-Identifier: BSD-2-Clause */

/* Stands in for a job launcher: starts up to four processes on this host, and gives them addresses and a
 * barrier.
 */
#ifndef EXAMPLES_TEAM_H
#define EXAMPLES_TEAM_H

#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "node.h"

enum { kRanks = 4 };

static unsigned team_size;

static struct {
  struct name names[kRanks];
  atomic_uint arrivals;
}* board;

/* Arrives at a barrier, and returns a ticket for all_arrived. */
static inline unsigned arrive(void) { return (board->arrivals++ / team_size + 1) * team_size; }

static inline bool all_arrived(unsigned ticket) { return board->arrivals >= ticket; }

/* Peers' requests are served meanwhile. */
static inline void barrier(struct node* node) {
  for (const unsigned ticket = arrive(); !all_arrived(ticket);) progress(node, 1);
}

/* Runs `work` in each process, where a rank is also that process's fi_addr_t. Exits if one of them fails. */
static inline void run_team_with(uint64_t caps, int ranks, void (*work)(struct node* node, int rank)) {
  const pid_t parent = getpid();
  team_size = (unsigned)ranks;
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (board == MAP_FAILED) err(1, "mmap");
  for (int rank = 0; rank < ranks; ++rank) {
    struct node node;
    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child > 0) continue;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    /* Rank 0 goes first, so that a mistake in the settings is reported once. */
    while (rank > 0 && board->arrivals == 0) usleep(1000);
    open_node_with(&node, caps, FI_PROGRESS_MANUAL, NULL, NULL);
    board->names[rank] = node.name;
    barrier(&node);
    add_peers(&node, board->names, ranks);
    work(&node, rank);
    close_node(&node);
    exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status)) errx(1, "a process ended on signal %d", WTERMSIG(status));
    if (status != 0) exit(1);
  }
  munmap(board, sizeof *board);
}

static inline void run_team_of(int ranks, void (*work)(struct node* node, int rank)) {
  run_team_with(0, ranks, work);
}

static inline void run_team(void (*work)(struct node* node, int rank)) { run_team_of(kRanks, work); }

#endif /* EXAMPLES_TEAM_H */
