/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * Appends the input in rounds. All of a round's batches are in flight at once and share one sync, while the
 * next round's lines are read. Each batch names its epoch and its position, so none lands twice or after a
 * gap.
 */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "client.h"
#include "lines.h"
#include "terminal.h"

enum {
  kBatchLines = 1024,
  kBatchBytes = 1 << 20,
  kRoundLines = 1 << 17,
  kRoundBytes = 8 << 20,
  kMostInFlight = 1024,
  kLongestRecord = 1 << 30,
  kGraceMs = 2000 /* for the lines that were read before a signal */
};

/* Where the next line of a round is. */
struct place {
  size_t line;
  size_t offset; /* in the round's bytes */
  uint64_t position;
};

static struct client client;
static uint64_t epoch; /* 0 until we have claimed the log */
static size_t batch_lines = kBatchLines;

static struct lines next;
static struct lines current;
static struct place durable;
static uint64_t durable_lines;
static bool is_in_doubt; /* Lines beyond those may have landed. */

static bool is_typed;
static bool input_has_ended;
static const char* input_error;
static int signals = -1;
static int stop_signal;
static int64_t stop_at_ms;

/* After a signal we die of it, so that a shell's loop ends too. */
static _Noreturn void give_up(const char* why) {
  say("%s: %s; %" PRIu64 " line%s durable%s", client.name, why, durable_lines,
      durable_lines == 1 ? " is" : "s are", is_in_doubt ? ", and some after them may be" : "");
  if (stop_signal != 0) {
    sigset_t none;
    sigemptyset(&none);
    (void)raise(stop_signal);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
  }
  exit(kFailure);
}

/* ---- The input ---- */

static void read_input(void) {
  const ssize_t count = read_lines(&next);
  if (count < 0 && errno != EAGAIN && errno != EINTR)
    input_error = text("cannot read the input: %s", strerror(errno));
  if (next.unfinished > client.state.capacity || next.unfinished > kLongestRecord)
    input_error = "the next line is too long for the log";
  input_has_ended = count == 0 || input_error != NULL;
}

static void on_signal(void) {
  struct signalfd_siginfo info;
  if (read(signals, &info, sizeof info) != sizeof info || stop_signal != 0) return;
  stop_signal = (int)info.ssi_signo;
  stop_at_ms = now_ms() + kGraceMs;
  input_has_ended = true;
}

static void sleep_or_read(int wait_ms) {
  const bool is_full = next.count >= kRoundLines || (next.count != 0 && next.used >= kRoundBytes);
  struct pollfd others[] = {{signals, POLLIN, 0},
                            {input_has_ended || is_full ? -1 : STDIN_FILENO, POLLIN, 0}};
  sleep_on(&client.node, others, 2, wait_ms);
  if (others[0].revents != 0) on_signal();
  if (others[1].revents != 0 && !input_has_ended) read_input();
}

static void sleep_for_server(struct client* waiting, int wait_ms) {
  if (stop_signal != 0 && now_ms() >= stop_at_ms) give_up(strsignal(stop_signal));
  /* Until the first answer, we do not know how long a line may be. */
  if (signals < 0) sleep_on(&waiting->node, NULL, 0, wait_ms);
  if (signals >= 0) sleep_or_read(wait_ms);
}

/* ---- The log ---- */

static void pass_line(struct place* place) {
  const size_t length = current.records[place->line++].len;
  place->offset += length;
  place->position = fi_rdmo_tail_after(&client.state, place->position, length);
}

static void await_server(void) {
  if (!is_absence(client.outcome.error)) give_up(client.outcome.why);
  if (!is_typed && progress_is_due())
    show_progress("%" PRIu64 " lines are durable; waiting for the server", durable_lines);
  if (!pause_for_server(&client)) give_up(client.outcome.why);
}

static void claim(void) {
  while (request(&client, fi_rdmo_claim(client.node.ep, FI_RDMO_NEXT_EPOCH, &client.state, client.server, 0,
                                        kLogKey, NULL)) != 0)
    await_server();
  epoch = client.state.epoch;
  durable.position = client.state.tail;
}

static bool is_next_line(const struct fi_rdmo_record* record) {
  return durable.line < current.count && record->epoch == epoch &&
         record->len == current.records[durable.line].len &&
         memcmp(record->data, current.bytes + durable.offset, record->len) == 0;
}

/* Makes durable what has landed of the round, and counts it by reading it back. Returns an error. */
static int count_landed(void) {
  int error = request(&client, fi_rdmo_commit(client.node.ep, client.server, NULL));
  for (bool goes_on = true; error == 0 && goes_on;) {
    struct fi_rdmo_record record = {0};
    error = fetch(&client, (struct fi_rdmo_log_mark){durable.position, 0}, 0, FI_RDMO_FETCH_DURABLE);
    goes_on = error == 0 && client.records->count != 0;
    while (goes_on && fi_rdmo_records_next(client.records, &record) && (goes_on = is_next_line(&record))) {
      pass_line(&durable);
      ++durable_lines;
    }
  }
  return error;
}

/* After a failed round. Returns if the rest of it can be posted again. */
static void recover(void) {
  const struct outcome failure = client.outcome;
  if (failure.error == ETIME && (client.state.flags & FI_RDMO_LOG_WAIT))
    give_up(text("nobody has released room in the ring, or %s", failure.why));
  if (failure.error == ETIME) give_up(failure.why);
  for (int error = 0; (error = count_landed()) != 0; await_server()) {
    if (error != FI_RDMO_ENORECORD) continue;
    quit(
        kFailure,
        "%s: the log has been truncated, or another has taken its place; lines that were durable may be gone",
        client.name);
  }
  is_in_doubt = false;
  const struct fi_rdmo_log_state* log = &client.records->log;
  if (durable.line == current.count) return;
  if (log->closed) give_up("the log is closed");
  if (log->epoch > epoch) give_up("a newer appender has taken the log over");
  if (log->epoch < epoch || log->capacity != client.state.capacity)
    give_up("another log has taken its place");
  if (log->durable > durable.position)
    give_up("the log's tail has moved: another program appends in our epoch");
  if (failure.error == FI_ENOSPC || failure.error == FI_EMSGSIZE) {
    /* A batch is all or nothing, and some of its lines may still fit. */
    if (batch_lines == 1)
      give_up(failure.error == FI_ENOSPC ? failure.why : "the next line is too long for the log");
    batch_lines /= 2;
  } else if (!is_absence(failure.error) && failure.error != FI_RDMO_ETAIL) {
    give_up(failure.why);
  }
}

/* Returns where the batches end. The last lands only behind all the others, so its sync covers them. */
static struct place post_batches(void) {
  struct place end = durable;
  for (int batches = 1; end.line < current.count && batches <= kMostInFlight; ++batches) {
    const struct place start = end;
    pass_line(&end);
    while (end.line < current.count && end.line - start.line < batch_lines &&
           end.offset - start.offset + current.records[end.line].len <= kBatchBytes)
      pass_line(&end);
    const bool is_last = end.line == current.count || batches == kMostInFlight;
    posted(&client,
           fi_rdmo_append_batch_if(client.node.ep, current.bytes + start.offset, end.offset - start.offset,
                                   NULL, (struct fi_rdmo_condition){epoch, start.position}, client.server,
                                   &current.records[start.line], end.line - start.line, NULL,
                                   is_last ? FI_COMMIT_COMPLETE : 0));
  }
  return end;
}

static void append_round(void) {
  move_lines(&next, &current);
  durable.line = durable.offset = 0;
  if (epoch == 0) claim();
  while (durable.line < current.count) {
    is_in_doubt = true;
    begin(&client);
    const struct place end = post_batches();
    if (complete(&client) == 0) {
      durable_lines += end.line - durable.line;
      durable = end;
      is_in_doubt = false;
    } else {
      recover();
    }
  }
}

void append_input(const struct address* server) {
  is_typed = isatty(STDIN_FILENO);
  open_client(&client, server, sleep_for_server);
  signals = watch_stop_signals();
  if (client.state.closed) give_up("the log is closed");
  for (bool is_shown = true; next.count != 0 || !input_has_ended;) {
    if (next.count != 0) {
      append_round();
      is_shown = is_typed;
    } else {
      sleep_or_read(is_shown || !isatty(STDERR_FILENO) ? -1 : 200);
    }
    if (is_shown || !progress_is_due()) continue;
    is_shown = true;
    show_progress("%" PRIu64 " lines are durable, up to position %" PRIu64, durable_lines, durable.position);
  }
  if (stop_signal != 0) give_up(strsignal(stop_signal));
  if (input_error != NULL) give_up(input_error);
  if (isatty(STDERR_FILENO) && durable_lines != 0) {
    say("%" PRIu64 " line%s durable, up to position %" PRIu64, durable_lines,
        durable_lines == 1 ? " is" : "s are", durable.position);
  }
  close_node(&client.node);
}
