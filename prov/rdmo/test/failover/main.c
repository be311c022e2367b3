/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * failover-test SEED FAULTS [RDMO_WORKER]: kills and stops the primaries and replicas of a replicated log at
 * random. With a worker, each replica's own process is stopped, and a worker of its own serves it.
 */
#include <poll.h>
#include <sys/mman.h>

#include "roles.h"

enum { kMostPrimaries = 4, kDeadlineS = 120, kBytesPerFault = 128 << 10 };

/* Repeats a step until the condition holds. The deadline only catches hangs. */
#define AWAIT(condition, step)                                                       \
  for (const double until = now() + kDeadlineS; !(condition); usleep(500)) {         \
    if (now() > until) errx(1, "a hang at line %d: never %s", __LINE__, #condition); \
    reap();                                                                          \
    step;                                                                            \
  }

struct process {
  pid_t pid; /* 0 while there is none */
  bool is_stopped;
};

static struct process primaries[kMostPrimaries], replicas[kReplicas], workers[kReplicas], follower;
static uint64_t dice;
static pid_t self;
static char history[16][48];
static unsigned events;

static unsigned roll(unsigned sides) { return (unsigned)(mix(dice += 0x9e3779b97f4a7c15ULL) % sides); }

static void note(const char* event, int which) {
  (void)snprintf(history[events++ % 16], sizeof history[0], "%s %d", event, which);
}

/* Only a failure ends in exit(). */
static void explain_failure(void) {
  if (getpid() != self) return;
  for (unsigned i = events < 16 ? 0 : events - 16; i < events; ++i) warnx("event %u: %s", i, history[i % 16]);
  for (int i = 0; i < kReplicas && files[i].log != NULL; ++i) {
    warnx("replica %d: epoch %" PRIu64 ", tail %" PRIu64 ", durable %" PRIu64, i, files[i].log->epoch,
          files[i].log->tail, files[i].log->durable);
  }
  remove_replicas();
}

/* ---- Processes ---- */

/* Only a primary ends by itself, when it is deposed, and only a replica stops by itself. */
static void reap(void) {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    bool is_expected = WIFSTOPPED(status);
    for (int i = 0; i < kReplicas; ++i) replicas[i].is_stopped |= replicas[i].pid == pid;
    for (int i = 0; i < kMostPrimaries && status == 0; ++i) {
      if (primaries[i].pid != pid) continue;
      primaries[i] = (struct process){0};
      is_expected = true;
    }
    if (!is_expected) errx(1, "a process has ended with status %#x", status);
  }
}

/* One that has just failed must not pass for killed. */
static void end(struct process* process) {
  int status = 0;
  if (process->pid == 0) return;
  EXPECT(kill(process->pid, SIGKILL) == 0 && waitpid(process->pid, &status, 0) == process->pid);
  EXPECT(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  *process = (struct process){0};
}

static void stop(struct process* process) {
  siginfo_t info;
  if (process->pid == 0 || process->is_stopped) return;
  EXPECT(kill(process->pid, SIGSTOP) == 0 &&
         waitid(P_PID, process->pid, &info, WSTOPPED | WEXITED | WNOWAIT) == 0);
  process->is_stopped = true;
}

static void wake(struct process* process) {
  if (process->is_stopped) EXPECT(kill(process->pid, SIGCONT) == 0);
  process->is_stopped = false;
}

/* ---- Primaries ---- */

static struct process* running_primary(void) {
  for (int i = 0; i < kMostPrimaries; ++i) {
    if (primaries[i].pid != 0 && !primaries[i].is_stopped) return &primaries[i];
  }
  return NULL;
}

static void start_primary(bool is_last) {
  int slot = 0;
  while (slot < kMostPrimaries - 1 && primaries[slot].pid != 0) ++slot;
  end(&primaries[slot]);
  primaries[slot].pid = spawn(run_primary, is_last);
}

static void keep_a_primary(bool is_last) {
  if (running_primary() == NULL && board->final_tail == 0) start_primary(is_last);
}

static void await_commits(void) {
  const uint64_t goal = board->commits + 5;
  AWAIT(board->commits >= goal, keep_a_primary(false));
}

/* ---- Replicas ---- */

static struct process* executor_of(int i) { return worker_program != NULL ? &workers[i] : &replicas[i]; }

static bool is_down(int i) {
  return replicas[i].pid == 0 || executor_of(i)->pid == 0 || executor_of(i)->is_stopped;
}

static void start_worker(int i) {
  struct pollfd output = {worker_output[0], POLLIN, 0};
  /* A stopped replica attaches to nothing. Until the new worker is there, it executes requests itself. */
  wake(&replicas[i]);
  AWAIT(replicas[i].pid == 0 || board->is_serving[i], );
  workers[i].pid = spawn(run_worker, i);
  for (char letter = 0; letter != '\n';) {
    AWAIT(poll(&output, 1, 0) == 1, );
    EXPECT(read(output.fd, &letter, 1) == 1);
  }
}

static void heal(int i) {
  if (!is_down(i)) return;
  note("heal replica", i);
  wake(executor_of(i));
  if (worker_program != NULL && workers[i].pid == 0) start_worker(i);
  if (replicas[i].pid == 0) {
    board->is_serving[i] = false;
    replicas[i].pid = spawn(run_replica, i);
  }
  AWAIT(worker_program != NULL ? replicas[i].is_stopped : board->is_serving[i], );
}

/* ---- The plan ---- */

/* Leaves a record on this replica alone, and hides it from the next election. False if it got none. */
static bool strand_a_record(int lone) {
  const int others[] = {(lone + 1) % kReplicas, (lone + 2) % kReplicas};
  bool is_ahead = true;
  heal(lone);
  heal(others[0]);
  await_commits();
  note("strand a record on replica", lone);
  for (int i = 0; i < 2; ++i) end(&replicas[others[i]]);
  usleep(20000); /* The follower gets a chance to deliver it wrongly. */
  for (int i = 0; i < kMostPrimaries; ++i) stop(&primaries[i]);
  stop(executor_of(lone));
  for (int i = 0; i < 2; ++i) {
    heal(others[i]);
    is_ahead = is_ahead && fi_rdmo_log_tail(files[lone].log) > fi_rdmo_log_tail(files[others[i]].log);
  }
  await_commits();
  return is_ahead;
}

/* False if there is no such process, or if it has that signal's effect already. */
static bool strike(struct process* victim, int signal, const char* event, int which) {
  if (victim->pid == 0 || (signal == SIGSTOP && victim->is_stopped)) return false;
  note(event, which);
  (signal == SIGKILL ? end : stop)(victim);
  return true;
}

/* Returns whether it has killed or stopped a process. */
static bool inject_fault(void) {
  const int i = (int)roll(kReplicas);
  const unsigned kind = roll(16);
  keep_a_primary(false);
  struct process* primary = running_primary();
  if (kind < 2) return strike(primary, SIGKILL, "kill primary", (int)(primary - primaries));
  if (kind < 6) return strike(primary, SIGSTOP, "stop primary", (int)(primary - primaries));
  if (kind < 9) return strike(&replicas[i], SIGKILL, "kill replica", i);
  if (kind < 11) return strike(executor_of(i), SIGKILL, "kill executor", i);
  if (kind < 13) return strike(executor_of(i), SIGSTOP, "stop executor", i);
  if (kind < 15) {
    note("start a rival to primary", (int)(primary - primaries));
    start_primary(false);
    return false;
  }
  (void)strand_a_record(i);
  return true;
}

/* Two replicas are enough, whatever the third has suffered. Then an old primary may wake up. */
static void recover(void) {
  const unsigned spared = roll(kReplicas + 1);
  for (unsigned i = 0; i < kReplicas; ++i) {
    if (i != spared) heal((int)i);
  }
  await_commits();
  for (int i = 0; i < kMostPrimaries; ++i) {
    if (roll(2) == 0 || !primaries[i].is_stopped) continue;
    note("wake primary", i);
    wake(&primaries[i]);
  }
}

/* Whatever the seed, one primary sleeps through its successor's election. */
static void fence_a_primary(void) {
  struct process* old = running_primary();
  stop(old);
  await_commits();
  wake(old);
  AWAIT(old->pid == 0, );
  EXPECT(board->fenced == 1);
}

static void finish(void) {
  for (int i = 0; i < kReplicas; ++i) heal(i);
  for (int i = 0; i < kMostPrimaries; ++i) end(&primaries[i]);
  AWAIT(board->final_tail != 0 && board->delivered == board->final_tail, keep_a_primary(true));
  for (int i = 0; i < kMostPrimaries; ++i) end(&primaries[i]);
  end(&follower);
  for (int i = 0; i < kReplicas; ++i) {
    end(&replicas[i]);
    end(&workers[i]);
    audit_file(files[i].log);
  }
}

int main(int argc, char** argv) {
  struct fi_info* offers = NULL;
  const long faults = argc == 3 || argc == 4 ? strtol(argv[2], NULL, 10) : 0;
  if (faults < 1 || faults > 100000) errx(2, "takes SEED FAULTS [RDMO_WORKER]");
  dice = strtoull(argv[1], NULL, 10);
  worker_program = argv[3];
  capacity = (32 << 20) + 2 * faults * kBytesPerFault;
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  EXPECT(board != MAP_FAILED && pipe(worker_output) == 0);
  CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, NULL, &offers)); /* The children inherit the plugin. */
  place_replicas();
  self = getpid();
  (void)atexit(explain_failure);
  for (int i = 0; i < kReplicas; ++i) {
    (void)snprintf(worker_addresses[i], sizeof worker_addresses[i], "unix:failover-%d-%d", self, i);
    heal(i);
    CHECK(fi_rdmo_log_open(paths[i], 0, FI_RDMO_LOG_READ_ONLY, &files[i]));
  }
  follower.pid = spawn(run_follower, 0);
  await_commits();
  fence_a_primary();
  AWAIT(strand_a_record(0), );

  for (long done = 0; done < faults;) {
    done += inject_fault();
    keep_a_primary(false);
    board->allowance = done * kBytesPerFault;
    usleep(roll(2) == 0 ? roll(1000) : roll(20000));
    reap();
    if (roll(3) != 0) recover();
  }
  finish();
  uint64_t truncations = 0;
  for (int i = 0; i < kReplicas; ++i) truncations += files[i].log->truncations;
  EXPECT(files[0].log->truncations > 0);
  remove_replicas();
  printf("ok: %ld faults, %" PRIu64 " commits, %" PRIu64 " epochs, %" PRIu64 " primaries fenced, %" PRIu64
         " truncations\n",
         faults, board->commits, board->newest_epoch, board->fenced, truncations);
  (void)fflush(stdout);
  _exit(0);
}
