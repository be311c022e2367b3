/* SPDX-License-Identifier: BSD-2-Clause */

/* What the test's processes do, with the protocol of examples/quorum.h. */
#ifndef RDMO_FAILOVER_ROLES_H
#define RDMO_FAILOVER_ROLES_H

#include "audit.h"

static size_t capacity;
static struct fi_rdmo_log_file files[kReplicas]; /* read-only, and apart from the protocol */
static const char* worker_program;               /* or NULL */
static char worker_addresses[kReplicas][64];
static int worker_output[2];

static inline void run_worker(int replica) {
  EXPECT(dup2(worker_output[1], STDOUT_FILENO) == STDOUT_FILENO);
  execl(worker_program, worker_program, "--listen", worker_addresses[replica], "--spin", "0", NULL);
  err(1, "%s", worker_program);
}

/* Whenever it has got a worker, it stops. */
static inline void run_replica(int replica) {
  struct node node;
  if (worker_program != NULL) setenv("FI_RDMO_WORKER", worker_addresses[replica], 1);
  open_replica(&node, replica, capacity);
  for (uint32_t had_worker = 0, has_worker = 0;; had_worker = has_worker) {
    size_t size = sizeof has_worker;
    CHECK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_RDMO_WORKER, &has_worker, &size));
    board->is_serving[replica] = !has_worker;
    if (has_worker && !had_worker) (void)raise(SIGSTOP);
    progress(&node, worker_program != NULL ? 2 : -1);
  }
}

static inline void run_follower(int unused) {
  struct follower follower = {0};
  (void)unused;
  open_client(&follower.node, services);
  for (;;) {
    follow(&follower, audit_record);
    board->delivered_checksum = follower.delivered.checksum;
    board->delivered = follower.delivered.position;
  }
}

/* No replica may take a record whose epoch it had left behind before the record was made. */
static inline bool append_entry(struct primary* primary, uint64_t sequence) {
  static struct entry entry;
  const size_t length = make_entry(&entry, primary->epoch, sequence);
  const uint64_t start = primary->tail;
  bool has_moved_on[kReplicas];
  for (int i = 0; i < kReplicas; ++i)
    has_moved_on[i] = __atomic_load_n(&files[i].log->epoch, __ATOMIC_ACQUIRE) > primary->epoch;
  entry.is_fenced = board->newest_epoch > primary->epoch;
  const bool is_committed = append(primary, &entry, length);
  for (int i = 0; i < kReplicas; ++i) {
    if (has_moved_on[i] && primary->replicas[i].durable > start)
      errx(1, "fenced: replica %d has taken a record of epoch %" PRIu64, i, primary->epoch);
  }
  if (!is_committed && board->newest_epoch > primary->epoch) ++board->fenced;
  return is_committed;
}

static inline bool is_everywhere(const struct primary* primary) {
  int holders = 0;
  for (int i = 0; i < kReplicas; ++i) holders += primary->replicas[i].durable == primary->tail;
  return holders == kReplicas;
}

/* Appends until it is deposed. The last one ends once all replicas have its log. */
static inline void run_primary(int is_last) {
  struct primary primary = {0};
  open_client(&primary.node, services);
  /* Rivals would depose each other for ever, unless their pauses outgrow an election. */
  for (unsigned pause_us = 1000; !take_over(&primary); pause_us += pause_us < 400000 ? pause_us : 0)
    usleep(mix(primary.epoch + getpid()) % pause_us);
  EXPECT(primary.epoch < kMostEpochs);
  for (uint64_t newest = 0; !atomic_compare_exchange_weak(&board->newest_epoch, &newest, primary.epoch);) {
    if (newest > primary.epoch) break;
  }
  do {
    ++board->acknowledged[primary.epoch];
    ++board->commits;
    if (is_last || primary.tail > board->allowance) collect(&primary);
    if (is_last && is_everywhere(&primary)) board->final_tail = primary.tail;
  } while (board->final_tail == 0 && append_entry(&primary, board->acknowledged[primary.epoch]));
}

#endif /* RDMO_FAILOVER_ROLES_H */
