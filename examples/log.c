/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A replicated log, with the protocol of quorum.h. Its entries are the numbers from 0 on. Replicas crash and
 * stop, a second primary takes over, and the first tries to go on. A follower sees each number once, in
 * order.
 */
#include "replicas.h"

static size_t entries;
static uint64_t applied; /* The state machine: how many entries this process has seen. */

static void apply(const struct fi_rdmo_record* record) {
  if (record->len == 0) return;
  EXPECT(record->len == sizeof applied && memcmp(record->data, &applied, sizeof applied) == 0);
  ++applied;
}

static void run_replica(int replica) {
  struct node node;
  open_replica(&node, replica, (1 << 20) + 32 * entries);
  for (;;) progress(&node, -1);
}

static void run_follower(int unused) {
  struct follower follower = {0};
  (void)unused;
  open_client(&follower.node, services);
  while (applied < entries) follow(&follower, apply);
}

/* Returns the next entry, which a new primary learns from the log. */
static uint64_t become_primary(struct primary* primary) {
  static struct follower reader;
  if (reader.node.ep == NULL) open_client(&reader.node, services);
  open_client(&primary->node, services);
  while (!take_over(primary)) continue;
  while (reader.delivered.position < primary->tail) follow(&reader, apply);
  return applied;
}

static void write_entries(struct primary* primary, uint64_t* next, uint64_t end, const char* what) {
  const double began = now();
  for (; *next < end; ++*next) EXPECT(append(primary, next, sizeof *next));
  print_time(what, began);
}

/* A child has ended before its time, and has said why. */
static void on_child(int number, siginfo_t* child, void* context) {
  (void)number, (void)context;
  if (child->si_code == CLD_EXITED && child->si_status != 0) _exit(1);
}

int main(int argc, char** argv) {
  static struct primary first, second;
  pid_t replicas[kReplicas];
  int status = 0;
  entries = count_argument(argc, argv, "entries", 3000);
  sigaction(SIGCHLD, &(struct sigaction){.sa_sigaction = on_child, .sa_flags = SA_SIGINFO | SA_RESTART},
            NULL);
  place_replicas();
  for (int i = 0; i < kReplicas; ++i) replicas[i] = spawn(run_replica, i);
  const pid_t follower = spawn(run_follower, 0);

  uint64_t next = become_primary(&first);
  write_entries(&first, &next, entries / 3, "three replicas");

  crash(replicas[0]);
  next = become_primary(&second);
  EXPECT(next == entries / 3);
  write_entries(&second, &next, 2 * entries / 3, "a new primary, and a replica has crashed");

  /* The old primary is fenced. At worst it reaches the replica that has missed the election. */
  replicas[0] = spawn(run_replica, 0);
  EXPECT(!append(&first, "too late", 8));

  /* From here on, the quorum needs that replica to be repaired. */
  EXPECT(kill(replicas[1], SIGSTOP) == 0);
  write_entries(&second, &next, entries, "that one is back, and another is stopped");

  EXPECT(waitpid(follower, &status, 0) == follower && status == 0);
  for (int i = 0; i < kReplicas; ++i) crash(replicas[i]);
  remove_replicas();
  printf("ok: the follower has all %zu entries, once and in order\n", entries);
  return 0;
}
